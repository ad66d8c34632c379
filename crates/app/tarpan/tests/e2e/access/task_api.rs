//! `secrets/api.sock`, through which a task calls the API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;
use tarpan_testkit::{WAIT_TIMEOUT, docker, http, needs, process, wait_for, wait_until};

use super::defaults::{MARKER, batch, printed, with_secret};
use crate::harness::{Agent, Alloc, SLEEPER, shell_task, tarpan};

const IDENTITY: &str = "identity {\nenv = true\nfile = true\n}";

fn sleeper(agent: &Agent, namespace: &str) -> Alloc {
    let job = batch("sleeper", &shell_task("main", SLEEPER, IDENTITY));
    agent.run_job(&job.replacen("type =", &format!("namespace = {namespace:?}\ntype ="), 1));
    let path = format!("/v1/job/sleeper/allocations?namespace={namespace}");
    let stub = agent.wait_for_json(&path, "it runs", |all| all[0]["ClientStatus"] == "running")[0].take();
    Alloc { id: super::text(&stub["ID"]), stub }
}

fn connect(node: &Agent, alloc: &Alloc) -> std::io::Result<UnixStream> {
    let stream = UnixStream::connect(node.alloc_dir(alloc).join("main/secrets/api.sock"))?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    Ok(stream)
}

/// A request as the task would make it, with its token or without.
fn ask(node: &Agent, alloc: &Alloc, with_token: bool, path: &str) -> std::io::Result<String> {
    let token = std::fs::read_to_string(node.alloc_dir(alloc).join("main/secrets/nomad_token"))?;
    let (mut stream, mut answer) = (connect(node, alloc)?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nX-Nomad-Token: {}\r\n\r\n", if with_token { &token } else { "" })?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

#[test]
fn every_driver_has_the_socket_and_its_address() {
    needs!(Root, Docker, Program("curl"));
    let agent = with_secret(Agent::setup().closed().docker());
    agent.put("/v1/var/nomad/jobs", &json!({"Items": {"text": "own"}}));
    let get = |path| {
        format!(
            "curl -sS --unix-socket $(echo $NOMAD_UNIX_ADDR | cut -c8-) -H \"X-Nomad-Token: $NOMAD_TOKEN\" 'http://localhost/v1/{path}'"
        )
    };
    let script = [get("services"), get("var/nomad/jobs"), get("var/db?namespace=bank")].join("; ");
    for driver in ["raw_exec", "exec"] {
        agent.run_job(&batch(driver, &shell_task("main", &script, IDENTITY).replace("raw_exec", driver)));
    }
    let look = json!(["-c", "echo $NOMAD_UNIX_ADDR; test -S /secrets/api.sock -a -w /secrets/api.sock"]);
    let config = format!("config {{\nimage = {:?}\ncommand = \"sh\"\nargs = {look}\n}}", docker::busybox_image());
    agent.run_job(&batch("docker", &format!("task \"main\" {{\ndriver = \"docker\"\nuser = \"1234\"\n{config}\n}}")));

    for driver in ["raw_exec", "exec"] {
        let told = wait_for("all three answers", || Some(printed(&agent, driver)).filter(|it| it.contains("denied")));
        assert!(told.starts_with("[]") && told.contains(r#""text":"own""#) && !told.contains(MARKER), "{told}");
    }
    assert_eq!(printed(&agent, "docker"), "unix:///secrets/api.sock\n");
}

#[test]
fn the_command_line_takes_the_address() {
    let agent = Agent::setup().closed().start();
    let script = format!("NOMAD_ADDR=$NOMAD_UNIX_ADDR {} service list", tarpan().get_program().display());
    agent.run_job(&batch("list", &shell_task("main", &script, IDENTITY)));
    assert!(printed(&agent, "list").contains("No service registrations found"));
}

#[test]
fn a_job_may_interpolate_every_variable_that_a_task_gets() {
    let agent = Agent::start();
    agent.run_job(&batch("names", &shell_task("main", "env | grep -o '^NOMAD_[A-Z_]*'", IDENTITY)));
    let names = printed(&agent, "names");
    assert!(names.contains("NOMAD_UNIX_ADDR"), "{names}");
    let script: String = names.lines().map(|name| format!(": '${{{name}}}'; ")).collect();
    agent.run_job(&batch("all", &shell_task("main", &script, IDENTITY)));
}

#[test]
fn it_demands_a_token_also_of_an_open_cluster_and_outlives_the_agent() {
    let server = Agent::setup().server_only().start();
    let mut node = Agent::setup().client_of(&server).start();
    let alloc = sleeper(&server, "default");
    let pid = node.task_pid(&alloc, "main");
    node.kill();
    node.restart();
    wait_until("the next agent serves it", || connect(&node, &alloc).is_ok());
    // One route is passed on to the server, and the node answers the others itself.
    for path in ["/v1/services", "/v1/agent/self", "/v1/agent/health"] {
        assert!(ask(&node, &alloc, false, path).unwrap().contains("the Task API needs a token"), "{path}");
        assert!(ask(&node, &alloc, true, path).unwrap().contains(" 200 "), "{path}");
    }
    assert!(process::is_alive(pid));
    assert_eq!(http::get(&node.address, "/v1/services").unwrap().status, 200);
}

#[test]
fn one_environment_cannot_take_all_connections() {
    let agent = with_secret(Agent::setup().closed().config("limits { http_max_conns_per_client = 2 }"));
    let [greedy, other] = ["default", "bank"].map(|namespace| sleeper(&agent, namespace));
    let held = [(); 2].map(|()| {
        let mut stream = connect(&agent, &greedy).unwrap();
        stream.write_all(b"GET /v1/regions HTTP/1.1\r\n\r\n").unwrap();
        // Once it has been answered, it counts.
        stream.read_exact(&mut [0]).unwrap();
        stream
    });
    let says = |alloc, status| ask(&agent, alloc, true, "/v1/regions").is_ok_and(|answer| answer.contains(status));
    wait_until("the third is refused", || says(&greedy, " 429 "));
    assert!(says(&other, " 200 "));
    drop(held);
    wait_until("there is room again", || says(&greedy, " 200 "));
}

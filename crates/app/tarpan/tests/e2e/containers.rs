//! Jobs in Docker.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use tarpan_testkit::docker::{StubImage, busybox_image, containers_under};
use tarpan_testkit::{WAIT_TIMEOUT, corpus_dir, needs, wait_for, wait_until};

use crate::harness::Agent;

fn ask_redis(address: &str, command: &str) -> Option<String> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
    stream.write_all(format!("{command}\r\nQUIT\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    answer.strip_suffix("\r\n+OK\r\n").map(String::from)
}

#[test]
fn redis_answers_at_the_catalogues_address_and_outlives_the_agent() {
    needs!(Docker, Corpus, Program("redis-server"));
    let _image = StubImage::redis("redis:7.0.7-alpine");
    let mut agent = Agent::setup().docker().start();
    let file = corpus_dir().join("hashicorp-education-learn-nomad-getting-started/jobs__pytechco-redis.nomad.hcl");
    agent.tarpan(&["job", "run", "-detach", file.to_str().unwrap()]).success();

    let address = agent.service_address("redis-svc");
    assert_eq!(wait_for("Redis answers", || ask_redis(&address, "PING")), "+PONG");
    assert_eq!(ask_redis(&address, "INCR visits").unwrap(), ":1");
    let alloc = agent.wait_for_alloc("pytechco-redis", "running");
    wait_until("its log shows", || agent.tarpan(&["alloc", "logs", &alloc.id]).success().contains("Ready to accept"));

    agent.kill();
    agent.restart();
    assert_eq!(agent.service_address("redis-svc"), address);
    assert_eq!(ask_redis(&address, "INCR visits").unwrap(), ":2");
    assert_eq!(containers_under(agent.scratch.path()).len(), 1);

    agent.tarpan(&["job", "stop", "-detach", "pytechco-redis"]).success();
    agent.wait_for_alloc("pytechco-redis", "complete");
    assert_eq!(ask_redis(&address, "PING"), None);
    wait_until("the container is gone", || containers_under(agent.scratch.path()).is_empty());
}

#[test]
fn a_template_that_is_mounted_as_one_file_changes_in_the_container() {
    needs!(Docker, Root);
    let agent = Agent::setup().docker().start();
    agent.set_variable("nomad/jobs/app", json!({"v": "the first"}));
    let container = |mounts: &str| {
        let image = busybox_image();
        format!(
            "driver = \"docker\"\nkill_signal = \"SIGKILL\"\nconfig {{\nimage = {image:?}\nnetwork_mode = \"none\"\n\
             args = [\"sleep\", \"600\"]\n{mounts}\n}}"
        )
    };
    let templates = ["local/t.conf", "secrets/key", "local/theirs", "local/plain"].map(|path| {
        let data = r#""{{ with nomadVar \"nomad/jobs/app\" }}{{ .v }}{{ end }};""#;
        format!("template {{\ndata = {data}\ndestination = {path:?}\nchange_mode = \"noop\"\n}}\n")
    });
    let own = container(
        "volumes = [\"local/${NOMAD_TASK_NAME}.conf:/a:ro\"]\n\
         mount {\ntype = \"bind\"\nsource = \"./secrets/key\"\ntarget = \"/b\"\n}",
    );
    let other =
        container("volumes = [\"../t/local/theirs:/c\"]") + "\nlifecycle {\nhook = \"poststart\"\nsidecar = true\n}";
    let templates = templates.concat();
    agent.run_job(&format!(
        "job \"app\" {{\ngroup \"g\" {{\ntask \"t\" {{\n{own}\n{templates}}}\ntask \"other\" {{\n{other}\n}}\n}}\n}}"
    ));
    let alloc = agent.wait_for_alloc("app", "running");
    let cat = |task: &str, files: &[&str]| {
        agent
            .tarpan(&[&["alloc", "exec", "-i=false", "-t=false", "-task", task, &alloc.id, "cat"], files].concat())
            .stdout
    };
    let shown = || cat("t", &["/a", "/b", "/local/plain"]) + &cat("other", &["/c"]);
    wait_until("the first text", || shown() == "the first;".repeat(4));
    let plain = std::fs::File::open(agent.alloc_dir(&alloc).join("t/local/plain")).unwrap();
    for text in ["2", "a third and longer one"] {
        agent.set_variable("nomad/jobs/app", json!({"v": text}));
        wait_until("the new text", || shown() == format!("{text};").repeat(4));
    }
    assert_eq!(std::io::read_to_string(plain).unwrap(), "the first;", "any other file is replaced in one step");
}

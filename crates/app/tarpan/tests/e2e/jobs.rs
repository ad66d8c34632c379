//! A job's whole life, from our command line and from Nomad's.

use tarpan_testkit::{http, needs, process, program, wait_for, wait_until};

use crate::harness::{Agent, Cli, SLEEPER, shell_job, shell_task};

fn web_job() -> String {
    let script = format!(
        "echo $$ >local/pid; echo served >local/index.html; echo listening; echo complaining >&2; \
         exec {} httpd -f -p $NOMAD_ADDR_http -h local",
        program("busybox").display()
    );
    let task = shell_task("httpd", &script, "");
    format!(
        r#"job "web" {{
  update {{
    min_healthy_time = "10ms"
  }}
  group "site" {{
    network {{
      port "http" {{}}
    }}
    service {{
      name     = "web"
      port     = "http"
      provider = "nomad"
    }}
    {task}
  }}
}}"#
    )
}

fn a_service_runs_answers_and_stops(agent: Agent, cli: Cli) {
    agent.scratch.write("web.nomad.hcl", web_job());
    agent.cli(cli, &["job", "run", "web.nomad.hcl"]).success();

    let alloc = agent.wait_for_alloc("web", "running");
    let (pid, address, short_id) = (agent.task_pid(&alloc, "httpd"), agent.service_address("web"), &alloc.id[..8]);
    assert!(process::is_alive(pid));
    assert_eq!(wait_for("the port answers", || http::get(&address, "/").ok()).body, "served\n");

    let shows = |args: &[&str], wanted: &[&str]| {
        let output = agent.cli(cli, args).success();
        for text in wanted {
            assert!(output.contains(text), "{args:?} does not show {text:?}:\n{output}");
        }
    };
    shows(&["job", "status"], &["web", "service", "running"]);
    shows(&["job", "status", "web"], &[short_id, "site", "running"]);
    shows(&["alloc", "status", short_id], &["httpd", "Started", &address]);
    shows(&["node", "status"], &[&agent.name, "ready"]);
    shows(&["node", "status", &agent.node_id()[..8]], &[short_id, "raw_exec"]);
    shows(&["status", "web"], &[short_id]);
    wait_until("both logs show", || {
        agent.cli(cli, &["alloc", "logs", short_id]).success() == "listening\n"
            && agent.cli(cli, &["alloc", "logs", "-stderr", short_id]).success() == "complaining\n"
    });

    agent.cli(cli, &["job", "stop", "web"]).success();
    agent.wait_for_alloc("web", "complete");
    assert!(!process::is_alive(pid));
    assert!(http::get(&address, "/").is_err());
    assert!(agent.list("/v1/service/web").is_empty());
    shows(&["job", "status", "web"], &["dead (stopped)"]);
}

#[test]
fn our_command_line_runs_a_service() {
    needs!(Program("busybox"));
    a_service_runs_answers_and_stops(Agent::start(), Cli::Tarpan);
}

#[test]
fn nomads_command_line_runs_a_service() {
    needs!(Program("busybox"), Program("nomad"));
    a_service_runs_answers_and_stops(Agent::start(), Cli::Nomad);
}

#[test]
fn an_agent_without_root_runs_a_service() {
    needs!(Program("busybox"));
    a_service_runs_answers_and_stops(Agent::setup().unprivileged().start(), Cli::Tarpan);
}

#[test]
fn a_batch_job_sees_its_environment() {
    let agent = Agent::start();
    agent.run_job(&shell_job("greet", "batch", "echo $NOMAD_JOB_NAME $NOMAD_ALLOC_NAME ${node.unique.name}"));
    let alloc = agent.wait_for_alloc("greet", "complete");
    assert_eq!(agent.tarpan(&["alloc", "logs", &alloc.id]).success(), format!("greet greet.main[0] {}\n", agent.name));
}

#[test]
fn what_does_not_fit_says_why_and_runs_when_room_appears() {
    let agent = Agent::setup().config("client { memory_total_mb = 50 }").start();
    agent.run_job(&shell_job("first", "service", SLEEPER));
    agent.wait_for_alloc("first", "running");

    agent.scratch.write("second.nomad.hcl", shell_job("second", "batch", "true"));
    let output = agent.tarpan(&["job", "run", "second.nomad.hcl"]).exits(2);
    assert!(output.contains("memory"), "{output}");
    assert!(agent.allocs("second").is_empty());

    agent.tarpan(&["job", "stop", "-detach", "first"]).success();
    agent.wait_for_alloc("second", "complete");
}

#[test]
fn a_job_that_is_known_to_fail_is_refused_at_submission() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    agent.scratch.write("typo.nomad.hcl", shell_job("typo", "batch", "true").replace("command", "comand"));
    for cli in [Cli::Tarpan, Cli::Nomad] {
        let output = agent.cli(cli, &["job", "run", "typo.nomad.hcl"]).exits(1);
        assert!(output.contains("comand") && output.contains("command"), "{output}");
    }
    assert!(agent.list("/v1/jobs").is_empty());
}

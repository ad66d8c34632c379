//! Updates of a real HTTP service, seen as its callers see them: through the catalogue.

use std::collections::BTreeSet;

use tarpan_testkit::{ChildGuard, http, needs, wait_until};

use crate::harness::{Agent, Cli, expect, shell_task};

/// Writes `web.hcl`: instances that answer with their `-var v=`. Version `broken` exits at once.
fn write_job(agent: &Agent, count: u32, update: &str, shutdown_delay: &str) {
    let script = format!("[ $V = broken ] && exit 3; printf $V >local/index.html; {}", crate::tasks::serve_local());
    let task = shell_task("httpd", &script, "env { V = var.v }\nkill_signal = \"SIGTERM\"");
    let job = format!(
        r#"variable "v" {{}}
job "web" {{
  update {{
    min_healthy_time = "100ms"
    {update}
  }}
  group "app" {{
    count          = {count}
    shutdown_delay = "{shutdown_delay}"
    restart {{ attempts = 0 }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    network {{
      port "http" {{}}
    }}
    service {{
      name = "web"
      port = "http"
      check {{
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "10s"
      }}
    }}
    {task}
  }}
}}"#
    );
    agent.scratch.write("web.hcl", job);
}

/// What each instance that the catalogue lists answers, in order. A failed request is its error.
fn answers(agent: &Agent) -> Vec<String> {
    let ask = |instance: &serde_json::Value| match http::get(
        &format!("{}:{}", instance["Address"].as_str().unwrap(), instance["Port"]),
        "/",
    ) {
        Ok(response) => response.body,
        Err(error) => error.to_string(),
    };
    let mut answers: Vec<_> = agent.list("/v1/service/web").iter().map(ask).collect();
    answers.sort();
    answers
}

#[track_caller]
fn wait_for_answers(agent: &Agent, expected: &[&str]) {
    wait_until(&format!("the instances answer {expected:?}"), || answers(agent) == expected);
}

/// Every round of answers that callers got while `line` ran, and how the line ended.
fn under_traffic(agent: &Agent, line: &str) -> (BTreeSet<Vec<String>>, tarpan_testkit::ProcessOutput) {
    let (mut command, mut rounds) = (agent.console(Cli::Tarpan).spawn(line), BTreeSet::new());
    wait_until("the command has ended", || {
        rounds.insert(answers(agent));
        command.exited().is_some()
    });
    (rounds, command.wait())
}

#[test]
fn a_rolling_update_drops_no_request_and_a_broken_version_reverts() {
    needs!(Program("busybox"));
    let agent = Agent::start();
    write_job(&agent, 3, "auto_revert = true", "2s");
    agent.console(Cli::Tarpan).ok("run -var v=1 web.hcl");
    assert_eq!(answers(&agent), ["1", "1", "1"]);

    let (rounds, ran) = under_traffic(&agent, "run -var v=2 web.hcl");
    assert!(!ran.stdout.contains('\x1b'));
    expect(ran, 0, &["of 3 healthy", "Deployment completed successfully"]);
    let served = |round: &Vec<String>| round.len() >= 2 && round.iter().all(|answer| answer == "1" || answer == "2");
    assert!(rounds.iter().all(served), "{rounds:?}");
    assert!(rounds.iter().any(|round| round.first() != round.last()), "no request fell into the update: {rounds:?}");
    assert_eq!(answers(&agent), ["2", "2", "2"]);

    let (rounds, ran) = under_traffic(&agent, "run -var v=broken web.hcl");
    expect(ran, 1, &["Terminated", "rolling back to job version 1", "Deployment completed successfully"]);
    assert!(rounds.iter().all(served), "{rounds:?}");
    assert_eq!(answers(&agent), ["2", "2", "2"]);
    agent.console(Cli::Tarpan).expect("job why web", 0, &["exited with code 3", "last stable version"]);
}

fn latest_deployment(agent: &Agent, version: u64, healthy: u64) -> String {
    let deployment = agent.wait_for_json("/v1/job/web/deployment", "healthy canaries", |it| {
        it["JobVersion"] == version && it["TaskGroups"]["app"]["HealthyAllocs"] == healthy
    });
    deployment["ID"].as_str().unwrap()[..8].to_owned()
}

fn canaries_wait_for_a_decision(cli: Cli) {
    let agent = Agent::start();
    let console = agent.console(cli);
    write_job(&agent, 2, "canary = 1\nmax_parallel = 2", "0s");
    console.ok("job run -var v=1 web.hcl");

    let mut follower = console.spawn("job run -var v=2 web.hcl");
    let id = latest_deployment(&agent, 1, 1);
    assert_eq!(answers(&agent), ["1", "1", "2"]);
    console.expect(&format!("deployment status {id}"), 0, &["requires manual promotion", "app false 2 1 1 1 0"]);
    console.expect("job restart -yes -on-error fail web", 1, &[&id, "running"]);
    console.ok(&format!("deployment pause {id}"));
    console.expect("deployment list", 0, &[&format!("{id} web 1 paused")]);
    console.ok(&format!("deployment resume -detach {id}"));
    assert!(follower.exited().is_none());
    console.expect(&format!("deployment promote {id}"), 0, &["Deployment completed successfully"]);
    follower.wait().success();
    wait_for_answers(&agent, &["2", "2"]);

    console.ok("job run -detach -var v=3 web.hcl");
    let id = latest_deployment(&agent, 2, 1);
    console.expect(&format!("deployment fail -detach {id}"), 0, &["failed"]);
    wait_for_answers(&agent, &["2", "2"]);
    console.expect("job promote web", 1, &["terminal"]);

    console.ok("job run -detach -var v=4 web.hcl");
    latest_deployment(&agent, 3, 1);
    console.ok("job promote web");
    wait_for_answers(&agent, &["4", "4"]);
    console.expect("service list", 0, &["web"]);
    console.expect("service info web", 0, &[&agent.service_address("web")]);
    let alloc = agent.wait_for_allocs("web", "running", 2).remove(0);
    console.expect(&format!("alloc checks {}", alloc.id), 0, &["Status = success"]);
}

#[test]
fn canaries_wait_for_a_decision_with_tarpan() {
    needs!(Program("busybox"));
    canaries_wait_for_a_decision(Cli::Tarpan);
}

#[test]
fn canaries_wait_for_a_decision_with_nomad() {
    needs!(Program("busybox"), Program("nomad"));
    canaries_wait_for_a_decision(Cli::Nomad);
}

#[test]
fn a_terminal_shows_canaries_promote_themselves() {
    needs!(Program("busybox"), Program("script"));
    let agent = Agent::start();
    write_job(&agent, 2, "canary = 1\nauto_promote = true", "0s");
    agent.console(Cli::Tarpan).ok("run -var v=1 web.hcl");

    let line = format!("{} run -address {} -var v=2 web.hcl", env!("CARGO_BIN_EXE_tarpan"), agent.address);
    let mut terminal = std::process::Command::new("script");
    terminal.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").current_dir(agent.scratch.path());
    expect(ChildGuard::spawn(&mut terminal).wait(), 0, &["▒", "\x1b[J", "Deployment completed successfully"]);
    wait_for_answers(&agent, &["2", "2"]);
}

#[test]
fn following_outlasts_a_restart_of_the_agent() {
    needs!(Program("busybox"));
    let mut agent = Agent::start();
    write_job(&agent, 1, "canary = 1", "0s");
    agent.console(Cli::Tarpan).ok("run -var v=1 web.hcl");
    let mut follower = agent.console(Cli::Tarpan).spawn("run -var v=2 web.hcl");
    follower.wait_for_output("tarpan deployment promote");
    agent.kill();
    agent.restart();
    agent.console(Cli::Tarpan).ok("job promote -detach web");
    follower.wait().success();
}

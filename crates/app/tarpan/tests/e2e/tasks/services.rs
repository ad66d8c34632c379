//! Services, their checks, and the health that deployments go by.

use std::fs;

use serde_json::json;
use tarpan_testkit::{http, needs, process, program, wait_for, wait_until};

use super::{IDLE, block, job, serve_local};
use crate::harness::{Agent, SLEEPER, shell_task};

const NETWORK: &str = "network {\nport \"http\" {}\n}\n";

fn check(lines: &[&str]) -> String {
    block("check", &[&["interval = \"1s\"", "timeout = \"1s\""], lines].concat())
}

#[test]
fn only_instances_whose_checks_pass_are_listed() {
    needs!(Program("busybox"));
    let agent = Agent::start();
    let service = |name: &str, provider: &str, kind: &[&str]| {
        block(
            "service",
            &[&format!("name = {name:?}"), "port = \"http\"", &format!("provider = {provider:?}"), &check(kind)],
        )
    };
    let script =
        ["type = \"script\"", "command = \"/bin/sh\"", "args = [\"-c\", \"cat $NOMAD_TASK_DIR/up || exit 2\"]"];
    let body = [
        NETWORK.to_owned(),
        service("by-http", "nomad", &["name = \"page\"", "type = \"http\"", "path = \"/up\""]),
        service("by-tcp", "nomad", &["type = \"tcp\""]),
        shell_task("main", &serve_local(), &service("by-script", "consul", &script)),
    ];
    agent.run_job(&job("web", "service", &body.concat()));
    let alloc = agent.wait_for_alloc("web", "running");
    agent.wait_for_instances("by-tcp", 1);
    wait_until("the check says why", || {
        agent.tarpan(&["alloc", "checks", &alloc.id]).success().contains("404 Not Found")
    });
    for name in ["by-http", "by-script"] {
        assert_eq!(agent.get(&format!("/v1/service/{name}")), json!([]));
        agent.wait_for_instances(&format!("{name}?health=any"), 1);
    }
    assert_eq!(agent.get("/v1/job/web/deployment")["Status"], "running");

    let up = agent.alloc_dir(&alloc).join("main/local/up");
    fs::write(&up, "yes").unwrap();
    assert_eq!(http::get(&agent.service_address("by-http"), "/up").unwrap().body, "yes");
    agent.wait_for_instances("by-script", 1);
    agent.wait_for_json("/v1/job/web/deployment", "success", |deployment| deployment["Status"] == "successful");

    fs::remove_file(&up).unwrap();
    agent.wait_for_instances("by-http", 0);
    agent.wait_for_instances("by-script", 0);
    agent.stop_and_wait("web", &alloc);
    assert_eq!(agent.get("/v1/service/by-tcp?health=any"), json!([]));
}

#[test]
fn a_failing_check_restarts_its_task_under_the_restart_policy() {
    let agent = Agent::start();
    let failing =
        check(&["name = \"door\"", "type = \"tcp\"", &block("check_restart", &["limit = 1", "grace = \"10ms\""])]);
    let more = block("service", &["name = \"deaf\"", "port = \"http\"", &failing])
        + &block("restart", &["attempts = 1", "delay = \"10ms\""]);
    agent.run_job(&job("deaf", "batch", &(NETWORK.to_owned() + &shell_task("main", SLEEPER, &more))));
    agent.assert_task_fails("deaf", "Restart Signaled: healthcheck: check \"door\" unhealthy");
    assert_eq!(agent.task_state(&agent.only_alloc("deaf"), "main")["Restarts"], 1);
}

#[test]
fn a_check_that_never_passes_is_named_at_the_deadline() {
    let agent = Agent::start();
    let service =
        block("service", &["name = \"deaf\"", "port = \"http\"", &check(&["name = \"door\"", "type = \"tcp\""])]);
    let body = [NETWORK, &block("update", &["healthy_deadline = \"2s\""]), &service, &shell_task("main", SLEEPER, "")];
    agent.run_job(&job("deaf", "service", &body.concat()));
    let alloc = agent.only_alloc("deaf");
    agent.wait_for_task_event(&alloc, "main", "Alloc Unhealthy: Check \"door\" not passing by healthy_deadline of 2s");
    assert_eq!(agent.get(&format!("/v1/allocation/{}", alloc.id))["DeploymentStatus"]["Healthy"], false);
}

#[test]
fn canaries_have_their_own_tags_and_new_tags_need_no_restart() {
    let agent = Agent::start();
    let version = |number: u32, tag: &str| {
        let service = block(
            "service",
            &["name = \"api\"", &format!("tags = [{tag:?}]"), "canary_tags = [\"canary-${NOMAD_JOB_NAME}\"]"],
        );
        job(
            "api",
            "service",
            &[block("update", &["canary = 1"]), service, shell_task("main", &format!(": {number}; {SLEEPER}"), "")]
                .concat(),
        )
    };
    let wait_for_tags = |wanted: &[&str]| {
        agent.wait_for_json("/v1/service/api", &format!("the tags {wanted:?}"), |all| {
            let mut tags: Vec<_> = all.as_array().unwrap().iter().map(|one| one["Tags"][0].as_str().unwrap()).collect();
            tags.sort_unstable();
            tags == wanted
        })
    };
    let wait_for_success = |version: u32| {
        agent.wait_for_json("/v1/job/api/deployment", "success", |it| {
            it["JobVersion"] == version && it["Status"] == "successful"
        })
    };
    agent.run_job(&version(1, "live"));
    wait_for_success(0);
    agent.run_job(&version(2, "live"));
    wait_for_tags(&["canary-api", "live"]);
    agent.wait_for_json("/v1/job/api/deployment", "a healthy canary", |it| {
        it["TaskGroups"]["main"]["HealthyAllocs"] == 1
    });
    agent.tarpan(&["job", "promote", "-detach", "api"]).success();
    wait_for_tags(&["live"]);
    wait_for_success(1);

    let alloc = agent.wait_for_alloc("api", "running");
    let pid = agent.task_pid(&alloc, "main");
    agent.run_job(&version(2, "renamed"));
    wait_for_tags(&["renamed"]);
    wait_for_success(2);
    assert!(process::is_alive(pid));
}

#[test]
fn a_stopping_or_restarting_task_leaves_the_catalogue_before_its_delay() {
    let agent = Agent::start();
    let more = block("service", &["name = \"slow\""]) + "shutdown_delay = \"1h\"";
    agent.run_job(&job("slow", "service", &shell_task("main", &format!("trap exit INT; {IDLE}"), &more)));
    let alloc = agent.only_alloc("slow");
    let pid = agent.task_pid(&alloc, "main");
    agent.wait_for_instances("slow", 1);

    agent.put(&format!("/v1/client/allocation/{}/restart", alloc.id), &json!({}));
    agent.wait_for_task_event(&alloc, "main", "Waiting for shutdown_delay of 1h0m0s");
    assert_eq!(agent.get("/v1/service/slow?health=any"), json!([]));
    assert!(process::is_alive(pid));
    agent.delete("/v1/job/slow?no_shutdown_delay=true");
    wait_for("it has stopped", || (!process::is_alive(pid)).then_some(()));
    agent.wait_for_alloc("slow", "complete");
}

#[test]
fn a_grpc_check_asks_a_real_health_service() {
    needs!(Program("etcd"));
    let agent = Agent::start();
    let service = |name: &str, asked: &str| {
        let check = check(&["type = \"grpc\"", &format!("grpc_service = {asked:?}")]);
        block("service", &[&format!("name = {name:?}"), "port = \"client\"", &check])
    };
    let script = format!(
        "exec {} --listen-client-urls http://$NOMAD_ADDR_client --advertise-client-urls http://$NOMAD_ADDR_client \
         --listen-peer-urls http://$NOMAD_ADDR_peer --heartbeat-interval 10 --election-timeout 50 \
         --initial-advertise-peer-urls http://$NOMAD_ADDR_peer --initial-cluster default=http://$NOMAD_ADDR_peer",
        program("etcd").display()
    );
    let body = [
        block("network", &["port \"client\" {}", "port \"peer\" {}"]),
        service("whole", ""),
        service("part", "no.such.Service"),
        shell_task("main", &script, "kill_signal = \"SIGKILL\"").replace("memory = 32", "memory = 256"),
    ];
    agent.run_job(&job("etcd", "service", &body.concat()));
    agent.wait_for_instances("whole", 1);
    let alloc = agent.only_alloc("etcd");
    wait_until("the other is refused", || agent.tarpan(&["alloc", "checks", &alloc.id]).success().contains("status 5"));
    assert_eq!(agent.get("/v1/service/part"), json!([]));
}

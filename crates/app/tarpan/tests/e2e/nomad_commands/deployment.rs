//! `nomad deployment` and `nomad job promote`.

use tarpan_testkit::needs;

use super::{has, nomad, shows, wait_for_deployment, wait_for_releases, write_web};
use crate::harness::Agent;

/// Runs a release, and waits until its canary is healthy.
fn start_canary(agent: &Agent, release: &str) -> String {
    write_web(agent, release, "canary = 1\nauto_revert = true");
    nomad(agent, "job run -detach web.hcl").success();
    let id = wait_for_deployment(agent, "running");
    agent.wait_for_json("/v1/job/web/why", "a healthy canary", |why| why["Findings"][0]["Code"] == "promotion");
    id[..8].to_owned()
}

fn agent_with_web() -> Agent {
    let agent = Agent::start();
    write_web(&agent, "a", "canary = 1\nauto_revert = true");
    nomad(&agent, "job run -detach web.hcl").success();
    wait_for_deployment(&agent, "successful");
    agent
}

#[test]
fn canaries_are_paused_resumed_and_promoted() {
    needs!(Program("nomad"));
    let agent = agent_with_web();
    let id = start_canary(&agent, "b");
    wait_for_releases(&agent, &["a", "a", "b"]);
    shows(&agent, "deployment list", &[&format!("{id} web 1 running"), "web 0 successful"]);
    shows(&agent, &format!("deployment status {id}"), &["requires manual promotion", "main true false 2 1 1 1 0"]);
    nomad(&agent, &format!("deployment pause {id}")).success();
    wait_for_deployment(&agent, "paused");
    nomad(&agent, &format!("deployment resume -detach {id}")).success();
    shows(&agent, &format!("deployment promote {id}"), &["Deployment completed successfully"]);
    wait_for_releases(&agent, &["b", "b"]);
    has(&nomad(&agent, &format!("deployment fail {id}")).failure(), &["can't fail terminal deployment"]);

    start_canary(&agent, "c");
    nomad(&agent, "job promote -detach -group main web").success();
    wait_for_releases(&agent, &["c", "c"]);
}

#[test]
fn a_failed_deployment_reverts() {
    needs!(Program("nomad"));
    let agent = agent_with_web();
    let id = start_canary(&agent, "b");
    shows(&agent, &format!("deployment fail -detach {id}"), &["Auto-reverted to job version 0"]);
    wait_for_releases(&agent, &["a", "a"]);
    wait_for_deployment(&agent, "successful");

    // The monitor follows a release that cannot run through its failure and the rollback.
    write_web(&agent, "c", "auto_revert = true\nprogress_deadline = \"0s\"");
    let source = std::fs::read_to_string(agent.scratch.join("web.hcl")).unwrap();
    agent.scratch.write(
        "web.hcl",
        source
            .replace("exec sleep 600", "exit 1")
            .replace("count = 2", "count = 2\nrestart {\nattempts = 0\n}")
            .replace("\"10ms\"", "\"5s\""),
    );
    has(
        &nomad(&agent, "job run web.hcl").failure(),
        &["rolling back to job version 2", "Deployment completed successfully"],
    );
    wait_for_releases(&agent, &["a", "a"]);
    assert!(agent.get("/v1/job/web/why")["Findings"].to_string().contains("exited with code 1"));
}

//! `nomad namespace`, `server`, `agent-info`, `operator scheduler` and `system`.

use tarpan_testkit::needs;

use super::{has, nomad, shows, write_web};
use crate::harness::{Agent, shell_job};

#[test]
fn a_namespace_is_deleted_only_once_it_is_unused() {
    needs!(Program("nomad"));
    let agent = Agent::setup().server_only().start();
    nomad(&agent, "namespace apply -description Ours team").success();
    shows(&agent, "namespace list", &["default", "team Ours"]);
    shows(&agent, "namespace status te", &["Name = team", "Description = Ours"]);
    shows(&agent, "namespace inspect team", &["\"Description\": \"Ours\""]);
    write_web(&agent, "a", "");
    let registered = nomad(&agent, "job run -detach -namespace team web.hcl").exits(0);
    assert!(!registered.contains("/ui/"), "a link to a page that Tarpan does not have: {registered}");
    shows(&agent, "job status", &["No running jobs"]);
    shows(&agent, "job status -namespace * web", &["Namespace = team"]);
    has(&nomad(&agent, "namespace delete team").failure(), &["web"]);
    nomad(&agent, "job stop -namespace team web").success();
    nomad(&agent, "namespace delete team").success();
    assert_eq!(agent.list("/v1/namespaces").len(), 1);
}

#[test]
fn the_server_is_described_configured_and_tidied() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    let port = agent.rpc_address.rsplit_once(':').unwrap().1;
    shows(&agent, "server members", &[&format!("{}.global 127.0.0.1 {port} alive true", agent.name)]);
    shows(&agent, "agent-info", &["leader = true", agent.node_id()]);
    shows(&agent, "operator scheduler get-config", &["Scheduler Algorithm = binpack"]);
    nomad(&agent, "operator scheduler set-config -scheduler-algorithm spread -preempt-batch-scheduler=true").success();
    shows(
        &agent,
        "operator scheduler get-config",
        &["Scheduler Algorithm = spread", "Preemption Batch Scheduler = true"],
    );
    nomad(&agent, "operator scheduler set-config -check-index 1 -scheduler-algorithm binpack").failure();

    agent.run_job(&shell_job("once", "batch", "true"));
    agent.wait_for_alloc("once", "complete");
    nomad(&agent, "system reconcile summaries").success();
    assert_eq!(agent.get("/v1/job/once/summary")["Summary"]["main"]["Complete"], 1);
    nomad(&agent, "system gc").success();
    for list in ["/v1/jobs", "/v1/allocations", "/v1/evaluations"] {
        assert!(agent.list(list).is_empty(), "{list}");
    }
}

//! `nomad node`.

use serde_json::json;
use tarpan_testkit::needs;

use super::{has, nomad, shows, wait_for_deployment, write_web};
use crate::harness::Agent;

#[test]
fn a_node_is_looked_at_and_drained_onto_another() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    write_web(&agent, "a", "");
    nomad(&agent, "job run -detach web.hcl").success();
    wait_for_deployment(&agent, "successful");
    let other = Agent::setup().client_of(&agent).start();
    let id = &agent.node_id()[..8];
    shows(&agent, "node status -allocs -os", &[&agent.name, &other.name, "false eligible ready 2"]);
    shows(
        &agent,
        &format!("node status -verbose -stats {id}"),
        &["20/8000 MHz", "Host Resource Utilization", "raw_exec true true"],
    );
    shows(&other, "node status -self", &[&format!("Name = {}", other.name)]);

    shows(&agent, &format!("node drain -enable -yes -m repairs {id}"), &["Drain complete", "have stopped"]);
    for alloc in agent.wait_for_allocs("web", "running", 2) {
        assert_eq!(alloc.stub["NodeID"], other.node_id());
    }
    let node = || agent.get(&format!("/v1/node/{}", agent.node_id()));
    assert_eq!(
        (&node()["SchedulingEligibility"], &node()["LastDrain"]["Meta"]["message"]),
        (&json!("ineligible"), &json!("repairs"))
    );
    for (command, expected) in [
        ("eligibility -enable", "eligible"),
        ("eligibility -disable", "ineligible"),
        ("drain -enable -detach -yes", "ineligible"),
        ("drain -disable -yes", "eligible"),
    ] {
        nomad(&agent, &format!("node {command} {id}")).success();
        assert_eq!(node()["SchedulingEligibility"], expected, "{command}");
    }
}

#[test]
fn meta_and_pools_are_changed() {
    needs!(Program("nomad"));
    let agent = Agent::start();
    let id = &agent.node_id()[..8];
    nomad(&agent, &format!("node meta apply -node-id {id} rack=r1")).success();
    shows(&agent, "node meta read", &["Dynamic Meta rack = r1"]);
    agent.wait_for_json("/v1/nodes?filter=Meta.rack==r1", "the new meta", |nodes| nodes[0].is_object());
    nomad(&agent, "node meta apply -unset rack").success();
    agent.wait_for_json("/v1/nodes?filter=Meta.rack==r1", "no meta", |nodes| *nodes == json!([]));

    agent.scratch.write("pool.hcl", "node_pool \"fast\" {\ndescription = \"Fast ones\"\n}");
    nomad(&agent, "node pool apply pool.hcl").success();
    shows(&agent, "node pool list", &["all", "default", "fast Fast ones"]);
    shows(&agent, "node pool info fast", &["Description = Fast ones"]);
    shows(&agent, "node pool nodes default", &[id]);
    shows(&agent, "node pool jobs fast", &["No jobs"]);
    has(&nomad(&agent, "node pool delete default").failure(), &["built in"]);
    nomad(&agent, "node pool delete fast").success();
    assert_eq!(agent.list("/v1/node/pools").len(), 2);
}

//! What an entry does beside writing rows, as the event stream is told of it.

use std::sync::Arc;

use tarpan_model::{
    alloc::{AllocReport, Allocation, ClientStatus, Observed},
    id::{AllocId, NodeId},
    node::NodeInfo,
    service::ServiceInstance,
};
use tarpan_state::{
    Effect, Plan, ScratchState, Snapshot,
    command::{ExpireHeartbeat, RegisterJob, RegisterNode, ReportAllocs, StopJob},
};

use crate::{cluster, job, key};

const NODE: NodeId = NodeId::from_u128(1);
const ALLOC: AllocId = AllocId::from_u128(1);

fn describe(effects: &[Effect]) -> String {
    let one = |effect: &Effect| match effect {
        Effect::Job(_, status) => status.to_string(),
        Effect::JobDeleted(version, _) => format!("deleted {}", version.job.id),
        Effect::Deleted(_) => "deleted".into(),
        Effect::InstanceListed(entry) => format!("+{}", entry.instance.port),
        Effect::InstanceUnlisted(entry) => format!("-{}", entry.instance.port),
    };
    effects.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn register_node(cluster: &mut ScratchState) {
    let info = Arc::new(NodeInfo { id: NODE, pool: "default".into(), ..NodeInfo::default() });
    cluster.run(RegisterNode { info, secret_digest: Default::default() }).unwrap();
}

fn report(cluster: &mut ScratchState, status: ClientStatus, port: u16) {
    let services = vec![ServiceInstance { id: "one".into(), name: "front".into(), port, ..ServiceInstance::default() }];
    let observed = Observed { status, services, ..Observed::default() };
    let reports = vec![AllocReport { id: ALLOC, observed, ..AllocReport::default() }];
    cluster.run(ReportAllocs { node: NODE, reports }).unwrap();
}

#[test]
fn a_jobs_status_and_its_instances_change_alike_in_a_command_and_in_its_replay() {
    let mut cluster = cluster();
    register_node(&mut cluster);
    let before = cluster.log.len();
    let web = cluster.run(RegisterJob::new(job("web", 1))).unwrap().job;
    let (mut plan, mut alloc) = (Plan::empty(&cluster.view, &key("web")), Allocation::new(ALLOC, web, "app".into(), 0));
    alloc.node_id = NODE;
    plan.placements.push(alloc);
    cluster.run(plan).unwrap();
    report(&mut cluster, ClientStatus::Pending, 80);
    report(&mut cluster, ClientStatus::Running, 80);
    report(&mut cluster, ClientStatus::Running, 81);
    // Neither of these writes the allocation.
    cluster.run(ExpireHeartbeat(NODE)).unwrap();
    register_node(&mut cluster);
    cluster.run(StopJob { key: key("web"), purge: true, ..StopJob::default() }).unwrap();
    report(&mut cluster, ClientStatus::Complete, 81);

    let effects: Vec<_> = cluster.log.iter().map(|entry| describe(&entry.effects)).collect();
    assert_eq!(effects[before..], ["pending", "running", "+80", "", "+81", "-81", "+81", "deleted web", "-81"]);
    let mut follower = Snapshot::default();
    for (entry, expected) in cluster.log.into_iter().zip(effects) {
        assert_eq!(describe(&follower.replay(entry).unwrap().take_effects(&follower)), expected);
    }
}

//! Placements in an environment that is short of room for state.

use tarpan_model::{
    eval::EvalStatus,
    job::{Job, Service},
    placement::PlacementMetrics,
};
use tarpan_state::{Refusal, Topic, command::*};

use crate::{cluster::Cluster, sketch};

/// Each of its allocations will report so many bytes of tags.
fn job(name: &str, count: u32, bytes: usize) -> RegisterJob {
    let mut job: Job = sketch::job(name, &format!("count={count} mem=10 cpu=10"));
    job.task_groups[0].services = vec![Service { tags: vec!["x".repeat(bytes)], ..Service::default() }];
    job.task_groups[0].update = None;
    RegisterJob::new(job)
}

fn cluster() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    cluster.run(PutEnvironment { max_state_mb: Some(1), ..PutEnvironment::named("default") });
    cluster
}

fn settle(cluster: &mut Cluster, command: RegisterJob) -> Result<(), Refusal> {
    let eval = cluster.run(command).eval.unwrap();
    let plan = cluster.plan(eval);
    cluster.state.run(plan)
}

#[test]
fn placements_block_at_the_limit_and_replacements_go_on() {
    let mut cluster = cluster();
    settle(&mut cluster, job("web", 30, 100_000)).unwrap();
    assert_eq!(cluster.live("web").len(), 9);
    let blocked = cluster.evals(EvalStatus::Blocked)[0];
    assert_eq!(cluster.eval(blocked).failed.values().next().unwrap().quota_exhausted, [PlacementMetrics::FULL]);
    assert!(cluster.plan(blocked).changes_nothing());

    let old = cluster.live("web")[0].id;
    let eval = cluster.run(StopAlloc { id: old, ..StopAlloc::default() });
    let plan = cluster.plan(eval);
    assert_eq!(Vec::from_iter(plan.placements.iter().map(|alloc| alloc.lineage().previous)), [Some(old)]);
    cluster.run(plan);

    let index = cluster.state.view.index_of(&Topic::Capacity);
    cluster.run(PutEnvironment { max_state_mb: Some(9), ..PutEnvironment::named("default") });
    assert!(cluster.state.view.index_of(&Topic::Capacity) > index);
    let plan = cluster.plan(cluster.evals(EvalStatus::Blocked)[0]);
    cluster.run(plan);
    assert_eq!(cluster.live("web").len(), 30);
}

#[test]
fn an_update_in_place_cannot_multiply_a_large_service() {
    let mut cluster = cluster();
    settle(&mut cluster, job("web", 30, 10)).unwrap();
    assert!(matches!(settle(&mut cluster, job("web", 30, 100_000)), Err(Refusal::Full { .. })));
}

#[test]
fn an_update_that_its_node_has_no_memory_for_is_a_replacement_that_keeps_the_disk() {
    let heavy = |name: &str, mebibytes: usize| {
        let mut job: Job = sketch::job(name, "count=1 mem=10 cpu=10");
        (job.task_groups[0].update, job.task_groups[0].ephemeral_disk.sticky) = (None, true);
        let mut idle = job.task_groups[0].clone();
        (idle.name, idle.count) = ("idle".into(), 0);
        idle.services = vec![Service { tags: vec!["x".repeat(mebibytes << 20)], ..Service::default() }];
        job.task_groups.push(idle);
        RegisterJob::new(job)
    };
    let mut cluster = Cluster::new();
    cluster.node("a", "");
    settle(&mut cluster, heavy("a", 0)).unwrap();
    settle(&mut cluster, heavy("b", 0)).unwrap();
    let [a, b] = ["a", "b"].map(|name| cluster.live(name)[0].id);
    // The environment stores more than a node may hold, but not all of it is on the node.
    for mebibytes in [130, 129, 260] {
        settle(&mut cluster, heavy("a", mebibytes)).unwrap();
        assert_eq!(cluster.live("a")[0].id, a);
    }
    settle(&mut cluster, heavy("b", 260)).unwrap();
    assert_eq!(cluster.live("b")[0].lineage().previous, Some(b));
    assert!(cluster.state.view.alloc(b).unwrap().passes_disk_on());
}

//! Who is given a turn to restart, and what ends a halt.

use std::sync::Arc;

use tarpan_model::{
    alloc::{AllocReport, Allocation, ClientStatus, Observed, Verdict},
    id::{AllocId, NodeId},
    job::{Job, UpdateStrategy},
    node::NodeInfo,
    restart::{Request, RestartPhase, RestartReport},
    time::Nanos,
};
use tarpan_state::{
    Plan, Sandbox,
    command::{RegisterJob, RegisterNode, ReportAllocs, ScaleJob},
};

use crate::{cluster, job, key};

const NODE: NodeId = NodeId::from_u128(1);

/// A group whose allocations are known by their index.
struct Group(Sandbox);

impl Group {
    fn new(count: u32, max_parallel: u32) -> Self {
        let mut group = Self(cluster());
        let info = Arc::new(NodeInfo { id: NODE, pool: "default".into(), ..NodeInfo::default() });
        group.0.run(RegisterNode { info, secret_digest: Default::default() }).unwrap();
        let mut web = job("web", count);
        let update = UpdateStrategy { max_parallel, healthy_deadline: Nanos::minutes(5), ..UpdateStrategy::default() };
        web.task_groups[0].update = Some(update);
        group.0.run(RegisterJob::new(web)).unwrap();
        for index in 0..count {
            group.place(index);
            group.is_healthy(index);
        }
        group
    }

    fn job(&self) -> Arc<Job> {
        self.0.view.job(&key("web")).unwrap().clone()
    }

    fn place(&mut self, index: u32) {
        let mut alloc = Allocation::new(AllocId::from_u128(index.into()), self.job(), "app".into(), index);
        alloc.node_id = NODE;
        let mut plan = Plan::empty(&self.0.view, &key("web"));
        plan.placements.push(alloc);
        self.0.run(plan).unwrap();
    }

    fn report(&mut self, index: u32, status: ClientStatus, restart: Option<RestartReport>) {
        let observed = Observed { status, restart: restart.map(Box::new), ..Observed::default() };
        let health = Some(Verdict { healthy: !status.is_terminal(), time: self.0.now });
        let report = AllocReport { id: AllocId::from_u128(index.into()), observed, health, ..AllocReport::default() };
        self.0.run(ReportAllocs { node: NODE, reports: vec![report] }).unwrap();
    }

    fn is_healthy(&mut self, index: u32) {
        self.report(index, ClientStatus::Running, None);
    }

    fn ask(&mut self, indexes: std::ops::Range<u32>, changes: u32) {
        for index in indexes {
            let restart = RestartReport { request: Request { id: 7, changes }, ..RestartReport::default() };
            self.report(index, ClientStatus::Running, Some(restart));
        }
    }

    fn begins(&mut self, index: u32) {
        let restart = RestartReport { phase: RestartPhase::UnderWay, ..RestartReport::default() };
        self.report(index, ClientStatus::Running, Some(restart));
    }

    fn dies(&mut self, index: u32) {
        let restart = RestartReport { phase: RestartPhase::Failed, ..RestartReport::default() };
        self.report(index, ClientStatus::Failed, Some(restart));
    }

    fn turns(&self) -> Vec<u32> {
        self.0.view.allocs().filter(|alloc| alloc.is_live() && alloc.has_restart_turn()).map(|it| it.index).collect()
    }
}

fn halted(count: u32) -> Group {
    let mut group = Group::new(count, 1);
    group.ask(0..count, 0);
    assert_eq!(group.turns(), [0]);
    group.dies(0);
    assert!(group.turns().is_empty());
    group
}

#[test]
fn a_success_beside_the_failure_does_not_end_the_halt() {
    let mut group = Group::new(4, 2);
    group.ask(0..4, 0);
    assert_eq!(group.turns(), [0, 1]);
    group.begins(1);
    group.dies(0);
    group.is_healthy(1);
    assert!(group.turns().is_empty());
}

#[test]
fn new_data_gets_one_try_but_never_on_the_last_instance() {
    let mut group = halted(4);
    for (changes, tried) in [(1, 1), (2, 2)] {
        group.ask(tried..4, changes);
        assert_eq!(group.turns(), [tried]);
        group.dies(tried);
        assert!(group.turns().is_empty());
    }
    group.ask(3..4, 3);
    assert!(group.turns().is_empty());
}

#[test]
fn a_request_that_was_on_its_way_is_held_and_a_much_later_one_is_tried() {
    let mut group = Group::new(3, 1);
    group.ask(0..1, 0);
    group.dies(0);
    group.ask(1..2, 0);
    assert!(group.turns().is_empty());
    group.0.now = group.0.now + Nanos::hours(1);
    group.ask(2..3, 0);
    assert_eq!(group.turns(), [2]);
}

#[test]
fn a_healthy_replacement_ends_the_halt() {
    let mut group = halted(3);
    group.place(9);
    assert!(group.turns().is_empty());
    group.is_healthy(9);
    assert_eq!(group.turns(), [1]);
}

#[test]
fn a_new_version_ends_the_halt_and_another_count_does_not() {
    let mut group = halted(3);
    group.0.run(ScaleJob { key: key("web"), group: "app".into(), count: Some(4), ..ScaleJob::default() }).unwrap();
    assert!(group.turns().is_empty());
    group.0.run(RegisterJob::new(Job { priority: 60, ..Job::clone(&group.job()) })).unwrap();
    assert_eq!(group.turns(), [1]);
}

#[test]
fn an_allocation_that_is_starting_takes_up_a_turn() {
    let mut group = Group::new(2, 1);
    group.place(9);
    group.ask(0..2, 0);
    assert!(group.turns().is_empty());
    group.is_healthy(9);
    assert_eq!(group.turns(), [0]);
}

//! Who is given a turn to restart, and what ends a halt.

use std::sync::Arc;

use tarpan_model::{
    alloc::{AllocRecord, AllocReport, Allocation, ClientStatus, HealthVerdict, Observed},
    cluster::{Format, Membership, Position},
    id::{AllocId, NodeId},
    job::{Job, UpdateStrategy},
    node::NodeInfo,
    restart::{RestartPhase, RestartReport, RestartTurnRequest},
    time::Nanos,
};
use tarpan_state::{
    Plan, ScratchState, Snapshot,
    command::{
        AdoptAllocs, BeginEpoch, FinishAdoption, JoinNode, RecoverWith, RegisterJob, RegisterNode, ReportAllocs,
        ScaleJob,
    },
};

use crate::{cluster, job, key};

const NODE: NodeId = NodeId::from_u128(1);

fn registration(id: NodeId) -> RegisterNode {
    let info = Arc::new(NodeInfo { id, pool: "default".into(), format: Format::CURRENT, ..NodeInfo::default() });
    RegisterNode { info, secret_digest: Default::default() }
}

/// A group whose allocations are known by their index.
struct Group(ScratchState);

impl Group {
    fn new(count: u32, max_parallel: u32) -> Self {
        let mut group = Self(cluster());
        group.0.run(BeginEpoch { format: Format::CURRENT }).unwrap();
        group.0.run(registration(NODE)).unwrap();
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
        self.place_on(NODE, index);
    }

    fn place_on(&mut self, node: NodeId, index: u32) {
        let mut alloc = Allocation::new(AllocId::from_u128(index.into()), self.job(), "app".into(), index);
        alloc.node_id = node;
        let mut plan = Plan::empty(&self.0.view, &key("web"));
        plan.placements.push(alloc);
        self.0.run(plan).unwrap();
    }

    fn report(&mut self, index: u32, status: ClientStatus, restart: Option<RestartReport>) {
        let observed = Observed { status, restart: restart.map(Box::new), ..Observed::default() };
        let health = Some(HealthVerdict { healthy: !status.is_terminal(), time: self.0.now });
        let report = AllocReport { id: AllocId::from_u128(index.into()), observed, health, ..AllocReport::default() };
        let node = self.0.view.alloc(report.id).unwrap().node_id;
        self.0.run(ReportAllocs { node, reports: vec![report] }).unwrap();
    }

    fn is_healthy(&mut self, index: u32) {
        self.report(index, ClientStatus::Running, None);
    }

    fn ask(&mut self, indexes: std::ops::Range<u32>, changes: u32) {
        for index in indexes {
            let restart = RestartReport { request: RestartTurnRequest { id: 7, changes }, ..RestartReport::default() };
            self.report(index, ClientStatus::Running, Some(restart));
        }
    }

    fn begins(&mut self, index: u32) {
        let restart = RestartReport { phase: RestartPhase::UnderWay, ..RestartReport::default() };
        self.report(index, ClientStatus::Running, Some(restart));
    }

    fn fails_its_check(&mut self, index: u32) {
        let restart = RestartReport { phase: RestartPhase::Failed, ..RestartReport::default() };
        self.report(index, ClientStatus::Running, Some(restart));
    }

    fn dies(&mut self, index: u32) {
        let restart = RestartReport { phase: RestartPhase::Failed, ..RestartReport::default() };
        self.report(index, ClientStatus::Failed, Some(restart));
    }

    fn record(&self, index: u32) -> AllocRecord {
        self.0.view.alloc(AllocId::from_u128(index.into())).unwrap().record.clone()
    }

    /// The state becomes `saved`, and the node then reports `allocs`, which run `job`.
    fn restore(&mut self, saved: Snapshot, job: Arc<Job>, allocs: Vec<AllocRecord>) {
        self.0.view = saved;
        self.0.run(RecoverWith(vec![NODE])).unwrap();
        let held = self.0.view.allocs().map(|it| it.id).chain(allocs.iter().map(|it| it.id)).collect();
        self.0.run(AdoptAllocs { node: NODE, job, allocs }).unwrap();
        self.0.run(FinishAdoption { node: NODE, held }).unwrap();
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

#[test]
fn a_restored_halt_ends_if_its_allocation_has_recovered_since() {
    let mut group = Group::new(3, 1);
    group.ask(0..3, 0);
    group.fails_its_check(0);
    let saved = group.0.view.clone();
    let mut allocs = [0, 1, 2].map(|index| group.record(index));
    allocs[0].observed.restart = None;
    group.restore(saved, group.job(), allocs.into());
    assert_eq!(group.turns(), [1]);
}

#[test]
fn a_restart_that_has_failed_since_the_snapshot_halts_the_others() {
    let mut group = Group::new(3, 1);
    group.ask(0..3, 0);
    let saved = group.0.view.clone();
    group.fails_its_check(0);
    group.restore(saved, group.job(), [0, 1, 2].map(|index| group.record(index)).into());
    assert!(group.turns().is_empty());
    group.is_healthy(0);
    assert_eq!(group.turns(), [1]);
}

#[test]
fn a_restored_turn_that_has_ended_since_passes_on() {
    let mut group = Group::new(3, 1);
    group.ask(0..3, 0);
    group.begins(0);
    let saved = group.0.view.clone();
    group.is_healthy(0);
    group.is_healthy(1);
    group.restore(saved, group.job(), [0, 1, 2].map(|index| group.record(index)).into());
    assert_eq!(group.turns(), [2]);
}

#[test]
fn allocations_that_were_held_in_a_lost_history_get_turns_even_if_the_job_lacks_their_group() {
    for name in ["app", "renamed"] {
        let mut group = Group::new(2, 1);
        let saved = group.0.view.clone();
        let mut later = Job { priority: 60, ..Job::clone(&group.job()) };
        later.task_groups[0].name = name.into();
        group.ask(0..2, 0);
        group.dies(0);
        let held = group.record(1);
        assert!(held.restart_turn.is_some_and(|turn| !turn.granted));
        let copy = |index: u32| AllocRecord {
            id: AllocId::from_u128(index.into()),
            index,
            group: name.into(),
            ..held.clone()
        };
        group.restore(saved, Arc::new(later), vec![copy(8), copy(9)]);
        assert_eq!(group.turns(), [8], "{name}");
    }
}

#[test]
fn a_node_that_takes_no_orders_keeps_no_turn() {
    const OTHER: NodeId = NodeId::from_u128(2);
    let mut group = Group::new(2, 1);
    group.0.run(registration(OTHER)).unwrap();
    group.place_on(OTHER, 9);
    group.is_healthy(9);
    group.ask(9..10, 0);
    group.ask(0..2, 0);
    assert_eq!(group.turns(), [9]);
    let membership = Membership::Saw(Position::default());
    group.0.run(JoinNode { registration: registration(OTHER), membership, accepted: false }).unwrap().unwrap_err();
    assert!(group.turns().contains(&0));
}

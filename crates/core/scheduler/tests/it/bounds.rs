//! Jobs with extreme numbers and rules, stored as no admission would let them be.

use std::cell::Cell;

use tarpan_model::{
    eval::EvalStatus,
    id::EvalId,
    job::{Affinity, Constraint, Job, Operator, TaskGroup},
};
use tarpan_scheduler::{DryRun, Effort, Limit, PassAborted, Scheduler};
use tarpan_state::{
    Plan, ScratchState,
    command::{RegisterJob, StopAlloc, StopJob},
};

use crate::{cluster::Cluster, sketch};

const ROOMY: &str = "cpu=900000000 mem=900000000 disk=900000000";

impl Cluster {
    fn with_nodes(count: u32, words: &str) -> Self {
        let mut cluster = Self::new();
        (0..count).for_each(|number| _ = cluster.node(&format!("n{number}"), words));
        cluster
    }

    fn store(&mut self, job: Job) -> EvalId {
        self.run(RegisterJob::new(job)).eval.unwrap()
    }

    /// By a scheduler that has cached nothing.
    fn plan_within(&self, eval: EvalId, effort: Effort<'_>) -> Result<Plan, PassAborted> {
        let ScratchState { view, now, rng, .. } = &self.state;
        Scheduler::default().plan_within(view, self.eval(eval), *now, &mut rng.clone(), effort)
    }

    fn dry_run(&self) -> Result<DryRun, PassAborted> {
        let ScratchState { view, now, rng, .. } = &self.state;
        Scheduler::default().dry_run(view, &sketch::key("web"), *now, &mut rng.clone(), &|| false)
    }

    /// Returns how many plans it took.
    fn finish(&mut self, eval: EvalId) -> usize {
        let plan_once = |_: &usize| {
            let plan = self.plan(eval);
            self.run(plan);
            self.eval(eval).status != EvalStatus::Pending
        };
        (1..100).find(plan_once).expect("each plan gets on")
    }

    #[track_caller]
    fn fails(&mut self, eval: EvalId, reason: &str) {
        self.finish(eval);
        let eval = self.eval(eval);
        assert!(eval.status == EvalStatus::Failed && eval.description.contains(reason), "{eval:?}");
        assert!(self.state.view.evals().all(|eval| eval.status.is_terminal()));
    }
}

fn constraint(left: &str, operator: Operator, right: &str) -> Constraint {
    Constraint { left: left.into(), operator, right: right.into() }
}

fn constrained(constraints: impl IntoIterator<Item = Constraint>) -> Job {
    Job { constraints: constraints.into_iter().collect(), ..sketch::job("web", "") }
}

fn with_groups(count: u32, job: Job) -> Job {
    let group = |number| TaskGroup { name: format!("g{number}").into(), ..job.task_groups[0].clone() };
    Job { task_groups: (0..count).map(group).collect(), ..job.clone() }
}

/// Each node is a class of its own, and is tried against all of these.
fn with_affinities(count: u32, job: Job) -> Job {
    let (left, operator) = ("${node.unique.name}", Operator::Equal);
    let affinity = |number| Affinity { left: left.into(), operator, right: format!("n{number}"), weight: 1 };
    Job { affinities: (0..count).map(affinity).collect(), ..job }
}

#[test]
fn two_billion_canaries_fail_the_evaluation_and_leave_the_job_running() {
    let mut cluster = Cluster::with_nodes(1, ROOMY);
    cluster.schedule("web", "count=3 canary=2000000000");
    let running = cluster.live("web");
    let eval = cluster.register("web", "count=3 canary=2000000000 image=2");
    assert_eq!(cluster.dry_run().unwrap_err(), PassAborted::Limit(Limit::Canaries(2_000_000_000)));
    cluster.fails(eval, "2000000000 canaries, and the limit is 1000 more");
    assert_eq!((running.len(), &cluster.live("web")), (3, &running));

    let eval = cluster.run(StopAlloc { id: running[0].id, ..StopAlloc::default() });
    cluster.fails(eval, "canaries");
    assert_eq!(cluster.live("web"), running[1..]);

    cluster.schedule("web", "count=3 canary=1 image=2");
    assert_eq!(cluster.live("web").iter().filter(|alloc| alloc.canary).count(), 1);
    cluster.schedule("web", "count=3 canary=2000000000 image=3");
    let eval = cluster.run(StopJob { key: sketch::key("web"), ..StopJob::default() }).eval.unwrap();
    cluster.finish(eval);
    assert!(cluster.live("web").is_empty());
}

#[test]
fn a_count_costs_nothing_by_itself() {
    let mut cluster = Cluster::with_nodes(1, "mem=300");
    let eval = cluster.store(with_groups(50, sketch::job("web", "count=4294967295 max_parallel=4294967295")));
    assert_eq!(cluster.dry_run().unwrap().groups["g0"].place, u32::MAX);
    let plan = cluster.plan_within(eval, Effort::Turn).unwrap();
    cluster.run(plan);
    let eval = cluster.eval(eval);
    assert_eq!((cluster.live("web").len(), eval.queued["g0"], eval.queued["g1"]), (3, u32::MAX - 3, u32::MAX));
    assert_eq!(eval.failed["g0"].coalesced_failures, u32::MAX - 4);
}

#[test]
fn a_plan_holds_a_bounded_part_of_any_job() {
    let mut cluster = Cluster::with_nodes(1, ROOMY);
    let eval = cluster.register("web", "count=2000000000 all_at_once");
    assert_eq!(cluster.plan(eval).placements.len(), 10_000);

    let eval = cluster.register("web", &format!("count=2000000000 shared_port={}:80", "a".repeat(1 << 20)));
    assert_eq!(cluster.plan(eval).placements.len(), 2);
    let shown = cluster.dry_run().unwrap();
    assert_eq!((shown.is_partial, shown.groups["app"].place), (true, 2_000_000_000));
}

#[test]
fn many_ports_are_found_within_a_turn() {
    let mut cluster = Cluster::with_nodes(1, "");
    let ports: String = (0..12_001).map(|number| format!(" port=p{number}")).collect();
    let eval = cluster.register("web", &ports);
    assert_eq!(cluster.plan_within(eval, Effort::Turn).unwrap().placements[0].reservation.ports.len(), 12_001);
}

#[test]
fn long_lists_and_ranges_are_read_once() {
    let mut cluster = Cluster::with_nodes(50, "rack=b199999");
    let list = |letter| (0..200_000).map(|number| format!("{letter}{number}")).collect::<Vec<_>>().join(",");
    let version = format!("1{}", ".0".repeat(100_000));
    let eval = cluster.store(constrained([
        constraint("${node.unique.id}", Operator::IsSet, ""),
        constraint(&list('a'), Operator::SetContainsAny, &format!("{},a199999", list('b'))),
        constraint("${meta.rack}", Operator::SetContainsAny, &list('b')),
        constraint(&version, Operator::Version, &vec!["=1"; 100_000].join(",")),
    ]));
    assert_eq!(cluster.plan_within(eval, Effort::Turn), Err(PassAborted::TurnOver));
    assert_eq!(cluster.plan(eval).placements.len(), 1);
}

#[test]
fn patterns_past_the_budget_fail_the_evaluation() {
    let mut cluster = Cluster::with_nodes(1, "");
    let pattern = |number| constraint("${node.unique.name}", Operator::Regexp, &format!(r"\w{{20}}{number}"));
    let eval = cluster.store(constrained((0..1000).map(pattern)));
    cluster.fails(eval, "regular expressions are larger than 2 MiB");
}

#[test]
fn a_slow_job_is_placed_in_several_plans_that_do_not_depend_on_the_caches() {
    let mut cluster = Cluster::with_nodes(100, "");
    let eval = cluster.store(with_groups(40, with_affinities(100, sketch::job("web", ""))));
    let first = cluster.plan_within(eval, Effort::Turn).unwrap();
    assert!((1..40).contains(&first.placements.len()));
    let rng = cluster.state.rng.clone();
    cluster.plan(eval);
    cluster.state.rng = rng;
    assert_eq!(cluster.plan(eval), first);
    assert!(cluster.finish(eval) > 1);
    assert_eq!(cluster.live("web").len(), 40);
}

#[test]
fn a_pass_that_places_nothing_ends_with_the_turn_or_when_it_is_cancelled() {
    let mut cluster = Cluster::with_nodes(100, "mem=1");
    let eval = cluster.store(with_groups(1000, with_affinities(1000, sketch::job("web", ""))));
    assert_eq!(cluster.plan_within(eval, Effort::Turn), Err(PassAborted::TurnOver));
    let asked = Cell::new(0);
    let is_cancelled = || asked.replace(asked.get() + 1) >= 3;
    assert_eq!(cluster.plan_within(eval, Effort::Full(&is_cancelled)), Err(PassAborted::Cancelled));
}

#[test]
fn a_pass_that_would_take_too_many_steps_fails_the_evaluation() {
    let mut cluster = Cluster::with_nodes(300, "");
    let mut job = with_affinities(1, sketch::job("web", ""));
    job.datacenters.push("*".repeat(1 << 20));
    let eval = cluster.store(job);
    cluster.fails(eval, "more than 50000000 steps");
}

#[test]
fn a_system_job_with_more_allocations_than_can_be_listed_fails() {
    let mut cluster = Cluster::with_nodes(1001, "");
    let eval = cluster.store(with_groups(1000, sketch::job("web", "type=system")));
    cluster.fails(eval, "more than 1000000 canaries or system allocations");
}

#[test]
fn the_reasons_that_are_stored_are_few_and_short() {
    let mut cluster = Cluster::with_nodes(100, "");
    let padded = |number| format!("n{number},{}", "x".repeat(5000));
    let rules = (0..50).map(|number| constraint("${node.unique.name}", Operator::NotEqual, &format!("n{number}")));
    let allowed: Vec<_> = (0..60).map(padded).collect();
    let long = constraint("${node.unique.name}", Operator::SetContainsAny, &allowed.join(","));
    let mut job = sketch::job("web", "count=11 constraint=name,distinct_property");
    job.constraints = rules.chain([long]).collect();
    let eval = cluster.store(job);
    cluster.finish(eval);

    let metrics = cluster.live("web")[0].metrics.clone().unwrap();
    assert_eq!((metrics.nodes_filtered, metrics.constraint_filtered.len()), (90, 8));
    let failure = &cluster.eval(eval).failed["app"];
    assert_eq!((failure.nodes_filtered, failure.constraint_filtered.len()), (100, 32 + 10));
    assert!(failure.constraint_filtered.iter().any(|(reason, count)| *count == 40 && reason.len() < 200));
}

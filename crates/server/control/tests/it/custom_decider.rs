//! A decider, and a command, that are defined outside the crate: on a real leader and in the simulation.

use std::{sync::Arc, time::Duration};

use tarpan_control::{
    Control, ControlSettings, ExtraWorkers,
    decide::{Action, Decider, DeciderFactory, DeciderSpec, Decision},
};
use tarpan_kit::{BoxError, CancellationToken};
use tarpan_model::{
    eval::Trigger,
    id::{JobKey, Namespace},
    job::Job,
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    Command, Refusal, Snapshot, Table, Topic, Txn,
    command::{EvalRequest, PutEnvironment, RegisterJob, StopJob, Transitions},
};
use tarpan_store::Store;
use tokio::{task::JoinHandle, time::timeout};

use crate::script::Scenario;

/// Stops the jobs of one environment once their current version has reached an age.
struct AgeLimit {
    environment: Namespace,
    age: Nanos,
}

#[derive(Debug, Clone, PartialEq)]
struct Expire(JobKey);

impl Command for Expire {
    type Output = ();
    const CAUSE: &str = StopJob::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        StopJob { key: self.0, ..StopJob::default() }.apply(txn).map(drop)
    }
}

impl Decider for AgeLimit {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Within(Table::Jobs, self.environment.clone()));
        for (job, _) in view.jobs(&self.environment, "").filter(|(job, _)| !job.stop) {
            match job.submit_time + self.age {
                end if end <= now => decision.actions.push(Action::submit(Expire(job.key()))),
                end => decision.wake_by(end),
            }
        }
        decision
    }
}

/// Stops an environment's jobs, and tries the same to those of `victim`.
struct Trespasser {
    own: AgeLimit,
    victim: AgeLimit,
}

impl Decider for Trespasser {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let (mut decision, own) = (self.victim.decide(view, now), self.own.decide(view, now));
        decision.actions.extend(own.actions);
        decision.watch.extend(own.watch);
        decision
    }
}

/// Asks for an evaluation of `web` in `default` and then in `team`, until `team` has one.
struct Evaluator;

fn has_asked(view: &Snapshot, namespace: &str) -> bool {
    view.job_entry(&JobKey::new(namespace, "web")).unwrap().evals().any(|eval| eval.trigger == Trigger::NodeDrain)
}

impl Decider for Evaluator {
    fn decide(&mut self, view: &Snapshot, _: Timestamp) -> Decision {
        let ask = |namespace| {
            let (job, mut transitions) = (JobKey::new(namespace, "web"), Transitions::default());
            transitions.evaluate(EvalRequest { job, trigger: Trigger::NodeDrain, node_id: None, deployment_id: None });
            Action::Transitions(transitions)
        };
        let actions = if has_asked(view, "team") { vec![] } else { vec![ask("default"), ask("team")] };
        Decision { actions, ..Decision::default() }
    }
}

fn at_once(environment: impl Into<Namespace>) -> AgeLimit {
    AgeLimit { environment: environment.into(), age: Nanos::ZERO }
}

/// A leader with a job `web` in each of the environments `default` and `team`.
async fn lead_with(decider: DeciderSpec) -> (Store, JoinHandle<Result<(), BoxError>>) {
    let (store, writer) = Store::in_memory();
    tokio::spawn(writer.run(CancellationToken::new()));
    let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
    store.submit(PutEnvironment::named("team")).await.unwrap();
    for namespace in ["default", "team"] {
        let job = Job { namespace: namespace.into(), id: "web".into(), node_pool: "default".into(), ..Job::default() };
        store.submit(RegisterJob::new(job)).await.unwrap();
    }
    let extra = ExtraWorkers { deciders: vec![decider], ..ExtraWorkers::default() };
    (store, tokio::spawn(async move { control.run_with(extra, CancellationToken::new()).await }))
}

fn is_stopped(store: &Store, namespace: &str) -> bool {
    store.snapshot().job(&JobKey::new(namespace, "web")).unwrap().stop
}

async fn until_stopped(store: &Store, namespace: &str) {
    let watch = store.watch([Topic::Table(Table::Jobs)]);
    while !is_stopped(store, namespace) {
        timeout(Duration::from_secs(30), watch.changed()).await.expect("the job is stopped");
    }
}

#[tokio::test]
async fn the_leader_runs_one_for_each_environment_and_wakes_it_on_time() {
    let new = |environment| AgeLimit { environment, age: Nanos::millis(200) };
    let (store, _leader) = lead_with(DeciderSpec::for_each_environment("age limit", new)).await;
    until_stopped(&store, "default").await;
    until_stopped(&store, "team").await;
}

#[tokio::test]
async fn one_of_the_cluster_may_change_any_environment() {
    let (store, _leader) = lead_with(DeciderSpec::for_cluster("age limit", || at_once("team"))).await;
    until_stopped(&store, "team").await;
    assert!(!is_stopped(&store, "default"));
}

#[tokio::test]
async fn one_of_an_environment_cannot_change_another() {
    // That of `default` looks only at an environment that does not exist.
    let new = |environment: Namespace| match environment == "team" {
        true => Trespasser { own: at_once("team"), victim: at_once("default") },
        false => Trespasser { own: at_once("none"), victim: at_once("none") },
    };
    let (store, _leader) = lead_with(DeciderSpec::for_each_environment("trespasser", new)).await;
    until_stopped(&store, "team").await;
    assert!(!is_stopped(&store, "default"), "its command was submitted first");
}

#[tokio::test]
async fn one_of_an_environment_cannot_have_another_evaluated() {
    let factory = DeciderFactory::EachEnvironment(Arc::new(|environment| match environment == "team" {
        true => Box::new(Evaluator),
        false => Box::new(at_once("none")),
    }));
    let (store, _leader) = lead_with(DeciderSpec { name: "evaluator", factory }).await;
    let watch = store.watch([Topic::Table(Table::Evals)]);
    while !has_asked(&store.snapshot(), "team") {
        timeout(Duration::from_secs(30), watch.changed()).await.expect("the job is evaluated");
    }
    assert!(!has_asked(&store.snapshot(), "default"), "it was asked for first");
}

#[tokio::test]
async fn a_name_that_is_taken_is_an_error() {
    for spec in [
        DeciderSpec::for_cluster("clock", || at_once("team")),
        DeciderSpec::for_cluster("environments", || at_once("team")),
        DeciderSpec::for_each_environment("teardown", at_once),
    ] {
        let error = lead_with(spec).await.1.await.unwrap().unwrap_err();
        assert!(error.to_string().contains("two workers are named"), "{error}");
    }
}

#[test]
fn the_simulation_runs_it_on_the_virtual_clock() {
    let mut scenario = Scenario::new(0);
    let new = |environment| AgeLimit { environment, age: Nanos::hours(2) };
    scenario.world.add_decider(DeciderSpec::for_each_environment("age limit", new));
    let live = |scenario: &Scenario| scenario.world.view.allocs().filter(|alloc| alloc.is_live()).count();
    scenario.play("nodes a; run web count=2; wait 1h; restart; wait 59m");
    assert_eq!(live(&scenario), 2);
    scenario.play("wait 1m");
    assert_eq!(live(&scenario), 0);
}

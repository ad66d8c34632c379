//! The one planner, which the environments take turns at.
//!
//! Invariant: an environment waits for at most one turn at a time, and a turn ends after [`TURN`], so a
//! flood in one environment delays another by about one plan. A panic fails only the evaluation that caused it.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use tarpan_crash::{Step, Work, in_steps};
use tarpan_kit::{BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_model::id::EvalId;
use tarpan_scheduler::Scheduler;
use tarpan_state::{
    Refusal, Table, Topic,
    command::{EvalRequest, FailEval, SkipQuarantined, Transitions},
};
use tarpan_store::{Staged, Store, SubmitError};
use tokio::{sync::Mutex, time::Instant};

use crate::{decide::Turn, metrics::Metrics, timekeeper::Timekeeper};

const TURN: Duration = Duration::from_micros(500);
/// How often a plan is made again, within one turn, because the state changed under it.
const ATTEMPTS: usize = 4;

/// Clones share the scheduler. Its lock is fair, so waiting for it is the queue of environments.
#[derive(Clone)]
pub(crate) struct Planner {
    store: Store,
    time: Arc<Timekeeper>,
    desk: Arc<Mutex<Desk>>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Desk {
    scheduler: Scheduler,
    rng: fastrand::Rng,
}

impl Planner {
    pub(crate) fn new(store: Store, time: Arc<Timekeeper>, metrics: Arc<Metrics>) -> Self {
        Self { store, time, desk: Arc::default(), metrics }
    }

    /// Keeps the scheduler's index of nodes up to date as they change, so that no job has to wait for that.
    pub(crate) async fn follow_nodes(self, cancel: CancellationToken) -> WorkerResult {
        let watch = self.store.watch([Topic::Table(Table::Nodes)]);
        loop {
            let mut desk = self.desk.lock().await;
            let view = self.store.head().await;
            // Taken out meanwhile, so that a panic leaves an empty index rather than half of one.
            let mut scheduler = std::mem::take(&mut desk.scheduler);
            scheduler.catch_up(&view);
            desk.scheduler = scheduler;
            drop((desk, view));
            if cancel.run_until_cancelled(watch.changed()).await.is_none() {
                return Ok(Exit::Stopped);
            }
        }
    }

    /// Plans each evaluation that is still open, and waits until the plans are durable. No turn waits for a sync:
    /// each plan is made from the head, which has the earlier ones in it.
    pub(crate) async fn evaluate(&self, evals: Vec<Turn>) -> Result<(), BoxError> {
        let (mut evals, mut staged) = (VecDeque::from(evals), Vec::new());
        while !evals.is_empty() {
            let mut desk = self.desk.lock().await;
            let began = Instant::now();
            while began.elapsed() < TURN
                && let Some(turn) = evals.pop_front()
            {
                staged.extend(self.plan(&mut desk, turn).await?);
            }
            drop(desk);
            tokio::task::yield_now().await;
        }
        for plan in staged {
            plan.durable().await?;
        }
        Ok(())
    }

    async fn plan(&self, desk: &mut Desk, turn: Turn) -> Result<Option<Staged<()>>, SubmitError> {
        let (id, mut failure) = (turn.eval, None);
        for _ in 0..ATTEMPTS {
            let reading = self.time.read().await?;
            let view = self.store.head().await;
            let Some(eval) = turn.evaluation(&view) else { return Ok(None) };
            if view.quarantine_of(&eval.job_key).is_some() {
                return self.store.stage(SkipQuarantined(eval.job_key.clone())).await.map(Some);
            }
            let work = Work::Planning { eval: id, index: view.index() };
            let now = view.clock().anchor.time(&reading);
            let Desk { scheduler, rng } = &mut *desk;
            let began = Instant::now();
            let Ok(plan) = catch_unwind(AssertUnwindSafe(|| {
                let _step = Step::of(work);
                scheduler.plan(&view, eval, now, rng)
            })) else {
                *scheduler = Scheduler::default();
                failure = Some("the scheduler panicked; the server's log has the details".to_owned());
                break;
            };
            self.metrics.plan_seconds.observe(began.elapsed().as_secs_f64());
            if plan.changes_nothing() {
                return Ok(None);
            }
            let placements = plan.placements.len() as u64;
            let Ok(staged) = AssertUnwindSafe(in_steps(work, || self.store.stage(plan))).catch_unwind().await else {
                failure = Some("writing the plan panicked; the server's log has the details".to_owned());
                break;
            };
            let staged = staged?;
            match staged.refusal() {
                None => {
                    self.metrics.placements.inc_by(placements);
                    return Ok(Some(staged.map(drop)));
                }
                Some(Refusal::Stale(reason)) => {
                    self.metrics.stale_plans.inc();
                    tracing::debug!(eval = %id, reason, "planning again");
                }
                Some(refusal) => {
                    failure = Some(format!("the plan was refused: {refusal}"));
                    break;
                }
            }
        }
        let Some(reason) = failure else { return self.requeue(id).await };
        self.metrics.failed_evals.inc();
        tracing::error!(eval = %id, reason, "an evaluation failed");
        self.store.stage(FailEval { id, reason }).await.map(Some)
    }

    /// An evaluation that lost every race may be a blocked one, which would not come round again by itself.
    async fn requeue(&self, id: EvalId) -> Result<Option<Staged<()>>, SubmitError> {
        let mut update = Transitions::default();
        if let Some(eval) = self.store.head().await.eval(id) {
            let (job, trigger) = (eval.job_key.clone(), eval.trigger);
            update.evaluate(EvalRequest { job, trigger, node_id: None, deployment_id: None });
        }
        self.store.stage(update).await.map(Some)
    }
}

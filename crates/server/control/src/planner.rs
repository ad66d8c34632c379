//! The one planner, which the environments take turns at.
//!
//! Invariant: a turn at it is bounded in steps, and environments get equal time, so a flood or a slow job in one delays
//! another by about one plan. A pass that needs more than a turn runs in the background, on a thread of its own, and
//! ends with its job's version or its worker. A panic fails only the evaluation that caused it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Instant,
};

use futures_util::FutureExt;
use tarpan_crash::{Work, WorkSpan, instrument};
use tarpan_files::run_blocking;
use tarpan_kit::{BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_model::{eval::Evaluation, id::EvalId, time::Timestamp};
use tarpan_scheduler::{Effort, PassAborted, Scheduler};
use tarpan_state::{
    Plan, Refusal, Snapshot, Table, Topic,
    command::{EvalRequest, FailEval, SkipQuarantined, Transitions},
};
use tarpan_store::{Staged, Store, SubmitError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    decide::QueuedEval,
    fair_lock::{FairGuard, FairLock, Overrun},
    leader_clock::LeaderClock,
    metrics::Metrics,
};

/// How often a plan is made again, because it was too long for a turn or the state changed under it.
const ATTEMPTS: usize = 4;

/// Clones share the scheduler.
#[derive(Clone)]
pub(crate) struct Planner {
    store: Store,
    time: Arc<LeaderClock>,
    state: Arc<FairLock<PlannerState>>,
    /// One pass at a time runs in the background, so all slow jobs together take one core.
    background: Arc<Semaphore>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct PlannerState {
    scheduler: Scheduler,
    rng: fastrand::Rng,
}

impl Planner {
    pub(crate) fn new(store: Store, time: Arc<LeaderClock>, metrics: Arc<Metrics>) -> Self {
        Self { store, time, state: Arc::default(), background: Arc::new(Semaphore::new(1)), metrics }
    }

    /// Keeps the scheduler's index of nodes up to date as they change, so that no job has to wait for that.
    pub(crate) async fn follow_nodes(self, cancel: CancellationToken) -> WorkerResult {
        let watch = self.store.watch([Topic::Table(Table::Nodes)]);
        loop {
            let overrun = Overrun::default();
            let mut state = self.state.hold(&overrun).await;
            let view = self.store.head().await;
            // Taken out meanwhile, so that a panic leaves an empty index rather than half of one.
            let mut scheduler = std::mem::take(&mut state.value.scheduler);
            scheduler.catch_up(&view);
            state.value.scheduler = scheduler;
            drop((state, view));
            if cancel.run_until_cancelled(watch.changed()).await.is_none() {
                return Ok(Exit::Stopped);
            }
        }
    }

    /// Plans each evaluation that is still open, and waits until the plans are durable. No turn waits for a sync:
    /// each plan is made from the head, which has the earlier ones in it.
    pub(crate) async fn evaluate(&self, evals: &[QueuedEval], overrun: &Overrun) -> Result<(), BoxError> {
        let (mut hold, mut staged) = (None, Vec::new());
        for &queued in evals {
            staged.extend(self.plan(&mut hold, overrun, queued).await?);
            if hold.take_if(|hold| hold.is_over()).is_some() {
                tokio::task::yield_now().await;
            }
        }
        drop(hold);
        for plan in staged {
            plan.durable().await?;
        }
        Ok(())
    }

    /// Takes a turn unless `hold` has one, and releases it while a pass runs in the background.
    async fn plan<'a>(
        &'a self,
        hold: &mut Option<FairGuard<'a, PlannerState>>,
        overrun: &'a Overrun,
        queued: QueuedEval,
    ) -> Result<Option<Staged<()>>, SubmitError> {
        let (id, mut failure, mut is_long) = (queued.eval, None, false);
        for _ in 0..ATTEMPTS {
            let mut permit = None;
            if is_long {
                *hold = None;
                permit = Some(self.background.clone().acquire_owned().await.map_err(|_| SubmitError::Stopped)?);
            } else if hold.is_none() {
                *hold = Some(self.state.hold(overrun).await);
            }
            let reading = self.time.read().await?;
            let view = self.store.head().await;
            let Some(eval) = queued.evaluation(&view).cloned() else { return Ok(None) };
            if view.quarantine_of(&eval.job_key).is_some_and(|quarantine| quarantine.is_total) {
                return self.store.stage(SkipQuarantined(eval.job_key.clone())).await.map(Some);
            }
            let work = Work::Planning { eval: id, index: view.index() };
            let now = view.clock().anchor.time(&reading);
            let made = match hold {
                Some(state) => self.make_plan(&mut state.value, &view, &eval, now, Effort::Turn),
                None => self.make_plan_in_background(view, eval, now, permit).await,
            };
            let plan = match made {
                Some(Ok(plan)) => plan,
                Some(Err(aborted)) => {
                    is_long = aborted == PassAborted::TurnOver;
                    continue;
                }
                None => {
                    failure = Some("the scheduler panicked; the server's log has the details".to_owned());
                    break;
                }
            };
            if plan.changes_nothing() {
                return Ok(None);
            }
            // Writing it is part of the environment's time too.
            if hold.is_none() {
                *hold = Some(self.state.hold(overrun).await);
            }
            let placements = plan.placements.len() as u64;
            let Ok(staged) = AssertUnwindSafe(instrument(work, || self.store.stage(plan))).catch_unwind().await else {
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
                    hold.take_if(|hold| hold.is_over());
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

    /// `None` if the scheduler panics.
    fn make_plan(
        &self,
        PlannerState { scheduler, rng }: &mut PlannerState,
        view: &Snapshot,
        eval: &Evaluation,
        now: Timestamp,
        effort: Effort<'_>,
    ) -> Option<Result<Plan, PassAborted>> {
        let began = Instant::now();
        let Ok(made) = catch_unwind(AssertUnwindSafe(|| {
            let _step = WorkSpan::enter(Work::Planning { eval: eval.id, index: view.index() });
            scheduler.plan_within(view, eval, now, rng, effort)
        })) else {
            *scheduler = Scheduler::default();
            return None;
        };
        self.metrics.plan_seconds.observe(began.elapsed().as_secs_f64());
        Some(made)
    }

    /// The thread ends soon after this future is dropped, or the job is changed, stopped or purged.
    async fn make_plan_in_background(
        &self,
        view: Arc<Snapshot>,
        eval: Arc<Evaluation>,
        now: Timestamp,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Option<Result<Plan, PassAborted>> {
        let (planner, dropped) = (self.clone(), CancellationToken::new());
        let _guard = dropped.clone().drop_guard();
        let pass = move || {
            let _permit = permit;
            let revision = |view: &Snapshot| view.job(&eval.job_key).map(|job| job.job_modify_index);
            let is_cancelled = || {
                let latest = planner.store.snapshot();
                dropped.is_cancelled() || (latest.index() > view.index() && revision(&latest) != revision(&view))
            };
            planner.make_plan(&mut PlannerState::default(), &view, &eval, now, Effort::Full(&is_cancelled))
        };
        run_blocking(pass).await.ok()?
    }

    /// An evaluation that lost every race may be a blocked one, which nothing else would retry.
    async fn requeue(&self, id: EvalId) -> Result<Option<Staged<()>>, SubmitError> {
        let mut update = Transitions::default();
        if let Some(eval) = self.store.head().await.eval(id) {
            let (job, trigger) = (eval.job_key.clone(), eval.trigger);
            update.evaluate(EvalRequest { job, trigger, node_id: None, deployment_id: None });
        }
        self.store.stage(update).await.map(Some)
    }
}

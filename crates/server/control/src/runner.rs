//! The loop that runs every decider: read, decide, act, wait.
//!
//! Invariant: a decider that has been slow decides off the runtime's threads, and then pauses for as long as it took.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tarpan_files::run_blocking;
use tarpan_kit::{Batch, Batcher, BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_state::command::Transitions;
use tarpan_store::{Store, SubmitError};

use crate::{
    ScopedStore,
    decide::{Action, AnyCommand, Decider},
    fair_lock::Overrun,
    leader_clock::LeaderClock,
    planner::Planner,
};

/// How long an action that changed nothing waits before it is tried again, unless the state changes first.
const RETRY: Duration = Duration::from_secs(1);
/// Timers stand still while the machine is suspended and deadlines do not, so a long wait looks at the clock again.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// A decision that takes longer than this is slow, and its decider counts as slow for [`SLOW_FOR`].
const SLOW: Duration = Duration::from_millis(10);
const SLOW_FOR: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The transitions and evaluations of all deployments and drains that wait for the same commit.
#[derive(Default)]
pub(crate) struct MergedTransitions(pub(crate) Transitions);

impl Batch for MergedTransitions {
    type Item = Transitions;

    fn merge(&mut self, item: Transitions) {
        self.0.merge(item);
    }
}

/// Runs deciders and performs their actions. It lasts for one term of leadership.
#[derive(Clone)]
pub(crate) struct DeciderRunner {
    pub(crate) store: Store,
    /// For a worker of an environment, the handle that its commands go through.
    pub(crate) scope: Option<Arc<ScopedStore>>,
    pub(crate) time: Arc<LeaderClock>,
    pub(crate) planner: Planner,
    pub(crate) transitions: Batcher<MergedTransitions, Result<(), SubmitError>>,
}

impl DeciderRunner {
    /// Runs a decider until it is cancelled. A write that cannot be stored ends it, and its supervisor starts a new
    /// one.
    pub(crate) async fn run(self, decider: Box<dyn Decider>, cancel: CancellationToken) -> WorkerResult {
        // Cancel-safe: a command is applied whole or not at all, and the next decider starts from the state.
        match cancel.run_until_cancelled(self.follow(decider)).await {
            Some(Err(error)) => Err(error),
            None => Ok(Exit::Stopped),
        }
    }

    async fn follow(&self, mut decider: Box<dyn Decider>) -> Result<std::convert::Infallible, BoxError> {
        let mut watch = self.store.watch([]);
        let wake_signal = decider.wake_signal();
        // The actions that were just performed, and the index that they were decided at.
        let mut performed = None;
        let (overrun, mut slow_at, mut took) = (Overrun::default(), None, Duration::ZERO);
        loop {
            if took > SLOW {
                slow_at = Some(Instant::now());
                tokio::time::sleep(took.min(LONGEST_PAUSE)).await;
            }
            let reading = self.time.read().await?;
            let view = self.store.snapshot();
            let (index, now) = (view.index(), view.clock().anchor.time(&reading));
            let decide = move || {
                let began = Instant::now();
                (decider.decide(&view, now), began.elapsed(), decider)
            };
            let is_slow = slow_at.is_some_and(|time| time.elapsed() < SLOW_FOR);
            let decision;
            (decision, took, decider) = if is_slow { run_blocking(decide).await? } else { decide() };
            let may_have_missed = watch.set(decision.watch) && self.store.snapshot().index() != index;
            let mut sleep = decision.wake_at.map(|time| (time - now).to_std().min(LONGEST_SLEEP));

            let decided = (index, decision.actions);
            let had_no_effect = performed.take().is_some_and(|performed| performed == decided);
            if had_no_effect {
                sleep = Some(RETRY);
            } else if !decided.1.is_empty() {
                // Boxed, so that an idle worker's future stays small.
                Box::pin(try_join_all(decided.1.iter().map(|action| self.perform(action, &overrun)))).await?;
                performed = Some(decided);
                continue;
            }
            if may_have_missed {
                continue;
            }
            // Cancel-safe: a wake-up that loses stays stored, and the state is read again either way.
            tokio::select! {
                () = watch.changed() => {}
                () = async { match &wake_signal { Some(it) => it.notified().await, None => pending().await } } => {}
                () = async { match sleep { Some(it) => tokio::time::sleep(it).await, None => pending().await } } => {}
            }
        }
    }

    async fn perform(&self, action: &Action, overrun: &Overrun) -> Result<(), BoxError> {
        if self.scope.as_ref().is_some_and(|scope| action.reaches_outside(scope.environment(), &self.store.snapshot()))
        {
            tracing::debug!("a decision reached outside its environment");
            return Ok(());
        }
        match action {
            Action::Evaluate(evals) => self.planner.evaluate(evals, overrun).await,
            Action::Transitions(update) => Ok(self.transitions.submit(update.clone()).await??),
            Action::Submit(command) => self.submit(command).await,
        }
    }

    async fn submit(&self, command: &AnyCommand) -> Result<(), BoxError> {
        match command.submit(&self.store, self.scope.as_deref()).await {
            Ok(()) => Ok(()),
            // Another command has changed the state first, which the next decision will see.
            Err(SubmitError::Refused(refusal)) => {
                tracing::debug!(%refusal, "a decision was overtaken");
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }
}

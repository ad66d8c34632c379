//! The workers that turn a hook's watches and schedules into tasks. They end when its module is disabled.

use std::sync::{Arc, atomic::Ordering};

use tarpan_kit::{Exit, supervisor::ShuttingDown};
use tarpan_model::time::{Nanos, Timestamp};

use super::{
    Engine,
    error::TaskError,
    task::{AddonTask, HookRun, Turn},
};
use crate::{
    hook::{BindingContext, Hook},
    watch::ObjectWatch,
};

/// Timers run on the monotonic clock and schedules in wall time, so a long wait reads the clock again.
const MAX_SLEEP: Nanos = Nanos::minutes(1);

impl Engine {
    /// Appends a run to the queue of its binding.
    pub(super) fn enqueue(&self, run: HookRun) {
        let hook = run.hook.clone();
        let Some(binding) = run.contexts.as_slice().first().and_then(|context| hook.binding(context)) else { return };
        if !hook.lifetime.is_cancelled()
            && let Err(error) = self.service.append(&binding.queue, AddonTask::Hook(run))
        {
            self.log.write(&hook.component.owner, &hook.path, &format!("a task was lost: {error}"));
        }
    }

    async fn catch_up(&self, hook: &Arc<Hook>, watch: &Arc<ObjectWatch>) -> Result<(), TaskError> {
        let warn = |text: &str| self.log.write(&hook.component.owner, &hook.path, text);
        let _permit = self.compute_permits.acquire().await;
        let result =
            watch.catch_up(&self.scope, &self.control, warn, |events| self.enqueue(HookRun::new(hook, events))).await;
        result.map_err(|error| TaskError::hook(&hook.path, &watch.binding.common.name, error))
    }

    /// Brings a hook's snapshots up to date.
    pub(super) async fn refresh(&self, hook: &Arc<Hook>, turn: &Turn) -> Result<(), TaskError> {
        for watch in &hook.watches {
            // Cancel-safe: a catch-up changes nothing before its last step, which does not wait.
            turn.cancel.run_until_cancelled(self.catch_up(hook, watch)).await.ok_or(TaskError::Cancelled)??;
        }
        Ok(())
    }

    pub(super) fn follow_watch(
        self: &Arc<Self>,
        hook: &Arc<Hook>,
        watch: &Arc<ObjectWatch>,
    ) -> Result<(), ShuttingDown> {
        let watch = watch.clone();
        self.supervise_binding(hook, move |engine, hook| {
            let watch = watch.clone();
            async move {
                let changes = engine.scope.watch([watch.source.topic(engine.namespace())]);
                loop {
                    engine.catch_up(&hook, &watch).await?;
                    changes.changed().await;
                }
            }
        })
    }

    pub(super) fn start_schedules(self: &Arc<Self>, hook: &Arc<Hook>) -> Result<(), ShuttingDown> {
        (0..hook.schedules.len()).try_for_each(|position| {
            self.supervise_binding(hook, move |engine, hook| async move {
                let (timing, mut last) = (&hook.schedules[position].timing, None);
                while let Some(mut due) = timing.next(Timestamp::now()) {
                    while let now = Timestamp::now()
                        && now < due
                    {
                        // A clock that was set back brings an earlier time.
                        due = timing.next(now).map_or(due, |next| next.min(due));
                        tokio::time::sleep((due - now).min(MAX_SLEEP).to_std()).await;
                    }
                    if last.replace(due) == Some(due) {
                        continue;
                    }
                    if engine.state.lock().converge.first_pass_done
                        && engine.scope.snapshot().is_active(engine.namespace())
                    {
                        engine.enqueue(HookRun::new(&hook, BindingContext::Schedule(position).into()));
                    }
                }
                Ok(())
            })
        })
    }

    fn supervise_binding<F>(
        self: &Arc<Self>,
        hook: &Arc<Hook>,
        work: impl Fn(Arc<Self>, Arc<Hook>) -> F + Send + 'static,
    ) -> Result<(), ShuttingDown>
    where
        F: Future<Output = Result<(), TaskError>> + Send + 'static,
    {
        let (engine, hook) = (Arc::downgrade(self), hook.clone());
        let run = move |_| {
            // The hook's token is also cancelled when the engine stops.
            let work = engine
                .upgrade()
                .map(|engine| hook.lifetime.clone().run_until_cancelled_owned(work(engine, hook.clone())));
            async move {
                if let Some(work) = work {
                    work.await.transpose()?;
                }
                Ok(Exit::Finished)
            }
        };
        self.bindings.start(self.bindings_started.fetch_add(1, Ordering::Relaxed), run)
    }
}

//! Runs a hook for its contexts, and queues the tasks that its changes require.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
};

use tarpan_bundle::Owner;
use tarpan_files::run_blocking;
use tarpan_text::error_chain;

use super::{
    Engine,
    commit::{Changed, HookResults},
    error::{HookError, TaskError},
    service::MAIN,
    task::{HookRun, Outcome, Turn},
};
use crate::{
    Panicked,
    hook::{BindingContext, BindingContexts, Hook, config::Phase, process::Invocation},
};

/// How often in a row a hook may be triggered by the add-ons' own writes and make further changes.
const MAX_SELF_TRIGGERED_RUNS: u32 = 50;

impl Engine {
    pub(super) async fn run_phase_hook(
        &self,
        hook: &Arc<Hook>,
        phase: Phase,
        turn: &Turn,
    ) -> Result<Changed, TaskError> {
        turn.cancel.run_until_cancelled(hook.wait_for_rate_limit()).await;
        self.run_hook(hook, &BindingContext::Phase(phase).into(), turn).await
    }

    pub(super) async fn run_hook_task(&self, run: &HookRun, turn: &Turn) -> Result<Outcome, TaskError> {
        let (hook, component) = (&run.hook, &run.hook.component);
        if hook.lifetime.is_cancelled() {
            return Ok(Outcome::success());
        }
        turn.cancel.run_until_cancelled(hook.wait_for_rate_limit()).await;
        let _component_lock = if turn.queue == MAIN { Some(self.lock_component(component, turn).await?) } else { None };
        let combined = self.service.combine(&turn.queue, turn.id);
        let run = combined.as_ref().unwrap_or(run);
        let is_self_triggered = self.is_self_triggered(&run.contexts).await;
        if is_self_triggered != Some(false)
            && hook.self_triggered_runs.load(Ordering::Relaxed) >= MAX_SELF_TRIGGERED_RUNS
        {
            let reason = format!(
                "hook {}: it answered its own changes with more changes {MAX_SELF_TRIGGERED_RUNS} times in a \
                 row, so the loop was stopped",
                hook.path
            );
            self.log.write(&component.owner, "", &reason);
            self.state.lock().runtime_mut(component).halted = Some(reason);
            return Ok(Outcome::success());
        }
        let changed = match self.run_hook(hook, &run.contexts, turn).await {
            Err(error) if run.allow_failure && !turn.cancel.is_cancelled() => {
                self.log.write(&component.owner, "", &format!("a failure was allowed: {}", error_chain(&error)));
                Changed::default()
            }
            other => other?,
        };
        match is_self_triggered {
            Some(true) if changed.values || changed.objects => {
                hook.self_triggered_runs.store(hook.self_triggered_runs.load(Ordering::Relaxed) + 1, Ordering::Relaxed)
            }
            Some(_) => hook.self_triggered_runs.store(0, Ordering::Relaxed),
            None => {}
        }
        self.complete_synchronizations(run);
        let mut state = self.state.lock();
        // The run or converge that waits for this one has not read the values yet.
        let is_read_anyway = run.is_phase() || run.is_awaited();
        match component.owner {
            _ if is_read_anyway => {}
            Owner::Global if changed.flags => self.restart_converge(&mut state),
            Owner::Global if changed.values => self.append_converge(&mut state),
            Owner::Module(_) if changed.values => self.request_run(&mut state, component),
            _ => {}
        }
        Ok(Outcome::success())
    }

    /// Marks a run's pending synchronizations as done, and delivers the events that were held for them.
    pub(super) fn complete_synchronizations(&self, run: &HookRun) {
        for watch in &run.pending_syncs {
            run.hook.watches[*watch].release_events(|held| self.enqueue(HookRun::new(&run.hook, held)));
        }
        if !run.pending_syncs.is_empty() {
            self.wake_sleepers(&mut self.state.lock());
        }
    }

    /// Whether only the add-ons' own writes led to these contexts; `None` if they record no cause.
    async fn is_self_triggered(&self, contexts: &BindingContexts) -> Option<bool> {
        let _commit_lock = self.commit_lock.lock().await;
        let state = self.state.lock();
        contexts.causes().iter().map(|index| state.is_own_write(*index)).min()
    }

    async fn commit_after_failure(
        &self,
        hook: &Hook,
        files: BTreeMap<&'static str, Vec<u8>>,
        turn: &Turn,
    ) -> Result<(), HookError> {
        match run_blocking(move || HookResults::read_after_failure(&files)).await.map_err(Panicked)?? {
            Some(results) => self.commit(hook, Arc::new(results), turn).await.map(drop),
            None => Ok(()),
        }
    }

    async fn run_hook(&self, hook: &Arc<Hook>, contexts: &BindingContexts, turn: &Turn) -> Result<Changed, TaskError> {
        let run = async {
            let permits = async { (self.run_permits.acquire().await, self.compute_permits.acquire().await) };
            let (_run_permit, compute_permit) =
                turn.cancel.run_until_cancelled(permits).await.ok_or(HookError::Cancelled)?;
            let (own, all) = (hook.clone(), contexts.clone());
            let Some(written) = run_blocking(move || own.write_contexts(&all)).await.map_err(Panicked)?? else {
                return Ok(Changed::default());
            };
            let (values, config) = {
                let state = self.state.lock();
                (state.values(&self.bundle, &hook.component), state.config_values(&hook.component))
            };
            let inputs = vec![
                ("BINDING_CONTEXT_PATH", written),
                ("VALUES_PATH", values.to_string().into()),
                ("CONFIG_VALUES_PATH", config.to_string().into()),
            ];
            drop(compute_permit);
            let invocation = Invocation {
                component: &hook.component,
                path: &hook.path,
                is_config_run: false,
                inputs,
                outputs: &HookResults::FILES,
            };
            let answer = self.runner.run_keeping_files(invocation, &turn.cancel).await?;
            if let Some(failure) = answer.failure {
                if let Err(error) = self.commit_after_failure(hook, answer.files, turn).await {
                    let line = format!("nothing of its failed run was applied: {}", error_chain(&error));
                    self.log.write(&hook.component.owner, &hook.path, &line);
                }
                return Err(failure.into());
            }
            let (bundle, component) = (self.bundle.clone(), hook.component.clone());
            let reading = run_blocking(move || {
                let results = HookResults::read(&answer.files, &bundle, &component);
                results.map(|results| (results, HookResults::shortened_numbers(&answer.files)))
            });
            let (results, shortened) = reading.await.map_err(Panicked)??;
            for lines in shortened {
                self.log.write(&hook.component.owner, &hook.path, &lines);
            }
            self.commit(hook, Arc::new(results), turn).await
        };
        run.await.map_err(|error: HookError| {
            let binding = match contexts.as_slice().first() {
                Some(BindingContext::Phase(phase)) => phase.key(),
                other => other.and_then(|context| hook.binding(context)).map_or("", |binding| &binding.name),
            };
            TaskError::hook(&hook.path, binding, error)
        })
    }
}

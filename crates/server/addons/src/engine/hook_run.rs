//! Runs a hook for its contexts, and sets off what follows from its changes.

use std::sync::{Arc, atomic::Ordering};

use tarpan_bundle::Owner;
use tarpan_files::run_blocking;
use tarpan_text::error_chain;

use super::{
    Engine,
    commit::{Changed, Results},
    error::{HookError, TaskError},
    service::MAIN,
    task::{HookRun, Outcome, Turn},
};
use crate::{
    Panicked,
    hook::{Context, Contexts, Hook, config::Phase, process::Invocation},
};

/// How often in a row a hook may answer the add-ons' own writes with further changes.
const MAX_ECHOES: u32 = 50;

impl Engine {
    pub(super) async fn run_phase_hook(
        &self,
        hook: &Arc<Hook>,
        phase: Phase,
        turn: &Turn,
    ) -> Result<Changed, TaskError> {
        turn.cancel.run_until_cancelled(hook.pace()).await;
        self.run_hook(hook, &Context::Phase(phase).into(), turn).await
    }

    pub(super) async fn run_hook_task(&self, run: &HookRun, turn: &Turn) -> Result<Outcome, TaskError> {
        let (hook, part) = (&run.hook, &run.hook.part);
        if hook.alive.is_cancelled() {
            return Ok(Outcome::success());
        }
        turn.cancel.run_until_cancelled(hook.pace()).await;
        let _turn = if turn.queue == MAIN { Some(self.take_turn(part, turn).await?) } else { None };
        let combined = self.service.combine(&turn.queue, turn.id);
        let run = combined.as_ref().unwrap_or(run);
        let is_echo = self.is_echo(&run.contexts).await;
        if is_echo != Some(false) && hook.echoes.load(Ordering::Relaxed) >= MAX_ECHOES {
            let why = format!(
                "hook {}: it answered its own changes with more changes {MAX_ECHOES} times in a row, so the loop was stopped",
                hook.path
            );
            self.log.write(&part.owner, "", &why);
            self.state.lock().unit_mut(part).halted = Some(why);
            return Ok(Outcome::success());
        }
        let changed = match self.run_hook(hook, &run.contexts, turn).await {
            Err(error) if run.allow_failure && !turn.cancel.is_cancelled() => {
                self.log.write(&part.owner, "", &format!("a failure was allowed: {}", error_chain(&error)));
                Changed::default()
            }
            other => other?,
        };
        match is_echo {
            Some(true) if changed.values || changed.objects => {
                hook.echoes.store(hook.echoes.load(Ordering::Relaxed) + 1, Ordering::Relaxed)
            }
            Some(_) => hook.echoes.store(0, Ordering::Relaxed),
            None => {}
        }
        self.settle(run);
        let mut state = self.state.lock();
        // The run or converge that waits for this one has not read the values yet.
        let is_read_anyway = run.is_phase() || run.is_awaited();
        match part.owner {
            _ if is_read_anyway => {}
            Owner::Global if changed.flags => self.restart_converge(&mut state),
            Owner::Global if changed.values => self.append_converge(&mut state),
            Owner::Module(_) if changed.values => self.request_run(&mut state, part),
            _ => {}
        }
        Ok(Outcome::success())
    }

    /// Counts the synchronizations that a run owed as done, and lets their held events through.
    pub(super) fn settle(&self, run: &HookRun) {
        for watch in &run.owes {
            run.hook.watches[*watch].release(|held| self.enqueue(HookRun::new(&run.hook, held)));
        }
        if !run.owes.is_empty() {
            self.nudge(&mut self.state.lock());
        }
    }

    /// Whether only the add-ons' own writes led to these contexts; `None` if they do not tell.
    async fn is_echo(&self, contexts: &Contexts) -> Option<bool> {
        let _committing = self.committing.lock().await;
        let state = self.state.lock();
        contexts.causes().iter().map(|index| state.is_own_write(*index)).min()
    }

    async fn run_hook(&self, hook: &Arc<Hook>, contexts: &Contexts, turn: &Turn) -> Result<Changed, TaskError> {
        let run = async {
            let permits = async { (self.running.acquire().await, self.computing.acquire().await) };
            let (_running, computing) = turn.cancel.run_until_cancelled(permits).await.ok_or(HookError::Cancelled)?;
            let (own, all) = (hook.clone(), contexts.clone());
            let Some(written) = run_blocking(move || own.write_contexts(&all)).await.map_err(Panicked)?? else {
                return Ok(Changed::default());
            };
            let (values, config) = {
                let state = self.state.lock();
                (state.values(&self.bundle, &hook.part), state.config_values(&hook.part))
            };
            let inputs = vec![
                ("BINDING_CONTEXT_PATH", written),
                ("VALUES_PATH", values.to_string().into()),
                ("CONFIG_VALUES_PATH", config.to_string().into()),
            ];
            drop(computing);
            let invocation =
                Invocation { part: &hook.part, path: &hook.path, asks_config: false, inputs, outputs: &Results::FILES };
            let answer = self.runner.run(invocation, &turn.cancel).await?;
            let (bundle, part) = (self.bundle.clone(), hook.part.clone());
            let results =
                run_blocking(move || Results::read(&answer.files, &bundle, &part)).await.map_err(Panicked)??;
            self.commit(hook, Arc::new(results), turn).await
        };
        run.await.map_err(|error: HookError| {
            let binding = match contexts.as_slice().first() {
                Some(Context::Phase(phase)) => phase.key(),
                other => other.and_then(|context| hook.binding(context)).map_or("", |binding| &binding.name),
            };
            TaskError::hook(&hook.path, binding, error)
        })
    }
}

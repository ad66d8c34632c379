//! The converge: one task that stays in `main`, and puts the work of each phase ahead of itself.
//!
//! Invariant: it queues one step at a time, so a restart loses nothing. A module that fails is left to its retries
//! while the others go on, but the converge does not end before it has succeeded.

use std::{collections::VecDeque, sync::Arc};

use serde_json::Value;
use tarpan_bundle::{Component, Owner, document};
use tarpan_model::id::ModuleName;
use tarpan_state::command::ForgetBundle;

use super::{
    Engine,
    error::{HookError, TaskError},
    service,
    state::{ComponentRuntime, EngineState},
    task::{AddonTask, HookRun, Outcome, Turn},
};
use crate::hook::{BindingContext, config::Phase, process::Invocation};

/// How often in a row a run or a converge may be repeated because its hooks changed something.
pub const MAX_RERUNS: u32 = 10;
pub(super) const ENABLED_RESULT: &str = "MODULE_ENABLED_RESULT";
const ENABLED_REASON: &str = "MODULE_ENABLED_REASON";

#[derive(Default)]
pub struct ConvergeProgress {
    phase: ConvergeStep,
    /// Its inputs have changed since it began.
    restart: bool,
    /// Every module has had its first try, so schedules may tick.
    pub first_pass_done: bool,
    pub has_ended: bool,
}

#[derive(Default)]
enum ConvergeStep {
    #[default]
    StandBy,
    BeforeAll,
    /// The tasks that are still to be queued.
    Modules(VecDeque<Vec<AddonTask>>),
    /// With the global values and flags as they were before.
    AfterAll(Value),
}

impl ConvergeProgress {
    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, ConvergeStep::StandBy)
    }
}

impl Engine {
    /// Restarts the converge that is under way, or else queues one.
    pub(super) fn restart_converge(&self, state: &mut EngineState) {
        if state.converge.is_under_way() {
            state.converge.restart = true;
            self.wake_sleepers(state);
        } else {
            self.append_converge(state);
        }
        self.retry(&Owner::Global);
    }

    pub(super) fn append_converge(&self, state: &mut EngineState) {
        if self.service.pending_converges() <= usize::from(state.converge.is_under_way()) {
            self.append_to_main(AddonTask::Converge);
        }
        self.wake_sleepers(state);
    }

    pub(super) async fn converge(self: &Arc<Self>, turn: &Turn) -> Result<Outcome, TaskError> {
        let is_removed = {
            let mut state = self.state.lock();
            if std::mem::take(&mut state.converge.restart) {
                state.converge.phase = ConvergeStep::StandBy;
            }
            match &state.converge.phase {
                ConvergeStep::StandBy => {
                    self.service.remove_adjacent_converges(&turn.queue, turn.id);
                    state.converge.phase = ConvergeStep::BeforeAll;
                    return Ok(Outcome::keep().with_head(self.global_runs(&state, Phase::BeforeAll)));
                }
                ConvergeStep::BeforeAll => false,
                ConvergeStep::Modules(_) => return Ok(self.next_step(&mut state, turn)),
                ConvergeStep::AfterAll(_) if state.removing => true,
                ConvergeStep::AfterAll(_) => return Ok(self.finish_converge(&mut state)),
            }
        };
        if is_removed {
            self.submit(ForgetBundle { namespace: self.namespace().clone(), files_index: self.files_index }).await?;
            return Ok(Outcome::success());
        }
        let disabled_reasons = self.evaluate_enabled(turn).await?;
        let mut state = self.state.lock();
        if !state.converge.restart {
            state.converge.phase = ConvergeStep::Modules(self.plan_steps(&mut state, disabled_reasons));
        }
        Ok(Outcome::keep())
    }

    fn global_runs(&self, state: &EngineState, phase: Phase) -> Vec<AddonTask> {
        let hooks = state.runtime(&self.bundle.global).hooks_for(phase).into_iter().filter(|_| !state.removing);
        hooks.map(|hook| AddonTask::Hook(HookRun::new(&hook, BindingContext::Phase(phase).into()))).collect()
    }

    /// For each module in order, nothing if it is enabled, or why not.
    async fn evaluate_enabled(&self, turn: &Turn) -> Result<Vec<Option<String>>, TaskError> {
        let flags = self.state.lock().flags(&self.bundle);
        let (mut disabled_reasons, mut enabled) = (Vec::new(), Vec::new());
        for (component, flag) in self.bundle.modules.iter().zip(flags) {
            let disabled_reason = match (flag, component.has_enabled_script) {
                (false, _) => Some(self.state.lock().disabled_reason(component)),
                (true, false) => None,
                (true, true) => {
                    let asked = self.run_enabled_script(component, &enabled, turn).await;
                    asked.map_err(|error| TaskError::EnabledScript {
                        module: component.owner.clone(),
                        source: error.into(),
                    })?
                }
            };
            enabled.extend(disabled_reason.is_none().then(|| component.owner.label()));
            disabled_reasons.push(disabled_reason);
        }
        Ok(disabled_reasons)
    }

    async fn run_enabled_script(
        &self,
        component: &Component,
        so_far: &[&str],
        turn: &Turn,
    ) -> Result<Option<String>, HookError> {
        let (mut values, config) = {
            let state = self.state.lock();
            (state.values(&self.bundle, component), state.config_values(component))
        };
        values["global"]["enabledModules"] = so_far.into();
        let inputs =
            vec![("VALUES_PATH", values.to_string().into()), ("CONFIG_VALUES_PATH", config.to_string().into())];
        let invocation = Invocation {
            component,
            path: "enabled",
            is_config_run: false,
            inputs,
            outputs: &[ENABLED_RESULT, ENABLED_REASON],
        };
        let files = self.runner.run(invocation, &turn.cancel).await?.files;
        match (document::text(&files[ENABLED_RESULT])?.trim(), String::from_utf8_lossy(&files[ENABLED_REASON]).trim()) {
            ("true", _) => Ok(None),
            ("false", "") => Ok(Some("its enabled script says no".into())),
            ("false", reason) => Ok(Some(format!("{reason:.300}"))),
            (other, _) => Err(HookError::EnabledResult(other.into())),
        }
    }

    /// Compares the modules that are wanted with those that have state in memory or a release in the store.
    fn plan_steps(&self, state: &mut EngineState, disabled_reasons: Vec<Option<String>>) -> VecDeque<Vec<AddonTask>> {
        let (view, namespace) = (self.scope.snapshot(), self.namespace());
        let (mut crds, mut deletions, mut runs) = (Vec::new(), Vec::new(), Vec::<(u32, Vec<ModuleName>)>::new());
        for (component, disabled_reason) in self.bundle.modules.iter().zip(disabled_reasons) {
            let name = ModuleName::from(component.owner.label());
            if let Some(reason) = disabled_reason {
                self.disable(state, component, reason);
                if state.runtime(component).lifetime.is_some()
                    || state.runtime(component).deleting
                    || view.release(namespace, &name).is_some()
                {
                    deletions.push(vec![AddonTask::Delete(name)]);
                }
                continue;
            }
            let runtime = state.runtime_mut(component);
            if !std::mem::replace(&mut runtime.enabled, true) {
                (runtime.reason, runtime.deleting, runtime.blocked) = Default::default();
                self.service.remove_everywhere(|task| matches!(task, AddonTask::Delete(other) if *other == name));
            }
            if !component.kinds.is_empty() && !runtime.has_kinds {
                self.service.remove_everywhere(|task| matches!(task, AddonTask::EnsureCrds(other) if *other == name));
                crds.push(AddonTask::EnsureCrds(name.clone()));
            }
            match runs.last_mut() {
                Some((order, names)) if *order == component.order => names.push(name),
                _ => runs.push((component.order, vec![name])),
            }
        }
        let orphans = view.releases(namespace).filter(|release| self.component(&release.module).is_err());
        let mut purges: Vec<_> = orphans.map(|release| AddonTask::Purge(release.module.clone())).collect();
        purges.reverse();
        let runs = runs.into_iter().map(|(_, mut names)| match names.len() {
            1 => vec![AddonTask::Run { module: names.remove(0), by_converge: true }],
            _ => vec![AddonTask::ParallelRun(names)],
        });
        [crds, purges].into_iter().chain(deletions.into_iter().rev()).chain(runs).collect()
    }

    /// Queues the next step once the last has succeeded or failed, and after them all the `afterAll` hooks.
    fn next_step(&self, state: &mut EngineState, turn: &Turn) -> Outcome {
        if state.runtimes().any(|runtime| runtime.is_behind() && !runtime.blocked) {
            return Self::sleep_until_change(state, &turn.task);
        }
        if let ConvergeStep::Modules(steps) = &mut state.converge.phase
            && let Some(step) = steps.pop_front()
        {
            return Outcome::keep()
                .with_head(step.into_iter().filter_map(|task| self.track_task(state, task)).collect::<Vec<_>>());
        }
        state.converge.first_pass_done = true;
        if !state.runtimes().any(ComponentRuntime::is_behind) {
            state.converge.phase = ConvergeStep::AfterAll(self.global_fingerprint(state));
            Outcome::keep().with_head(self.global_runs(state, Phase::AfterAll))
        } else if self.service.pending_converges() > 0 {
            state.converge.phase = ConvergeStep::StandBy;
            Outcome::success()
        } else {
            Self::sleep_until_change(state, &turn.task)
        }
    }

    /// Records that the converge waits for a task. Returns the task, unless an equal one is still queued.
    fn track_task(&self, state: &mut EngineState, task: AddonTask) -> Option<AddonTask> {
        let mut is_needed = |name: &ModuleName, deletes: bool| {
            let Ok(component) = self.component(name) else { return false };
            let runtime = state.runtime_mut(component);
            runtime.blocked = false;
            let is_queued = if deletes {
                std::mem::replace(&mut runtime.deleting, true)
            } else {
                runtime.runs_requested += 1;
                runtime.runs_awaited = runtime.runs_requested;
                self.service.has_pending_run(name)
            };
            self.retry(&component.owner);
            self.wake_sleepers(state);
            !is_queued
        };
        match task {
            AddonTask::Run { ref module, .. } => is_needed(module, false).then_some(task),
            AddonTask::Delete(ref module) => is_needed(module, true).then_some(task),
            AddonTask::ParallelRun(names) => {
                Some(AddonTask::ParallelRun(names.into_iter().filter(|name| is_needed(name, false)).collect()))
            }
            other => Some(other),
        }
    }

    pub(super) fn dispatch_parallel(self: &Arc<Self>, modules: &[ModuleName]) -> Result<Outcome, TaskError> {
        (0..modules.len()).try_for_each(|position| self.open_queue(&service::parallel(position)))?;
        for (position, module) in modules.iter().enumerate() {
            let task = AddonTask::Run { module: module.clone(), by_converge: true };
            self.service.append(&service::parallel(position), task)?;
        }
        Ok(Outcome::success())
    }

    fn global_fingerprint(&self, state: &EngineState) -> Value {
        serde_json::json!([state.own_values(&self.bundle, &self.bundle.global), state.flags(&self.bundle)])
    }

    fn finish_converge(&self, state: &mut EngineState) -> Outcome {
        let fingerprint = self.global_fingerprint(state);
        let before = std::mem::take(&mut state.converge.phase);
        let has_hooks = !state.runtime(&self.bundle.global).hooks_for(Phase::AfterAll).is_empty();
        let global = state.runtime_mut(&self.bundle.global);
        global.reruns = if has_hooks && matches!(before, ConvergeStep::AfterAll(before) if before != fingerprint) {
            global.reruns + 1
        } else {
            0
        };
        match global.reruns {
            0 => state.converge.has_ended = true,
            1..MAX_RERUNS => return Outcome::success().with_tail([AddonTask::Converge]),
            _ => self.halt(state, &self.bundle.global, Phase::AfterAll),
        }
        Outcome::success()
    }

    pub(super) fn halt(&self, state: &mut EngineState, component: &Component, phase: Phase) {
        let runtime = state.runtime_mut(component);
        let hooks: Vec<_> = runtime.hooks_for(phase).iter().map(|hook| hook.path.clone()).collect();
        let reason = format!(
            "hook {} ({}): values or jobs were changed again after each of {MAX_RERUNS} runs in a row, so the \
             loop was stopped",
            hooks.join(", "),
            phase.key()
        );
        self.log.write(&component.owner, "", &reason);
        runtime.halted = Some(reason);
    }
}

//! The converge: one task that stays in `main`, and puts the work of each phase ahead of itself.
//!
//! Invariant: it hands out one step at a time, so beginning again loses nothing. A module that fails is left to its
//! retries while the others go on, but the converge does not end before it has succeeded.

use std::{collections::VecDeque, sync::Arc};

use serde_json::Value;
use tarpan_bundle::{Owner, Part, document};
use tarpan_model::id::ModuleName;
use tarpan_state::command::ForgetBundle;

use super::{
    Engine,
    error::{HookError, TaskError},
    service,
    state::{State, Unit},
    task::{HookRun, Outcome, Task, Turn},
};
use crate::hook::{Context, config::Phase, process::Invocation};

/// How often in a row a run or a converge may call for another by what its hooks did.
pub const MAX_LAPS: u32 = 10;
pub(super) const ENABLED_RESULT: &str = "MODULE_ENABLED_RESULT";
const ENABLED_REASON: &str = "MODULE_ENABLED_REASON";

#[derive(Default)]
pub struct Progress {
    phase: Step,
    /// What it was begun for has changed.
    restart: bool,
    /// Every module has had its first try, so schedules may tick.
    pub has_passed: bool,
    pub has_ended: bool,
}

#[derive(Default)]
enum Step {
    #[default]
    StandBy,
    BeforeAll,
    /// The tasks that are still to be handed out.
    Modules(VecDeque<Vec<Task>>),
    /// With the global values and flags as they were before.
    AfterAll(Value),
}

impl Progress {
    pub fn is_under_way(&self) -> bool {
        !matches!(self.phase, Step::StandBy)
    }
}

impl Engine {
    /// Begins the converge that is under way again, or else queues one.
    pub(super) fn restart_converge(&self, state: &mut State) {
        if state.converge.is_under_way() {
            state.converge.restart = true;
            self.nudge(state);
        } else {
            self.append_converge(state);
        }
        self.retry(&Owner::Global);
    }

    pub(super) fn append_converge(&self, state: &mut State) {
        if self.service.pending_converges() <= usize::from(state.converge.is_under_way()) {
            self.append_to_main(Task::Converge);
        }
        self.nudge(state);
    }

    pub(super) async fn converge(self: &Arc<Self>, turn: &Turn) -> Result<Outcome, TaskError> {
        let is_removed = {
            let mut state = self.state.lock();
            if std::mem::take(&mut state.converge.restart) {
                state.converge.phase = Step::StandBy;
            }
            match &state.converge.phase {
                Step::StandBy => {
                    self.service.remove_adjacent_converges(&turn.queue, turn.id);
                    state.converge.phase = Step::BeforeAll;
                    return Ok(Outcome::keep().with_head(self.global_runs(&state, Phase::BeforeAll)));
                }
                Step::BeforeAll => false,
                Step::Modules(_) => return Ok(self.hand_out(&mut state, turn)),
                Step::AfterAll(_) if state.removing => true,
                Step::AfterAll(_) => return Ok(self.end(&mut state)),
            }
        };
        if is_removed {
            self.submit(ForgetBundle { namespace: self.namespace().clone(), files_index: self.files_index }).await?;
            return Ok(Outcome::success());
        }
        let verdicts = self.work_out_enabled(turn).await?;
        let mut state = self.state.lock();
        if !state.converge.restart {
            state.converge.phase = Step::Modules(self.plan(&mut state, verdicts));
        }
        Ok(Outcome::keep())
    }

    fn global_runs(&self, state: &State, phase: Phase) -> Vec<Task> {
        let hooks = state.unit(&self.bundle.global).hooks_for(phase).into_iter().filter(|_| !state.removing);
        hooks.map(|hook| Task::Hook(HookRun::new(&hook, Context::Phase(phase).into()))).collect()
    }

    /// For each module in order, nothing if it is enabled, or why not.
    async fn work_out_enabled(&self, turn: &Turn) -> Result<Vec<Option<String>>, TaskError> {
        let flags = self.state.lock().flags(&self.bundle);
        let (mut verdicts, mut enabled) = (Vec::new(), Vec::new());
        for (part, flag) in self.bundle.modules.iter().zip(flags) {
            let verdict = match (flag, part.has_enabled_script) {
                (false, _) => Some(self.state.lock().why_off(part)),
                (true, false) => None,
                (true, true) => {
                    let asked = self.ask_enabled_script(part, &enabled, turn).await;
                    asked.map_err(|error| TaskError::EnabledScript {
                        module: part.owner.clone(),
                        source: error.into(),
                    })?
                }
            };
            enabled.extend(verdict.is_none().then(|| part.owner.label()));
            verdicts.push(verdict);
        }
        Ok(verdicts)
    }

    async fn ask_enabled_script(&self, part: &Part, so_far: &[&str], turn: &Turn) -> Result<Option<String>, HookError> {
        let (mut values, config) = {
            let state = self.state.lock();
            (state.values(&self.bundle, part), state.config_values(part))
        };
        values["global"]["enabledModules"] = so_far.into();
        let inputs =
            vec![("VALUES_PATH", values.to_string().into()), ("CONFIG_VALUES_PATH", config.to_string().into())];
        let invocation = Invocation {
            part,
            path: "enabled",
            asks_config: false,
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

    /// Compares the modules that are wanted with those that have left a trace, in memory or in the store.
    fn plan(&self, state: &mut State, verdicts: Vec<Option<String>>) -> VecDeque<Vec<Task>> {
        let (view, namespace) = (self.scope.snapshot(), self.namespace());
        let (mut crds, mut deletions, mut runs) = (Vec::new(), Vec::new(), Vec::<(u32, Vec<ModuleName>)>::new());
        for (part, verdict) in self.bundle.modules.iter().zip(verdicts) {
            let name = ModuleName::from(part.owner.label());
            if let Some(reason) = verdict {
                self.switch_off(state, part, reason);
                if state.unit(part).alive.is_some()
                    || state.unit(part).deleting
                    || view.release(namespace, &name).is_some()
                {
                    deletions.push(vec![Task::Delete(name)]);
                }
                continue;
            }
            let unit = state.unit_mut(part);
            if !std::mem::replace(&mut unit.enabled, true) {
                (unit.reason, unit.deleting, unit.stuck) = Default::default();
                self.service.remove_everywhere(|task| matches!(task, Task::Delete(other) if *other == name));
            }
            if !part.kinds.is_empty() && !unit.has_kinds {
                self.service.remove_everywhere(|task| matches!(task, Task::EnsureCrds(other) if *other == name));
                crds.push(Task::EnsureCrds(name.clone()));
            }
            match runs.last_mut() {
                Some((order, names)) if *order == part.order => names.push(name),
                _ => runs.push((part.order, vec![name])),
            }
        }
        let orphans = view.releases(namespace).filter(|release| self.part(&release.module).is_err());
        let mut purges: Vec<_> = orphans.map(|release| Task::Purge(release.module.clone())).collect();
        purges.reverse();
        let runs = runs.into_iter().map(|(_, mut names)| match names.len() {
            1 => vec![Task::Run { module: names.remove(0), by_converge: true }],
            _ => vec![Task::ParallelRun(names)],
        });
        [crds, purges].into_iter().chain(deletions.into_iter().rev()).chain(runs).collect()
    }

    /// Hands out the next step once the last has succeeded or failed, and after them all the `afterAll` hooks.
    fn hand_out(&self, state: &mut State, turn: &Turn) -> Outcome {
        if state.units().any(|unit| unit.is_behind() && !unit.stuck) {
            return Self::sleep(state, &turn.task);
        }
        if let Step::Modules(steps) = &mut state.converge.phase
            && let Some(step) = steps.pop_front()
        {
            return Outcome::keep()
                .with_head(step.into_iter().filter_map(|task| self.charge(state, task)).collect::<Vec<_>>());
        }
        state.converge.has_passed = true;
        if !state.units().any(Unit::is_behind) {
            state.converge.phase = Step::AfterAll(self.global_mark(state));
            Outcome::keep().with_head(self.global_runs(state, Phase::AfterAll))
        } else if self.service.pending_converges() > 0 {
            state.converge.phase = Step::StandBy;
            Outcome::success()
        } else {
            Self::sleep(state, &turn.task)
        }
    }

    /// Notes that the converge waits for a task. Gives it back, unless an earlier one that is still queued will do.
    fn charge(&self, state: &mut State, task: Task) -> Option<Task> {
        let mut is_needed = |name: &ModuleName, deletes: bool| {
            let Ok(part) = self.part(name) else { return false };
            let unit = state.unit_mut(part);
            unit.stuck = false;
            let is_queued = if deletes {
                std::mem::replace(&mut unit.deleting, true)
            } else {
                unit.asked += 1;
                unit.due = unit.asked;
                self.service.has_pending_run(name)
            };
            self.retry(&part.owner);
            self.nudge(state);
            !is_queued
        };
        match task {
            Task::Run { ref module, .. } => is_needed(module, false).then_some(task),
            Task::Delete(ref module) => is_needed(module, true).then_some(task),
            Task::ParallelRun(names) => {
                Some(Task::ParallelRun(names.into_iter().filter(|name| is_needed(name, false)).collect()))
            }
            other => Some(other),
        }
    }

    pub(super) fn deal(self: &Arc<Self>, modules: &[ModuleName]) -> Result<Outcome, TaskError> {
        (0..modules.len()).try_for_each(|position| self.open(&service::parallel(position)))?;
        for (position, module) in modules.iter().enumerate() {
            let task = Task::Run { module: module.clone(), by_converge: true };
            self.service.append(&service::parallel(position), task)?;
        }
        Ok(Outcome::success())
    }

    fn global_mark(&self, state: &State) -> Value {
        serde_json::json!([state.own_values(&self.bundle, &self.bundle.global), state.flags(&self.bundle)])
    }

    fn end(&self, state: &mut State) -> Outcome {
        let mark = self.global_mark(state);
        let before = std::mem::take(&mut state.converge.phase);
        let has_hooks = !state.unit(&self.bundle.global).hooks_for(Phase::AfterAll).is_empty();
        let global = state.unit_mut(&self.bundle.global);
        global.laps =
            if has_hooks && matches!(before, Step::AfterAll(before) if before != mark) { global.laps + 1 } else { 0 };
        match global.laps {
            0 => state.converge.has_ended = true,
            1..MAX_LAPS => return Outcome::success().with_tail([Task::Converge]),
            _ => self.halt(state, &self.bundle.global, Phase::AfterAll),
        }
        Outcome::success()
    }

    pub(super) fn halt(&self, state: &mut State, part: &Part, phase: Phase) {
        let unit = state.unit_mut(part);
        let hooks: Vec<_> = unit.hooks_for(phase).iter().map(|hook| hook.path.clone()).collect();
        let why = format!(
            "hook {} ({}): values or jobs were changed again after each of {MAX_LAPS} runs in a row, so the loop was stopped",
            hooks.join(", "),
            phase.key()
        );
        self.log.write(&part.owner, "", &why);
        unit.halted = Some(why);
    }
}

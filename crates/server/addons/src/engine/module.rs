//! Runs and deletes one module.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tarpan_bundle::{Bundle, Owner, Part};
use tarpan_files::run_blocking;
use tarpan_kit::queues::Drained;
use tarpan_model::id::ModuleName;
use tarpan_state::{
    Snapshot,
    command::{Install, PutResourceKinds, Uninstall},
};

use super::{
    Engine,
    converge::MAX_LAPS,
    error::TaskError,
    state::{Stage, State},
    task::{Outcome, Task, Turn},
};
use crate::{Panicked, hook::config::Phase};

impl Engine {
    /// Asks for a run, unless the module's first is still to come. One that is pending will do.
    pub(super) fn request_run(&self, state: &mut State, part: &Part) {
        let unit = state.unit_mut(part);
        let Some(module) = part.owner.module().filter(|_| unit.enabled && (unit.has_run || unit.done < unit.asked))
        else {
            return;
        };
        unit.asked += 1;
        if !self.service.has_pending_run(module) {
            self.append_to_main(Task::Run { module: module.clone(), by_converge: false });
        }
    }

    /// Silences a module and drops its tasks, the running one included. The tasks of others stay.
    pub(super) fn switch_off(&self, state: &mut State, part: &Part, reason: String) -> Vec<Drained<Task>> {
        let unit = state.unit_mut(part);
        unit.switch_off();
        unit.reason = reason;
        self.service.remove_everywhere(|task| task.owner() == part.owner && !matches!(task, Task::Delete(_)))
    }

    pub(super) async fn ensure_crds(&self, module: &ModuleName, turn: &Turn) -> Result<Outcome, TaskError> {
        let part = self.part(module)?;
        let kinds = part.kinds.clone();
        let result = self.submit(PutResourceKinds { namespace: self.namespace().clone(), kinds }).await;
        if !self.service.main_has_crd_task_after(turn.id) {
            let view = self.scope.snapshot();
            self.state.lock().api_versions =
                Bundle::api_versions(view.resource_kinds(self.namespace()).map(|kind| &**kind));
        }
        result?;
        let mut state = self.state.lock();
        if !turn.cancel.is_cancelled() {
            state.unit_mut(part).has_kinds = true;
            self.nudge(&mut state);
        }
        Ok(Outcome::success())
    }

    pub(super) async fn run_module(self: &Arc<Self>, module: &ModuleName, turn: &Turn) -> Result<Outcome, TaskError> {
        let part = self.part(module)?;
        let _turn = self.take_turn(part, turn).await?;
        if let Some(outcome) = self.hold_back(part, module, turn) {
            return Ok(outcome);
        }
        if let Some(outcome) = self.start_hooks(part, turn).await? {
            return Ok(outcome);
        }
        let covered = self.state.lock().unit(part).asked;
        self.run_phase(part, Phase::BeforeHelm, turn).await?;
        let applied = self.install(part, module, turn).await?;
        let patched = self.run_phase(part, Phase::AfterHelm, turn).await?;

        let mut state = self.state.lock();
        if turn.cancel.is_cancelled() {
            return Ok(Outcome::success());
        }
        let is_outdated = patched && state.values(&self.bundle, part)[&part.key] != applied[&part.key];
        let again = is_outdated || self.has_drifted(&self.scope.snapshot(), module);
        let unit = state.unit_mut(part);
        (unit.has_run, unit.stuck, unit.laps) = (true, false, if again { unit.laps + 1 } else { 0 });
        if (1..MAX_LAPS).contains(&unit.laps) {
            return Ok(Outcome::success().with_after([turn.task.clone()]));
        }
        unit.done = covered;
        if again {
            self.halt(&mut state, part, Phase::AfterHelm);
        }
        self.service.queues.wake(|entry| entry.error.is_some() && entry.task.runs(module));
        self.nudge(&mut state);
        Ok(Outcome::success())
    }

    /// Ends a run that has nothing to do, and keeps a module's first install behind its kinds and the modules before it.
    fn hold_back(&self, part: &Part, module: &ModuleName, turn: &Turn) -> Option<Outcome> {
        let mut state = self.state.lock();
        if !state.unit(part).enabled || state.unit(part).done == state.unit(part).asked {
            return Some(Outcome::success());
        }
        if !part.kinds.is_empty() && !state.unit(part).has_kinds {
            return Some(self.wait_for(&mut state, part, "its kinds", turn));
        }
        let is_installed =
            self.scope.snapshot().release(self.namespace(), module).is_some_and(|release| release.installed);
        let mut earlier = self.bundle.modules.iter().filter(|other| other.order < part.order && !is_installed);
        let awaited = earlier
            .find(|other| state.unit(other).enabled && (!state.unit(other).has_run || state.unit(other).is_behind()));
        if let Some(awaited) = awaited {
            return Some(self.wait_for(&mut state, part, &format!("module {}", awaited.owner), turn));
        }
        let unit = state.unit_mut(part);
        unit.reason.clear();
        if !unit.is_live() {
            unit.forget_hooks();
        }
        None
    }

    fn wait_for(&self, state: &mut State, part: &Part, awaited: &str, turn: &Turn) -> Outcome {
        let unit = state.unit_mut(part);
        unit.reason = format!("it waits for {awaited}");
        if !std::mem::replace(&mut unit.stuck, true) {
            self.nudge(state);
        }
        Self::sleep(state, &turn.task)
    }

    /// Renders and applies the module's templates. Gives the values that they saw.
    async fn install(
        &self,
        part: &Arc<Part>,
        module: &ModuleName,
        turn: &Turn,
    ) -> Result<serde_json::Value, TaskError> {
        let values = self.state.lock().values(&self.bundle, part);
        let (bundle, own, namespace) = (self.bundle.clone(), part.clone(), self.namespace().clone());
        let rules = self.settings.admission.within(self.scope.snapshot().environment(&namespace).map(Arc::as_ref));
        let render = move || {
            let jobs = bundle.render(&own, &values, &namespace, &rules)?.into_iter().map(|job| {
                let json = serde_json::to_vec(&job)?;
                Ok((job, hex::encode(digest(&SHA256, &json))))
            });
            Ok::<_, TaskError>((jobs.collect::<Result<Vec<_>, TaskError>>()?, values))
        };
        let (jobs, values) = run_blocking(render).await.map_err(Panicked)??;
        let _committing = self.committing.lock().await;
        if turn.cancel.is_cancelled() {
            return Err(TaskError::Cancelled);
        }
        let install = Install { namespace: self.namespace().clone(), module: module.clone(), jobs };
        let committed = self.scope.submit(install).await?;
        if !committed.output.is_empty() {
            self.state.lock().note_own_write(committed.index);
            self.log.write(&part.owner, "", &format!("wrote jobs: {}", committed.output.join(", ")));
        }
        Ok(values)
    }

    pub(super) fn has_drifted(&self, view: &Snapshot, module: &ModuleName) -> bool {
        let release = view.release(self.namespace(), module);
        release
            .is_some_and(|release| release.jobs.iter().any(|(id, owned)| view.has_drifted(self.namespace(), id, owned)))
    }

    /// Each step is recorded in the release, so a deletion resumes after a restart.
    pub(super) async fn delete_module(
        self: &Arc<Self>,
        module: &ModuleName,
        turn: &Turn,
    ) -> Result<Outcome, TaskError> {
        let part = self.part(module)?;
        let drained = {
            let mut state = self.state.lock();
            if !state.unit(part).deleting {
                return Ok(Outcome::success());
            }
            let later = self.bundle.modules.iter().find(|other| other.order > part.order && state.unit(other).deleting);
            if let Some(later) = later {
                return Ok(self.wait_for(&mut state, part, &format!("module {}", later.owner), turn));
            }
            let reason = std::mem::take(&mut state.unit_mut(part).reason);
            self.switch_off(&mut state, part, reason)
        };
        for stopped in drained.iter().map(Drained::stopped).collect::<Vec<_>>() {
            stopped.await;
        }
        let _turn = self.take_turn(part, turn).await?;
        let release = self.scope.snapshot().release(self.namespace(), module).cloned();
        if let Some(release) = release {
            if self.state.lock().unit(part).stage == Stage::New {
                let silent = self.stopping.child_token();
                silent.cancel();
                let hooks = self.load_hooks(part, &silent, turn).await?;
                let mut state = self.state.lock();
                let unit = state.unit_mut(part);
                (unit.stage, unit.hooks, unit.alive) = (Stage::Startup(0), hooks, Some(silent));
            }
            if release.installed {
                self.run_phase(part, Phase::BeforeDeleteHelm, turn).await?;
            }
            let uninstall = |forget| Uninstall { namespace: self.namespace().clone(), module: module.clone(), forget };
            self.submit(uninstall(false)).await?;
            self.run_phase(part, Phase::AfterDeleteHelm, turn).await?;
            self.submit(uninstall(true)).await?;
            self.log.write(&part.owner, "", "the module was deleted");
        }
        let mut state = self.state.lock();
        let unit = state.unit_mut(part);
        unit.forget_hooks();
        (unit.deleting, unit.stuck) = (false, false);
        state.metrics.forget(&part.owner);
        self.nudge(&mut state);
        Ok(Outcome::success())
    }

    pub(super) async fn purge(&self, module: &ModuleName) -> Result<Outcome, TaskError> {
        self.submit(Uninstall { namespace: self.namespace().clone(), module: module.clone(), forget: true }).await?;
        self.log.write(
            &Owner::Module(module.clone()),
            "",
            "the module is no longer in the bundle, so its jobs were stopped",
        );
        Ok(Outcome::success())
    }

    /// Answers whether any of the hooks changed the values.
    async fn run_phase(&self, part: &Part, phase: Phase, turn: &Turn) -> Result<bool, TaskError> {
        let (hooks, mut changed) = (self.state.lock().unit(part).hooks_for(phase), false);
        for hook in hooks {
            self.refresh(&hook, turn).await?;
            changed |= self.run_phase_hook(&hook, phase, turn).await?.values;
        }
        Ok(changed)
    }
}

//! Runs and deletes one module.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tarpan_bundle::{Bundle, Component, Owner};
use tarpan_files::run_blocking;
use tarpan_kit::queues::Drained;
use tarpan_model::id::ModuleName;
use tarpan_state::{
    Snapshot,
    command::{Install, PutResourceKinds, Uninstall},
};

use super::{
    Engine,
    converge::MAX_RERUNS,
    error::TaskError,
    state::{EngineState, StartupStage},
    task::{AddonTask, Outcome, Turn},
};
use crate::{Panicked, hook::config::Phase};

impl Engine {
    /// Requests a run, unless the module's first is still to come. No second run is queued if one is pending.
    pub(super) fn request_run(&self, state: &mut EngineState, component: &Component) {
        let runtime = state.runtime_mut(component);
        let Some(module) = component
            .owner
            .module()
            .filter(|_| runtime.enabled && (runtime.has_run || runtime.runs_done < runtime.runs_requested))
        else {
            return;
        };
        runtime.runs_requested += 1;
        if !self.service.has_pending_run(module) {
            self.append_to_main(AddonTask::Run { module: module.clone(), by_converge: false });
        }
    }

    /// Stops a module's watches and schedules and drops its tasks, the running one included. The tasks of others stay.
    pub(super) fn disable(
        &self,
        state: &mut EngineState,
        component: &Component,
        reason: String,
    ) -> Vec<Drained<AddonTask>> {
        let runtime = state.runtime_mut(component);
        runtime.disable();
        runtime.reason = reason;
        self.service.remove_everywhere(|task| task.owner() == component.owner && !matches!(task, AddonTask::Delete(_)))
    }

    pub(super) async fn ensure_crds(&self, module: &ModuleName, turn: &Turn) -> Result<Outcome, TaskError> {
        let component = self.component(module)?;
        let kinds = component.kinds.clone();
        let result = self.submit(PutResourceKinds { namespace: self.namespace().clone(), kinds }).await;
        if !self.service.main_has_crd_task_after(turn.id) {
            let view = self.scope.snapshot();
            self.state.lock().api_versions =
                Bundle::api_versions(view.resource_kinds(self.namespace()).map(|kind| &**kind));
        }
        result?;
        let mut state = self.state.lock();
        if !turn.cancel.is_cancelled() {
            state.runtime_mut(component).has_kinds = true;
            self.wake_sleepers(&mut state);
        }
        Ok(Outcome::success())
    }

    pub(super) async fn run_module(self: &Arc<Self>, module: &ModuleName, turn: &Turn) -> Result<Outcome, TaskError> {
        let component = self.component(module)?;
        let _component_lock = self.lock_component(component, turn).await?;
        if let Some(outcome) = self.defer_run(component, module, turn) {
            return Ok(outcome);
        }
        if let Some(outcome) = self.start_hooks(component, turn).await? {
            return Ok(outcome);
        }
        let covered = self.state.lock().runtime(component).runs_requested;
        self.run_phase(component, Phase::BeforeHelm, turn).await?;
        let applied = self.install(component, module, turn).await?;
        let patched = self.run_phase(component, Phase::AfterHelm, turn).await?;

        let mut state = self.state.lock();
        if turn.cancel.is_cancelled() {
            return Ok(Outcome::success());
        }
        let is_outdated = patched && state.values(&self.bundle, component)[&component.key] != applied[&component.key];
        let again = is_outdated || self.has_drifted(&self.scope.snapshot(), module);
        let runtime = state.runtime_mut(component);
        (runtime.has_run, runtime.blocked, runtime.reruns) = (true, false, if again { runtime.reruns + 1 } else { 0 });
        if (1..MAX_RERUNS).contains(&runtime.reruns) {
            return Ok(Outcome::success().with_after([turn.task.clone()]));
        }
        runtime.runs_done = covered;
        if again {
            self.halt(&mut state, component, Phase::AfterHelm);
        }
        self.service.queues.wake(|entry| entry.error.is_some() && entry.task.runs(module));
        self.wake_sleepers(&mut state);
        Ok(Outcome::success())
    }

    /// Ends a run that has nothing to do, and keeps a module's first install behind its kinds and the modules before
    /// it.
    fn defer_run(&self, component: &Component, module: &ModuleName, turn: &Turn) -> Option<Outcome> {
        let mut state = self.state.lock();
        if !state.runtime(component).enabled
            || state.runtime(component).runs_done == state.runtime(component).runs_requested
        {
            return Some(Outcome::success());
        }
        if !component.kinds.is_empty() && !state.runtime(component).has_kinds {
            return Some(self.wait_for(&mut state, component, "its kinds", turn));
        }
        let is_installed =
            self.scope.snapshot().release(self.namespace(), module).is_some_and(|release| release.installed);
        let mut earlier = self.bundle.modules.iter().filter(|other| other.order < component.order && !is_installed);
        let awaited = earlier.find(|other| {
            state.runtime(other).enabled && (!state.runtime(other).has_run || state.runtime(other).is_behind())
        });
        if let Some(awaited) = awaited {
            return Some(self.wait_for(&mut state, component, &format!("module {}", awaited.owner), turn));
        }
        let runtime = state.runtime_mut(component);
        runtime.reason.clear();
        if !runtime.is_live() {
            runtime.forget_hooks();
        }
        None
    }

    fn wait_for(&self, state: &mut EngineState, component: &Component, awaited: &str, turn: &Turn) -> Outcome {
        let runtime = state.runtime_mut(component);
        runtime.reason = format!("it waits for {awaited}");
        if !std::mem::replace(&mut runtime.blocked, true) {
            self.wake_sleepers(state);
        }
        Self::sleep_until_change(state, &turn.task)
    }

    /// Renders and applies the module's templates. Returns the values that they saw.
    async fn install(
        &self,
        component: &Arc<Component>,
        module: &ModuleName,
        turn: &Turn,
    ) -> Result<serde_json::Value, TaskError> {
        let values = self.state.lock().values(&self.bundle, component);
        let (bundle, own, namespace) = (self.bundle.clone(), component.clone(), self.namespace().clone());
        let rules = self.settings.admission.within(self.scope.snapshot().environment(&namespace).map(Arc::as_ref));
        let render = move || {
            let jobs = bundle.render(&own, &values, &namespace, &rules)?.into_iter().map(|job| {
                let json = serde_json::to_vec(&job)?;
                Ok((job, hex::encode(digest(&SHA256, &json))))
            });
            Ok::<_, TaskError>((jobs.collect::<Result<Vec<_>, TaskError>>()?, values))
        };
        let (jobs, values) = run_blocking(render).await.map_err(Panicked)??;
        let _commit_lock = self.commit_lock.lock().await;
        if turn.cancel.is_cancelled() {
            return Err(TaskError::Cancelled);
        }
        let install = Install { namespace: self.namespace().clone(), module: module.clone(), jobs };
        let committed = self.scope.submit(install).await?;
        if !committed.output.is_empty() {
            self.state.lock().note_own_write(committed.index);
            self.log.write(&component.owner, "", &format!("wrote jobs: {}", committed.output.join(", ")));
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
        let component = self.component(module)?;
        let drained = {
            let mut state = self.state.lock();
            if !state.runtime(component).deleting {
                return Ok(Outcome::success());
            }
            let later =
                self.bundle.modules.iter().find(|other| other.order > component.order && state.runtime(other).deleting);
            if let Some(later) = later {
                return Ok(self.wait_for(&mut state, component, &format!("module {}", later.owner), turn));
            }
            let reason = std::mem::take(&mut state.runtime_mut(component).reason);
            self.disable(&mut state, component, reason)
        };
        for stopped in drained.iter().map(Drained::stopped).collect::<Vec<_>>() {
            stopped.await;
        }
        let _component_lock = self.lock_component(component, turn).await?;
        let release = self.scope.snapshot().release(self.namespace(), module).cloned();
        if let Some(release) = release {
            if self.state.lock().runtime(component).stage == StartupStage::New {
                let silent = self.stopping.child_token();
                silent.cancel();
                let hooks = self.load_hooks(component, &silent, turn).await?;
                let mut state = self.state.lock();
                let runtime = state.runtime_mut(component);
                (runtime.stage, runtime.hooks, runtime.lifetime) = (StartupStage::Startup(0), hooks, Some(silent));
            }
            if release.installed {
                self.run_phase(component, Phase::BeforeDeleteHelm, turn).await?;
            }
            let uninstall = |forget| Uninstall { namespace: self.namespace().clone(), module: module.clone(), forget };
            self.submit(uninstall(false)).await?;
            self.run_phase(component, Phase::AfterDeleteHelm, turn).await?;
            self.submit(uninstall(true)).await?;
            self.log.write(&component.owner, "", "the module was deleted");
        }
        let mut state = self.state.lock();
        let runtime = state.runtime_mut(component);
        runtime.forget_hooks();
        (runtime.deleting, runtime.blocked) = (false, false);
        state.metrics.forget(&component.owner);
        self.wake_sleepers(&mut state);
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

    /// Returns whether any of the hooks changed the values.
    async fn run_phase(&self, component: &Component, phase: Phase, turn: &Turn) -> Result<bool, TaskError> {
        let (hooks, mut changed) = (self.state.lock().runtime(component).hooks_for(phase), false);
        for hook in hooks {
            self.refresh(&hook, turn).await?;
            changed |= self.run_phase_hook(&hook, phase, turn).await?.values;
        }
        Ok(changed)
    }
}

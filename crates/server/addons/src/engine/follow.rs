//! Turns changes from outside into tasks: edits of the configuration, jobs that drift, removal, and operators'
//! requests.

use std::sync::{Arc, atomic::Ordering};

use tarpan_bundle::Component;
use tarpan_model::{addon::Removal, environment::Life};
use tarpan_state::{Snapshot, Table, Topic};

use super::{
    Engine,
    error::{DrainError, EngineError},
    state::EngineState,
    task::AddonTask,
};
use crate::stored::{self, StoredConfigError};

impl Engine {
    /// Returns when the stored bundle is no longer the one that this engine should run.
    pub async fn follow(&self) -> Result<(), EngineError> {
        let tables = [Table::Addons, Table::Environments, Table::Jobs];
        let changes = self.scope.watch(tables.map(|table| Topic::Within(table, self.namespace().clone())));
        loop {
            let commit_lock = self.commit_lock.lock().await;
            let view = self.scope.snapshot();
            let stored = view.bundle(self.namespace());
            if stored.is_none_or(|stored| stored.files_index != self.files_index || stored.removal == Removal::Forced) {
                return Ok(());
            }
            self.adopt_config(&view)?;
            self.reconcile(&view);
            drop((view, commit_lock));
            changes.changed().await;
        }
    }

    pub(super) fn is_to_be_removed(&self, view: &Snapshot) -> bool {
        view.bundle(self.namespace()).is_some_and(|stored| stored.removal != Removal::None)
            || view.environment(self.namespace()).is_none_or(|environment| environment.life != Life::Alive)
    }

    fn reconcile(&self, view: &Snapshot) {
        let mut state = self.state.lock();
        if !state.removing && self.is_to_be_removed(view) {
            state.removing = true;
            self.service.remove_everywhere(|task| {
                task.hook_run().is_some_and(|run| run.hook.component.owner.module().is_none())
            });
            self.reapply_flags(&mut state);
        }
        for component in &self.bundle.modules {
            let runtime = state.runtime(component);
            if runtime.runs_done == runtime.runs_requested
                && component.owner.module().is_some_and(|module| self.has_drifted(view, module))
            {
                self.request_run(&mut state, component);
            }
        }
    }

    /// Adopts the stored configuration, if it is newer. The caller holds the commit lock.
    pub(super) fn adopt_config(&self, view: &Snapshot) -> Result<(), StoredConfigError> {
        let mut state = self.state.lock();
        if view.addon_config(self.namespace()).is_none_or(|config| config.modify_index <= state.config_index) {
            return Ok(());
        }
        let (config, index) = stored::read_config(&self.control, view, self.namespace())?;
        let flags = state.flags(&self.bundle);
        let old = std::mem::replace(&mut state.config, config);
        state.config_index = index;
        let edited: Vec<_> =
            self.bundle.components().filter(|component| old[&component.key] != state.config[&component.key]).collect();
        let concerns_all =
            edited.iter().any(|component| component.has_enabled_script || component.owner.module().is_none());
        for component in edited {
            self.clear_failures(&mut state, component);
            if !concerns_all {
                self.request_run(&mut state, component);
            }
        }
        if concerns_all || flags != state.flags(&self.bundle) {
            self.reapply_flags(&mut state);
        }
        Ok(())
    }

    /// Modules whose flag is off are disabled at once, since one of their hooks may be what holds up `main`.
    fn reapply_flags(&self, state: &mut EngineState) {
        for (component, flag) in self.bundle.modules.iter().zip(state.flags(&self.bundle)) {
            if !flag && state.runtime(component).enabled {
                let reason = state.disabled_reason(component);
                self.disable(state, component, reason);
            }
        }
        self.restart_converge(state);
    }

    /// Resets the loop counters of a component that has failed or was halted, and retries its tasks.
    fn clear_failures(&self, state: &mut EngineState, component: &Component) {
        let runtime = state.runtime_mut(component);
        (runtime.reruns, runtime.halted) = (0, None);
        runtime.hooks.iter().for_each(|hook| hook.self_triggered_runs.store(0, Ordering::Relaxed));
        self.retry(&component.owner);
    }

    /// For a bundle that was applied again as it is.
    pub fn converge_again(&self) {
        let mut state = self.state.lock();
        self.bundle.components().for_each(|component| self.clear_failures(&mut state, component));
        self.restart_converge(&mut state);
    }

    /// Returns how many tasks were removed. Whoever waits for one of them goes on without it.
    ///
    /// Cancel-safe: what follows the removal runs in a task of its own, since nobody else knows of the removed tasks.
    pub async fn drain(self: &Arc<Self>, queue: &str) -> Result<Option<usize>, DrainError> {
        if !self.service.exists(queue) {
            return Ok(None);
        }
        let drained = self.service.drain(queue).ok_or(DrainError::MainQueue)?;
        let engine = self.clone();
        let cleanup = tokio::spawn(async move {
            drained.stopped().await;
            engine.abandon_tasks(&drained.tasks).map(|()| Some(drained.tasks.len()))
        });
        cleanup.await.map_err(DrainError::Interrupted)?
    }

    /// Releases whoever waits for these tasks, which will never run.
    fn abandon_tasks(&self, tasks: &[AddonTask]) -> Result<(), DrainError> {
        for task in tasks {
            match task {
                AddonTask::Hook(run) => self.complete_synchronizations(run),
                AddonTask::Run { module, .. } => {
                    let (component, mut state) = (self.component(module)?, self.state.lock());
                    let runtime = state.runtime_mut(component);
                    (runtime.runs_done, runtime.halted) =
                        (runtime.runs_requested, Some("its run was drained; apply the bundle to run it again".into()));
                    self.wake_sleepers(&mut state);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use tarpan_control::{Control, ControlSettings, ScopedStore};
    use tarpan_kit::CancellationToken;
    use tarpan_model::{addon, id::Namespace};
    use tarpan_store::Store;
    use tarpan_testkit::Scratch;
    use tarpan_wire::addon::File;

    use super::*;
    use crate::{
        AddonSettings,
        engine::task::{HookRun, Outcome, Turn},
        hook::{BindingContext, Hook, config::HookConfig},
        log::HookLog,
        watch::ObjectSource,
    };

    #[tokio::test]
    async fn a_dropped_drain_still_completes_the_synchronization_that_it_removed() {
        let ((store, writer), scratch, cancel) = (Store::in_memory(), Scratch::new(), CancellationToken::new());
        tokio::spawn(writer.run(CancellationToken::new()));
        let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
        let file = File { path: "modules/a/hooks/h".into(), executable: true, ..File::default() };
        let files = tarpan_bundle::files_from_upload(vec![file]).unwrap();
        let stored = Arc::new(addon::Bundle { files, removal: Removal::None, files_index: 1, modify_index: 1 });
        let users = tarpan_host::EnvironmentUsers::new(scratch.path());
        let settings =
            Arc::new(AddonSettings { folder: scratch.path().to_path_buf(), users, ..AddonSettings::default() });
        let namespace = Namespace::from("default");
        let (scope, log) = (Arc::new(ScopedStore::open(store, namespace.clone())), Arc::new(HookLog::new(namespace)));
        let engine = Engine::load(stored, scope, control, settings, log, &cancel).await.unwrap();

        let component = engine.bundle.modules[0].clone();
        let config = HookConfig::read(b"configVersion: v1\nwatch: [{kind: job, queue: q}]", &component.owner).unwrap();
        let hook = Arc::new(
            Hook::new(component, "hooks/h".into(), config, cancel, &Arc::default(), |_| Ok(ObjectSource::Jobs))
                .unwrap(),
        );
        let started = CancellationToken::new();
        let sign = started.clone();
        let stall = move |turn: Turn| {
            sign.cancel();
            async move {
                turn.cancel.cancelled().await;
                Outcome::success()
            }
        };
        engine.service.create_and_start("q", stall).unwrap();
        engine.enqueue(HookRun {
            pending_syncs: vec![0],
            ..HookRun::new(&hook, BindingContext::Synchronization(0).into())
        });
        started.cancelled().await;

        assert!(engine.drain("q").now_or_never().is_none(), "the task cannot have stopped yet");
        let synchronized = async {
            while !hook.watches[0].is_synchronized() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), synchronized).await.expect("the synchronization is complete");
    }
}

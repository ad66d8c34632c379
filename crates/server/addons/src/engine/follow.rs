//! Turns changes from outside into tasks: edits of the configuration, jobs that drift, removal, and operators' requests.

use std::sync::{Arc, atomic::Ordering};

use tarpan_bundle::Part;
use tarpan_model::{addon::Removal, environment::Life};
use tarpan_state::{Snapshot, Table, Topic};

use super::{
    Engine,
    error::{DrainError, EngineError},
    state::State,
    task::Task,
};
use crate::stored::{self, StoredConfigError};

impl Engine {
    /// Returns when the stored bundle is no longer the one that this engine should run.
    pub async fn follow(&self) -> Result<(), EngineError> {
        let tables = [Table::Addons, Table::Environments, Table::Jobs];
        let changes = self.scope.watch(tables.map(|table| Topic::Within(table, self.namespace().clone())));
        loop {
            let committing = self.committing.lock().await;
            let view = self.scope.snapshot();
            let stored = view.bundle(self.namespace());
            if stored.is_none_or(|stored| stored.files_index != self.files_index || stored.removal == Removal::Forced) {
                return Ok(());
            }
            self.adopt_config(&view)?;
            self.mend(&view);
            drop((view, committing));
            changes.changed().await;
        }
    }

    pub(super) fn is_to_be_removed(&self, view: &Snapshot) -> bool {
        view.bundle(self.namespace()).is_some_and(|stored| stored.removal != Removal::None)
            || view.environment(self.namespace()).is_none_or(|environment| environment.life != Life::Alive)
    }

    fn mend(&self, view: &Snapshot) {
        let mut state = self.state.lock();
        if !state.removing && self.is_to_be_removed(view) {
            state.removing = true;
            self.service
                .remove_everywhere(|task| task.hook_run().is_some_and(|run| run.hook.part.owner.module().is_none()));
            self.reconsider(&mut state);
        }
        for part in &self.bundle.modules {
            let unit = state.unit(part);
            if unit.done == unit.asked && part.owner.module().is_some_and(|module| self.has_drifted(view, module)) {
                self.request_run(&mut state, part);
            }
        }
    }

    /// Takes in the stored configuration, if it is newer. The caller holds the commit lock.
    pub(super) fn adopt_config(&self, view: &Snapshot) -> Result<(), StoredConfigError> {
        let mut state = self.state.lock();
        if view.addon_config(self.namespace()).is_none_or(|config| config.modify_index <= state.config_index) {
            return Ok(());
        }
        let (config, index) = stored::read_config(&self.control, view, self.namespace())?;
        let flags = state.flags(&self.bundle);
        let old = std::mem::replace(&mut state.config, config);
        state.config_index = index;
        let edited: Vec<_> = self.bundle.parts().filter(|part| old[&part.key] != state.config[&part.key]).collect();
        let concerns_all = edited.iter().any(|part| part.has_enabled_script || part.owner.module().is_none());
        for part in edited {
            self.forgive(&mut state, part);
            if !concerns_all {
                self.request_run(&mut state, part);
            }
        }
        if concerns_all || flags != state.flags(&self.bundle) {
            self.reconsider(&mut state);
        }
        Ok(())
    }

    /// Modules whose flag is off are silenced at once, since one of their hooks may be what holds up `main`.
    fn reconsider(&self, state: &mut State) {
        for (part, flag) in self.bundle.modules.iter().zip(state.flags(&self.bundle)) {
            if !flag && state.unit(part).enabled {
                let reason = state.why_off(part);
                self.switch_off(state, part, reason);
            }
        }
        self.restart_converge(state);
    }

    /// Gives a part that has failed or was stopped a fresh start.
    fn forgive(&self, state: &mut State, part: &Part) {
        let unit = state.unit_mut(part);
        (unit.laps, unit.halted) = (0, None);
        unit.hooks.iter().for_each(|hook| hook.echoes.store(0, Ordering::Relaxed));
        self.retry(&part.owner);
    }

    /// For a bundle that was applied again as it is.
    pub fn converge_again(&self) {
        let mut state = self.state.lock();
        self.bundle.parts().for_each(|part| self.forgive(&mut state, part));
        self.restart_converge(&mut state);
    }

    /// Answers how many tasks were removed. Whoever waits for one of them goes on without it.
    ///
    /// Cancel-safe: what follows the removal runs in a task of its own, since nobody else knows of the removed tasks.
    pub async fn drain(self: &Arc<Self>, queue: &str) -> Result<Option<usize>, DrainError> {
        if !self.service.exists(queue) {
            return Ok(None);
        }
        let drained = self.service.drain(queue).ok_or(DrainError::MainQueue)?;
        let engine = self.clone();
        let settling = tokio::spawn(async move {
            drained.stopped().await;
            engine.write_off(&drained.tasks).map(|()| Some(drained.tasks.len()))
        });
        settling.await.map_err(DrainError::Interrupted)?
    }

    /// Lets go whoever waits for these tasks, which will never run.
    fn write_off(&self, tasks: &[Task]) -> Result<(), DrainError> {
        for task in tasks {
            match task {
                Task::Hook(run) => self.settle(run),
                Task::Run { module, .. } => {
                    let (part, mut state) = (self.part(module)?, self.state.lock());
                    let unit = state.unit_mut(part);
                    (unit.done, unit.halted) =
                        (unit.asked, Some("its run was drained; apply the bundle to run it again".into()));
                    self.nudge(&mut state);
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
        Settings,
        engine::task::{HookRun, Outcome, Turn},
        hook::{Context, Hook, config::Config},
        log::Log,
        watch::Source,
    };

    #[tokio::test]
    async fn a_drain_that_is_dropped_still_settles_the_synchronization_that_it_removed() {
        let ((store, writer), scratch, cancel) = (Store::in_memory(), Scratch::new(), CancellationToken::new());
        tokio::spawn(writer.run(CancellationToken::new()));
        let control = Control::start(store.clone(), ControlSettings::default()).await.unwrap();
        let file = File { path: "modules/a/hooks/h".into(), executable: true, ..File::default() };
        let files = tarpan_bundle::accept(vec![file]).unwrap();
        let stored = Arc::new(addon::Bundle { files, removal: Removal::None, files_index: 1, modify_index: 1 });
        let users = tarpan_host::EnvironmentUsers::new(scratch.path());
        let settings = Arc::new(Settings { folder: scratch.path().to_path_buf(), users, ..Settings::default() });
        let namespace = Namespace::from("default");
        let (scope, log) = (Arc::new(ScopedStore::open(store, namespace.clone())), Arc::new(Log::new(namespace)));
        let engine = Engine::load(stored, scope, control, settings, log, &cancel).await.unwrap();

        let part = engine.bundle.modules[0].clone();
        let config = Config::read(b"configVersion: v1\nwatch: [{kind: job, queue: q}]", &part.owner).unwrap();
        let hook =
            Arc::new(Hook::new(part, "hooks/h".into(), config, cancel, &Arc::default(), |_| Ok(Source::Jobs)).unwrap());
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
        engine.enqueue(HookRun { owes: vec![0], ..HookRun::new(&hook, Context::Synchronization(0).into()) });
        started.cancelled().await;

        assert!(engine.drain("q").now_or_never().is_none(), "the task cannot have stopped yet");
        let settled = async {
            while !hook.watches[0].is_synchronized() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(10), settled).await.expect("the synchronization is settled");
    }
}

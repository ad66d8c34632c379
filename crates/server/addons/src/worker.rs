//! The add-on worker of each environment: it runs an engine for whichever bundle is stored.
//!
//! Invariant: an environment without a bundle costs one sleeping task, and no timer or file.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tarpan_control::{Control, EnvironmentWorker, ScopedStore};
use tarpan_files::run_blocking;
use tarpan_kit::{CancellationToken, Exit, WorkerResult};
use tarpan_model::{
    addon::{Bundle, Removal},
    environment::Life,
    id::Namespace,
};
use tarpan_state::{
    Table, Topic,
    command::{ADDON_WORKER, ForgetBundle},
};

use crate::{
    Addons, Panicked,
    engine::{Engine, EngineError},
    handle::EnvironmentAddons,
    hook::process::HookRunner,
    log::HookLog,
};

#[derive(Clone)]
struct AddonWorker {
    addons: Addons,
    control: Control,
}

impl Addons {
    pub fn worker(&self, control: Control) -> Arc<dyn EnvironmentWorker> {
        Arc::new(AddonWorker { addons: self.clone(), control })
    }
}

impl EnvironmentWorker for AddonWorker {
    fn name(&self) -> String {
        ADDON_WORKER.into()
    }

    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        Box::pin(self.clone().work(scope, cancel))
    }
}

impl AddonWorker {
    async fn work(self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> WorkerResult {
        let namespace = scope.environment();
        let changes =
            scope.watch([Table::Addons, Table::Environments].map(|table| Topic::Within(table, namespace.clone())));
        while !cancel.is_cancelled() {
            let (stored, is_alive) = {
                let view = scope.snapshot();
                (view.bundle(namespace).cloned(), view.environment(namespace).is_some_and(|it| it.life == Life::Alive))
            };
            let is_enabled = self.addons.are_enabled();
            // The boxes keep an idle worker small.
            match stored {
                Some(stored) if stored.removal == Removal::Forced || !is_enabled && !is_alive => {
                    Box::pin(
                        scope.submit(ForgetBundle { namespace: namespace.clone(), files_index: stored.files_index }),
                    )
                    .await?;
                }
                Some(stored) if is_enabled => Box::pin(self.serve(stored, &scope, &cancel)).await?,
                _ => {
                    self.addons.environments.lock().remove(namespace);
                    cancel.run_until_cancelled(changes.changed()).await;
                }
            }
        }
        self.addons.environments.lock().remove(namespace);
        Ok(Exit::Stopped)
    }

    /// Runs one bundle until it is replaced or removed.
    async fn serve(
        &self,
        stored: Arc<Bundle>,
        scope: &Arc<ScopedStore>,
        cancel: &CancellationToken,
    ) -> Result<(), Arc<EngineError>> {
        let (namespace, settings, files_index) =
            (scope.environment().clone(), self.addons.settings.clone(), stored.files_index);
        let log = self.environment(&namespace, |environment| environment.log.clone());
        let show = |engine| self.environment(&namespace, |environment| environment.engine = engine);
        let served =
            match Engine::load(stored, scope.clone(), self.control.clone(), settings.clone(), log, cancel).await {
                Ok(engine) => {
                    let run = async {
                        engine.start()?;
                        show(Some((files_index, Ok(engine.clone()))));
                        engine.follow().await
                    };
                    // Cancel-safe: following only reads the store and queues tasks.
                    let followed = cancel.run_until_cancelled(run).await;
                    engine.stop().await;
                    followed.unwrap_or(Ok(()))
                }
                Err(error) => Err(error),
            };
        let served = served.map_err(Arc::new);
        show(served.clone().err().map(|error| (files_index, Err(error))));
        let clear = move || HookRunner::clear(&settings, &namespace).map_err(EngineError::RemoveFiles);
        let cleared = run_blocking(clear).await.unwrap_or_else(|error| Err(Panicked(error).into()));
        served.and(cleared.map_err(Arc::new))
    }

    fn environment<R>(&self, namespace: &Namespace, visit: impl FnOnce(&mut EnvironmentAddons) -> R) -> R {
        let new = || EnvironmentAddons { log: Arc::new(HookLog::new(namespace.clone())), engine: None };
        visit(self.addons.environments.lock().entry(namespace.clone()).or_insert_with(new))
    }
}

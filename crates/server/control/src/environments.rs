//! The environment manager.
//!
//! Invariant: an environment that is alive or dying has exactly one set of workers, and its record is removed only
//! after they have stopped. No worker's failure is fatal, so none affects another environment.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tarpan_kit::{CancellationToken, Exit, Supervisor, WorkerReport, WorkerResult};
use tarpan_model::{environment::Life, id::Namespace};
use tarpan_state::{Snapshot, Table, Topic, command::RemoveEnvironment};
use tarpan_store::Store;

use crate::{ScopedStore, control::supervisor, decide::Decider, runner::DeciderRunner};

/// How long a dead environment that left something behind stays, so that whoever follows it can read what.
const DEAD_RECORD_KEPT: Duration = Duration::from_secs(2);

/// Something of which every environment gets one.
pub trait EnvironmentWorker: Send + Sync {
    fn name(&self) -> String;

    /// An environment that is not served gets no such worker.
    fn serves(&self, _environment: &Namespace) -> bool {
        true
    }

    /// Works until it is cancelled. After an error or a panic it is run again, with a new scope.
    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult>;
}

/// A decider as a worker of each environment.
pub(crate) struct DeciderWorker {
    pub(crate) name: &'static str,
    pub(crate) runner: DeciderRunner,
    pub(crate) new_decider: Arc<dyn Fn(Namespace) -> Box<dyn Decider> + Send + Sync>,
}

impl EnvironmentWorker for DeciderWorker {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        let decider = (self.new_decider)(scope.environment().clone());
        Box::pin(DeciderRunner { scope: Some(scope), ..self.runner.clone() }.run(decider, cancel))
    }
}

/// The supervisor of each environment's workers, for reports.
#[derive(Clone, Default)]
pub(crate) struct EnvironmentSupervisors(Arc<Mutex<HashMap<Namespace, Supervisor<String>>>>);

impl EnvironmentSupervisors {
    pub(crate) fn report(&self, environment: &Namespace) -> Vec<WorkerReport<String>> {
        self.0.lock().get(environment).map(Supervisor::report).unwrap_or_default()
    }
}

#[derive(Clone)]
pub(crate) struct EnvironmentManager {
    store: Store,
    workers: Arc<[Arc<dyn EnvironmentWorker>]>,
    supervisors: EnvironmentSupervisors,
}

impl EnvironmentManager {
    pub(crate) fn new(
        store: Store,
        workers: Vec<Arc<dyn EnvironmentWorker>>,
        supervisors: EnvironmentSupervisors,
    ) -> Self {
        Self { store, workers: workers.into(), supervisors }
    }

    /// Follows the environments until it is cancelled, and then stops and awaits all their workers.
    pub(crate) async fn run(self, cancel: CancellationToken) -> WorkerResult {
        let supervisors = supervisor("environments");
        let watch = self.store.watch([Topic::Table(Table::Environments)]);
        let mut seen = Snapshot::default();
        loop {
            let view = self.store.snapshot().environments_only();
            for name in view.environments_changed_since(&seen) {
                let [was, is] = [&seen, &view].map(|view| view.environment(name).map(|row| row.create_index));
                // One that was removed and created again between two reads gets new workers, after the old ones have
                // stopped.
                if was != is {
                    supervisors.stop(name);
                }
                if is.is_some() {
                    let (manager, environment) = (self.clone(), name.clone());
                    supervisors.start(name.clone(), move |cancel| {
                        manager.clone().run_environment(environment.clone(), cancel)
                    })?;
                }
            }
            seen = view;
            if cancel.run_until_cancelled(watch.changed()).await.is_none() {
                supervisors.shutdown().await?;
                return Ok(Exit::Stopped);
            }
        }
    }

    async fn run_environment(self, name: Namespace, cancel: CancellationToken) -> WorkerResult {
        let own_workers = supervisor(&format!("environment {name}"));
        for worker in self.workers.iter().filter(|worker| worker.serves(&name)) {
            let (worker, store, name) = (worker.clone(), self.store.clone(), name.clone());
            let open = move || std::future::ready(Ok(ScopedStore::open(store.clone(), name.clone())));
            own_workers.start_with(worker.name(), open, move |scope, cancel| worker.run(scope, cancel))?;
        }
        self.supervisors.0.lock().insert(name.clone(), own_workers.clone());
        let death = cancel.run_until_cancelled(self.death(&name)).await;
        if let Err(error) = own_workers.shutdown().await {
            tracing::warn!(environment = %name, %error, "workers had to be abandoned");
        }
        self.supervisors.0.lock().remove(&name);

        if let Some(left_behind) = death {
            if !left_behind.is_empty() {
                tracing::warn!(
                    environment = %name,
                    ?left_behind,
                    "an environment was destroyed with things left behind"
                );
                cancel.run_until_cancelled(tokio::time::sleep(DEAD_RECORD_KEPT)).await;
            }
            cancel.run_until_cancelled(Box::pin(self.store.submit(RemoveEnvironment(name)))).await.transpose()?;
            cancel.cancelled().await;
        }
        Ok(Exit::Stopped)
    }

    /// Waits until the environment is dead, and returns what it left behind.
    async fn death(&self, name: &Namespace) -> Vec<String> {
        let watch = self.store.watch([Topic::Within(Table::Environments, name.clone())]);
        loop {
            if let Some(dead) = self.store.snapshot().environment(name).filter(|row| row.life == Life::Dead) {
                return dead.left_behind.clone();
            }
            watch.changed().await;
        }
    }
}

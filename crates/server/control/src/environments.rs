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

use crate::{ScopedStore, control::supervisor, decide::Decider, shell::Shell};

/// How long a dead environment that left something behind stays, so that whoever follows it can read what.
const LAST_WORDS: Duration = Duration::from_secs(2);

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
    pub(crate) shell: Shell,
    pub(crate) new_decider: Arc<dyn Fn(Namespace) -> Box<dyn Decider> + Send + Sync>,
}

impl EnvironmentWorker for DeciderWorker {
    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        let decider = (self.new_decider)(scope.environment().clone());
        Box::pin(Shell { scope: Some(scope), ..self.shell.clone() }.run(decider, cancel))
    }
}

/// The supervisor of each environment's workers, for reports.
#[derive(Clone, Default)]
pub(crate) struct Crews(Arc<Mutex<HashMap<Namespace, Supervisor<String>>>>);

impl Crews {
    pub(crate) fn report(&self, environment: &Namespace) -> Vec<WorkerReport<String>> {
        self.0.lock().get(environment).map(Supervisor::report).unwrap_or_default()
    }
}

#[derive(Clone)]
pub(crate) struct Manager {
    store: Store,
    workers: Arc<[Arc<dyn EnvironmentWorker>]>,
    crews: Crews,
}

impl Manager {
    pub(crate) fn new(store: Store, workers: Vec<Arc<dyn EnvironmentWorker>>, crews: Crews) -> Self {
        Self { store, workers: workers.into(), crews }
    }

    /// Follows the environments until it is cancelled, and then stops and awaits all their workers.
    pub(crate) async fn run(self, cancel: CancellationToken) -> WorkerResult {
        let crews = supervisor("environments");
        let watch = self.store.watch([Topic::Table(Table::Environments)]);
        let mut seen = Snapshot::default();
        loop {
            let view = self.store.snapshot().environments_only();
            for name in view.environments_changed_since(&seen) {
                let [was, is] = [&seen, &view].map(|view| view.environment(name).map(|row| row.create_index));
                // One that was removed and created again between two reads gets new workers, after the old ones have
                // stopped.
                if was != is {
                    crews.stop(name);
                }
                if is.is_some() {
                    let (manager, environment) = (self.clone(), name.clone());
                    crews.start(name.clone(), move |cancel| manager.clone().run_crew(environment.clone(), cancel))?;
                }
            }
            seen = view;
            if cancel.run_until_cancelled(watch.changed()).await.is_none() {
                crews.shutdown().await?;
                return Ok(Exit::Stopped);
            }
        }
    }

    async fn run_crew(self, name: Namespace, cancel: CancellationToken) -> WorkerResult {
        let crew = supervisor(&format!("environment {name}"));
        for worker in self.workers.iter().filter(|worker| worker.serves(&name)) {
            let (worker, store, name) = (worker.clone(), self.store.clone(), name.clone());
            let open = move || std::future::ready(Ok(ScopedStore::open(store.clone(), name.clone())));
            crew.start_with(worker.name(), open, move |scope, cancel| worker.run(scope, cancel))?;
        }
        self.crews.0.lock().insert(name.clone(), crew.clone());
        let death = cancel.run_until_cancelled(self.death(&name)).await;
        if let Err(error) = crew.shutdown().await {
            tracing::warn!(environment = %name, %error, "workers had to be abandoned");
        }
        self.crews.0.lock().remove(&name);

        if let Some(left_behind) = death {
            if !left_behind.is_empty() {
                tracing::warn!(environment = %name, ?left_behind, "an environment was destroyed with things left behind");
                cancel.run_until_cancelled(tokio::time::sleep(LAST_WORDS)).await;
            }
            cancel.run_until_cancelled(Box::pin(self.store.submit(RemoveEnvironment(name)))).await.transpose()?;
            cancel.cancelled().await;
        }
        Ok(Exit::Stopped)
    }

    /// Waits until the environment is dead, and answers with what it left behind.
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

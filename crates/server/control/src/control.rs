//! The handle that the agent and the API hold, and one term of leadership.

use std::{
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tarpan_kit::{
    Backoff, BatchOptions, Batcher, BoxError, CancellationToken, Exit, Supervisor, WorkerReport, supervisor::Key,
};
use tarpan_link::{Call, CallError, EncodedJobs, Stream, Transport};
use tarpan_model::{
    Labels,
    cluster::Format,
    id::{Namespace, NodeId, VariablePath},
    keyring::Sealed,
    time::Nanos,
    variable::Variable,
};
use tarpan_state::command::Retention;
use tarpan_store::{Store, SubmitError};

use crate::{
    ControlSettings, KeyError,
    access::{PeerIdentity, RightsCache},
    collector,
    decide::{self, DeciderFactory, DeciderSpec},
    environments::{DeciderWorker, EnvironmentManager, EnvironmentSupervisors, EnvironmentWorker},
    keyring::Keyring,
    leader_clock::LeaderClock,
    leadership::CurrentTerm,
    metrics::Metrics,
    nodes::{self, LivenessDecider, MismatchedNodes, NodeRegistry, RefusedNode, Reports, TakeoverDetector},
    planner::Planner,
    runner::{DeciderRunner, MergedTransitions},
    trust::CaCache,
    upgrade,
};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("cannot write the cluster's first records")]
    Store(#[from] SubmitError),
}

/// What the crates above this one add to the leader's work.
#[derive(Clone, Default)]
pub struct ExtraWorkers {
    pub deciders: Vec<DeciderSpec>,
    /// Those that do I/O of their own, and so cannot be deciders.
    pub per_environment: Vec<Arc<dyn EnvironmentWorker>>,
}

#[derive(Debug, thiserror::Error)]
#[error("two workers are named {0:?}; give the decider another name")]
struct DuplicateWorker(&'static str);

/// Clones share everything.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<ControlState>);

pub(crate) struct ControlState {
    pub(crate) store: Store,
    pub(crate) current_term: CurrentTerm,
    pub(crate) settings: ControlSettings,
    pub(crate) keyring: Keyring,
    pub(crate) authorities: CaCache,
    pub(crate) registry: Arc<NodeRegistry>,
    pub(crate) time: Arc<LeaderClock>,
    pub(crate) takeover: TakeoverDetector,
    pub(crate) mismatched: MismatchedNodes,
    pub(crate) reports: Reports,
    pub(crate) encoded_jobs: EncodedJobs,
    pub(crate) link_turns: nodes::LinkTurns,
    pub(crate) rights_cache: RightsCache,
    pub(crate) metrics: Arc<Metrics>,
    /// Those of the present term, for reports. Weak, since they must stop when its future is dropped.
    own_workers: Mutex<Weak<Supervisor<&'static str>>>,
    own_workers_started: Mutex<Option<tarpan_model::time::Timestamp>>,
    supervisors: EnvironmentSupervisors,
}

impl Control {
    /// A server with a log of its own begins its term at once, so the store's writer must be running.
    pub async fn start(store: Store, settings: ControlSettings) -> Result<Self, StartError> {
        let keyring = Keyring::new(settings.key_file.as_deref())?;
        let time = Arc::new(LeaderClock::new(store.clone(), settings.timeouts()));
        let (registry, current_term) = (Arc::new(NodeRegistry::new(settings.timeouts())), CurrentTerm::none());
        let control = Self(Arc::new(ControlState {
            store,
            current_term,
            settings,
            keyring,
            authorities: CaCache::default(),
            registry,
            time,
            takeover: TakeoverDetector::default(),
            mismatched: MismatchedNodes::default(),
            reports: Reports::default(),
            encoded_jobs: EncodedJobs::default(),
            link_turns: nodes::LinkTurns::default(),
            rights_cache: RightsCache::default(),
            metrics: Arc::default(),
            own_workers: Mutex::default(),
            own_workers_started: Mutex::default(),
            supervisors: EnvironmentSupervisors::default(),
        }));
        if control.0.store.cluster().is_none() {
            control.begin_term().await?;
        }
        Ok(control)
    }

    /// Runs the leader's workers in each of this server's terms until it is cancelled, and then stops and awaits them.
    pub async fn run(&self, cancel: CancellationToken) -> Result<(), BoxError> {
        self.run_with(ExtraWorkers::default(), cancel).await
    }

    pub(crate) async fn run_term(&self, extra: ExtraWorkers, cancel: CancellationToken) -> Result<(), BoxError> {
        let store = self.0.store.clone();
        let (transitions, committer) = Batcher::new(BatchOptions::default());
        let time = self.0.time.clone();
        let planner = Planner::new(store.clone(), time.clone(), self.0.metrics.clone());
        let runner = DeciderRunner { store: store.clone(), scope: None, time: time.clone(), planner, transitions };
        let workers = Arc::new(supervisor("leader"));
        *self.0.own_workers.lock() = Arc::downgrade(&workers);
        *self.0.own_workers_started.lock() = Some(tarpan_model::time::Timestamp::now());

        workers.start("clock", move |cancel| time.clone().run(cancel))?;
        workers.start_once("transitions", move |cancel| async move {
            let store = &store;
            Ok(committer
                .run(cancel, |MergedTransitions(update)| async move { store.submit(update).await.map(drop) })
                .await?)
        })?;
        let Self(inner) = self.clone();
        workers.start_once("reports", move |cancel| async move { inner.reports.run(&inner.store, cancel).await })?;
        let planner = runner.planner.clone();
        workers.start("fleet", move |cancel| planner.clone().follow_nodes(cancel))?;
        if self.0.store.snapshot().format() < Format::CURRENT {
            let Self(inner) = self.clone();
            workers.start("upgrade", move |cancel| upgrade::run(inner.clone(), cancel))?;
        }
        let control = self.clone();
        workers.start("collection", move |cancel| {
            let Self(inner) = control.clone();
            async move {
                let interval = inner.settings.gc_interval.max(Nanos::millis(100)).to_std();
                while cancel.run_until_cancelled(tokio::time::sleep(interval)).await.is_some() {
                    cancel
                        .run_until_cancelled(collector::sweep(&inner.store, inner.settings.retention))
                        .await
                        .transpose()?;
                }
                Ok(Exit::Stopped)
            }
        })?;
        let control = self.clone();
        workers.start("early collection", move |cancel| {
            let Self(inner) = control.clone();
            async move {
                let collecting = collector::make_room(&inner.store, inner.settings.retention);
                cancel.run_until_cancelled(collecting).await.transpose()?;
                Ok(Exit::Stopped)
            }
        })?;
        self.start_deciders(&workers, &runner, extra)?;
        Ok(workers.run(cancel).await?)
    }

    /// Starts the cluster's deciders, and the manager that runs each environment's deciders and other workers.
    fn start_deciders(
        &self,
        workers: &Supervisor<&'static str>,
        runner: &DeciderRunner,
        extra: ExtraWorkers,
    ) -> Result<(), BoxError> {
        const MANAGER: &str = "environments";
        let registry = self.0.registry.clone();
        let decider =
            LivenessDecider { registry: registry.clone(), time: runner.time.clone(), store: runner.store.clone() };
        let liveness = DeciderSpec::for_cluster("liveness", move || decider.clone());
        let mut per_environment = extra.per_environment;
        for DeciderSpec { name, factory } in decide::built_in().into_iter().chain([liveness]).chain(extra.deciders) {
            let runner = runner.clone();
            match factory {
                DeciderFactory::Cluster(new_decider) if name != MANAGER && workers.state(&name).is_none() => {
                    workers.start(name, move |cancel| runner.clone().run(new_decider(), cancel))?;
                }
                DeciderFactory::EachEnvironment(new_decider) if per_environment.iter().all(|it| it.name() != name) => {
                    per_environment.push(Arc::new(DeciderWorker { name, runner, new_decider }));
                }
                // A supervisor would silently ignore it.
                DeciderFactory::Cluster(_) | DeciderFactory::EachEnvironment(_) => {
                    return Err(DuplicateWorker(name).into());
                }
            }
        }
        let manager = EnvironmentManager::new(runner.store.clone(), per_environment, self.0.supervisors.clone());
        Ok(workers.start(MANAGER, move |cancel| {
            let (manager, registry) = (manager.clone(), registry.clone());
            async move {
                cancel.run_until_cancelled(registry.first_dials()).await;
                manager.run(cancel).await
            }
        })?)
    }

    /// How the workers of an environment are doing, by name.
    pub fn workers(&self, environment: &Namespace) -> Vec<WorkerReport<String>> {
        self.0.supervisors.report(environment)
    }

    /// How the workers that serve the whole cluster are doing.
    pub fn own_workers(&self) -> Vec<WorkerReport<&'static str>> {
        self.0.own_workers.lock().upgrade().map(|workers| workers.report()).unwrap_or_default()
    }

    /// When the workers of this server's term were started. `None` unless it leads.
    pub fn own_workers_started(&self) -> Option<tarpan_model::time::Timestamp> {
        self.term().and(*self.0.own_workers_started.lock())
    }

    /// Serves the connection of a node that has shown no certificate, until it ends.
    pub async fn serve_node(&self, transport: Transport, cancel: CancellationToken) -> Option<RefusedNode> {
        cancel.run_until_cancelled(pin!(nodes::serve(&self.0, transport, PeerIdentity::Unproven))).await?
    }

    /// The same for a node that is in this process, or has shown a node's certificate of the operator's CA.
    pub async fn serve_trusted_node(&self, transport: Transport, cancel: CancellationToken) -> Option<RefusedNode> {
        cancel.run_until_cancelled(pin!(nodes::serve(&self.0, transport, PeerIdentity::Trusted))).await?
    }

    /// Starts a call on a node, over the connection that the node keeps.
    pub async fn call(&self, node: NodeId, call: Call) -> Result<Stream, CallError> {
        let unreachable =
            |why: &dyn std::fmt::Display| CallError::Unreachable(format!("cannot reach node {node}: {why}"));
        let outbox = self.0.registry.outbox(node).ok_or_else(|| unreachable(&"it is not connected"))?;
        let environment =
            call.alloc().and_then(|id| Some(self.0.store.snapshot().alloc(id)?.job_key.namespace.clone()));
        outbox.call(call, environment.as_ref()).await.map_err(|error| match error {
            tarpan_link::LinkError::OverCap(over) => CallError::TooMany(over.to_string()),
            _ => unreachable(&error),
        })
    }

    /// Encrypts a variable's items.
    pub fn seal(&self, namespace: &Namespace, path: &VariablePath, items: &Labels) -> Result<Sealed, KeyError> {
        self.0.keyring.seal(&self.0.store.snapshot(), namespace, path, items)
    }

    /// Decrypts a variable's items.
    pub fn open(&self, variable: &Variable) -> Result<Labels, KeyError> {
        self.0.keyring.open(&self.0.store.snapshot(), variable)
    }

    /// Deletes now every record that nothing needs any more, however young.
    pub async fn collect_garbage(&self) -> Result<(), SubmitError> {
        collector::sweep(&self.0.store, Retention::NONE).await
    }
}

/// Restarts come quickly at first, since the usual cause is a moment of disk trouble.
pub(crate) fn supervisor<K: Key>(name: &str) -> Supervisor<K> {
    Supervisor::builder(name).backoff(Backoff::new(Duration::from_millis(250), Duration::from_secs(30))).build()
}

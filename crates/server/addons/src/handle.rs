//! The handle that the agent and the API hold.

use std::{collections::HashMap, fmt, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tarpan_bundle::UnknownModule;
use tarpan_model::id::Namespace;
use tarpan_state::Snapshot;
use tarpan_text::error_chain;
use tarpan_wire::addon::{LogLine, Queue, State, Status};

use crate::{
    engine::{DrainError, Engine, EngineError},
    log::HookLog,
};

#[derive(Debug, Clone)]
pub struct AddonSettings {
    /// If false, no bundle is accepted and no hook runs.
    pub enabled: bool,
    pub hook_timeout: Duration,
    pub hook_limits: tarpan_sandbox::HookLimits,
    /// If `None`, hooks can reach every address that the server can.
    pub network: Option<Arc<crate::HookNetwork>>,
    /// Where bundles are unpacked. Nothing in it needs to outlast the agent.
    pub folder: PathBuf,
    /// The API, as hooks reach it.
    pub address: String,
    /// What hooks verify the API's certificate with.
    pub ca_file: Option<PathBuf>,
    pub admission: tarpan_admission::AdmissionSettings,
    /// The users that hooks run as under a root agent.
    pub users: tarpan_host::EnvironmentUsers,
    /// The agent's own files and directories, which hooks then do not see.
    pub hidden: Vec<PathBuf>,
}

impl Default for AddonSettings {
    fn default() -> Self {
        Self {
            enabled: false,
            hook_timeout: Duration::from_secs(300),
            hook_limits: Default::default(),
            network: None,
            folder: PathBuf::new(),
            address: String::new(),
            ca_file: None,
            admission: Default::default(),
            users: tarpan_host::EnvironmentUsers::new(&PathBuf::new()),
            hidden: Vec::new(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ValuesUnavailable {
    #[error("no add-ons are running in environment {0:?}")]
    NotRunning(Namespace),
    #[error(transparent)]
    UnknownModule(#[from] UnknownModule),
}

type Loaded = Result<Arc<Engine>, Arc<EngineError>>;

/// The log and engine of an environment that has a bundle.
#[derive(Clone)]
pub(crate) struct EnvironmentAddons {
    pub log: Arc<HookLog>,
    /// The `files_index` of the bundle, with its engine or the reason why it could not be run.
    pub engine: Option<(u64, Loaded)>,
}

/// The add-ons of all environments. Clones share them.
#[derive(Clone, Default)]
pub struct Addons {
    pub(crate) settings: Arc<AddonSettings>,
    pub(crate) environments: Arc<Mutex<HashMap<Namespace, EnvironmentAddons>>>,
}

impl fmt::Debug for Addons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Addons").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl Addons {
    pub fn new(settings: AddonSettings) -> Self {
        Self { settings: Arc::new(settings), environments: Arc::default() }
    }

    pub fn are_enabled(&self) -> bool {
        self.settings.enabled
    }

    fn engine(&self, namespace: &Namespace) -> Option<Arc<Engine>> {
        self.environments.lock().get(namespace)?.engine.clone()?.1.ok()
    }

    pub fn status(&self, view: &Snapshot, namespace: &Namespace) -> Status {
        let only = |state| Status { state, ..Status::default() };
        let Some(stored) = view.bundle(namespace) else { return only(State::None) };
        let engine = self.environments.lock().get(namespace).and_then(|environment| environment.engine.clone());
        match engine.filter(|(index, _)| *index == stored.files_index) {
            _ if stored.removal == tarpan_model::addon::Removal::Forced => only(State::Removing),
            _ if !self.are_enabled() => only(State::Off),
            None => only(State::Converging),
            Some((_, Ok(engine))) => engine.status(view),
            Some((_, Err(error))) => Status { error: error_chain(&error), ..only(State::Failing) },
        }
    }

    pub fn queues(&self, namespace: &Namespace) -> Vec<Queue> {
        self.engine(namespace).map(|engine| engine.queues()).unwrap_or_default()
    }

    /// The merged values that a module sees, or those of all.
    pub fn values(&self, namespace: &Namespace, module: Option<&str>) -> Result<Value, ValuesUnavailable> {
        let engine = self.engine(namespace).ok_or_else(|| ValuesUnavailable::NotRunning(namespace.clone()))?;
        Ok(engine.values(module)?)
    }

    pub fn logs(&self, namespace: &Namespace, after: u64) -> Vec<LogLine> {
        let log = self.environments.lock().get(namespace).map(|environment| environment.log.clone());
        log.map(|log| log.after(after)).unwrap_or_default()
    }

    /// The metrics that hooks have written, in Prometheus's text format.
    pub fn metrics(&self, namespace: &Namespace) -> String {
        self.engine(namespace).map(|engine| engine.metrics()).unwrap_or_default()
    }

    /// Returns how many tasks were removed, or `None` if there is no such queue.
    pub async fn drain(&self, namespace: &Namespace, queue: &str) -> Result<Option<usize>, DrainError> {
        match self.engine(namespace) {
            Some(engine) => engine.drain(queue).await,
            None => Ok(None),
        }
    }

    /// Converges the stored bundle again if it is running already, and retries at once what has failed.
    pub fn converge_again(&self, view: &Snapshot, namespace: &Namespace) {
        let is_current =
            |engine: &Arc<Engine>| view.bundle(namespace).is_some_and(|it| it.files_index == engine.files_index);
        if let Some(engine) = self.engine(namespace).filter(is_current) {
            engine.converge_again();
        }
    }
}

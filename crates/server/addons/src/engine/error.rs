//! Why an engine, one of its tasks or a hook's run fails. Each reads as one sentence together with its causes.

use std::io;

use tarpan_bundle::{
    BundleError, Owner, RenderError, UnknownModule, ValuesError,
    document::{DocumentError, NotUtf8},
    values::PatchError,
};
use tarpan_kit::{queues::QueueError, supervisor::ShuttingDown};
use tarpan_store::SubmitError;

use super::{commit::MAX_OVERLAY_BYTES, converge::ENABLED_RESULT, startup::MAX_BINDINGS};
use crate::{
    Panicked,
    hook::{
        ContextError, UnwatchableKind, config::HookConfigError, metrics::MetricsError, objects::ObjectError,
        process::ProcessError,
    },
    jq::JqError,
    stored::StoredConfigError,
    watch::WatchError,
};

/// Ends the engine. Its worker starts another after a backoff.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error(transparent)]
    StoredConfig(#[from] StoredConfigError),
    #[error(transparent)]
    Unpack(#[from] ProcessError),
    #[error("cannot remove the bundle's files")]
    RemoveFiles(#[source] io::Error),
    #[error(transparent)]
    ShuttingDown(#[from] ShuttingDown),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

/// Fails one task. Its queue retries it.
#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error("it was cancelled")]
    Cancelled,
    #[error("hook {path} ({binding})")]
    Hook { path: String, binding: String, source: Box<HookError> },
    #[error("module {module}: script enabled")]
    EnabledScript { module: Owner, source: Box<HookError> },
    #[error(transparent)]
    UnknownModule(#[from] UnknownModule),
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    ShuttingDown(#[from] ShuttingDown),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

impl TaskError {
    pub fn hook(path: &str, binding: &str, error: impl Into<HookError>) -> Self {
        Self::Hook { path: path.into(), binding: binding.into(), source: Box::new(error.into()) }
    }
}

/// Fails the loading or one run of a hook, or of an `enabled` script.
#[derive(Debug, thiserror::Error)]
pub enum HookError {
    #[error("it was cancelled")]
    Cancelled,
    #[error(transparent)]
    Process(#[from] ProcessError),
    #[error(transparent)]
    Config(#[from] HookConfigError),
    #[error("the hooks of one environment may have {MAX_BINDINGS} watches and schedules")]
    TooManyBindings,
    #[error(transparent)]
    UnwatchableKind(#[from] UnwatchableKind),
    #[error(transparent)]
    Jq(#[from] JqError),
    #[error(transparent)]
    Watch(#[from] WatchError),
    #[error(transparent)]
    Context(#[from] ContextError),
    #[error(transparent)]
    NotUtf8(#[from] NotUtf8),
    #[error("it must write true or false to {ENABLED_RESULT}, not {0:.50?}")]
    EnabledResult(String),
    #[error(transparent)]
    ReadMetrics(DocumentError),
    #[error(transparent)]
    ReadObjects(ObjectError),
    #[error(transparent)]
    ReadPatch(PatchError),
    #[error(transparent)]
    Metrics(#[from] MetricsError),
    #[error("{file}")]
    Objects { file: &'static str, source: ObjectError },
    #[error("{file}")]
    Patch { file: &'static str, source: PatchError },
    #[error("{file}")]
    Values { file: &'static str, source: Box<ValuesError> },
    #[error("the hooks of one environment may set {} MiB of values", MAX_OVERLAY_BYTES >> 20)]
    OverlayTooLarge,
    #[error(transparent)]
    StoredConfig(#[from] StoredConfigError),
    #[error("its changes were refused")]
    Refused(#[source] SubmitError),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

#[derive(Debug, thiserror::Error)]
pub enum DrainError {
    #[error("the main queue cannot be drained; disable the module whose tasks should go")]
    MainQueue,
    #[error("the drain was cut short")]
    Interrupted(#[source] tokio::task::JoinError),
    #[error(transparent)]
    UnknownModule(#[from] UnknownModule),
}

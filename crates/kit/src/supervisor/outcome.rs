//! The results, errors and states of workers and supervisors.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// Any error. `?` converts to it, also from strings and `anyhow`.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// How one run of a worker ends.
pub type WorkerResult = Result<Exit, BoxError>;

/// Why a worker returned without an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It was told to stop. If nobody told it to, this is a [`WorkerError::Quit`] and it is restarted.
    Stopped,
    /// Its work is complete: the supervisor forgets its key.
    Finished,
}

/// How one run of a worker failed. Its text holds the whole chain of causes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum WorkerError {
    /// It returned this error, or its resource could not be opened.
    Failed(Arc<dyn Error + Send + Sync>),
    /// It panicked with this message.
    Panicked(String),
    /// It returned [`Exit::Stopped`] though nobody had told it to stop.
    Quit,
    /// It was still running at the end of a shutdown's grace period, and was dropped.
    Stuck,
}

impl WorkerError {
    /// The first error of type `E` among the one that the worker returned and its causes.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        match self {
            Self::Failed(error) => causes(&**error).find_map(|cause| cause.downcast_ref()),
            Self::Panicked(_) | Self::Quit | Self::Stuck => None,
        }
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

impl fmt::Display for WorkerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => {
                write!(f, "{error}")?;
                causes(&**error).skip(1).try_for_each(|cause| write!(f, ": {cause}"))
            }
            Self::Panicked(message) => write!(f, "panicked: {message}"),
            Self::Quit => f.write_str("stopped without being told to"),
            Self::Stuck => f.write_str("did not stop in time"),
        }
    }
}

impl Error for WorkerError {}

/// The lifecycle state of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WorkerState {
    /// About to run, or opening its resource.
    Starting,
    /// Its function is running.
    Running,
    /// It failed and waits to be restarted.
    Waiting,
    /// It was told to stop and has not yet exited.
    Stopping,
}

impl fmt::Display for WorkerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Stopping => "stopping",
        })
    }
}

/// One line of [`Supervisor::report`](super::Supervisor::report).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerReport<K> {
    /// The key that it was started under.
    pub key: K,
    /// What it is doing now.
    pub state: WorkerState,
    /// How often it has been started again after a failure.
    pub restarts: u64,
    /// Its most recent failure, kept after it has recovered.
    pub last_error: Option<WorkerError>,
}

/// The error of starting a worker when the supervisor is shutting down or has done so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("shutting down; no new work is started")]
#[non_exhaustive]
pub struct ShuttingDown;

/// Why a supervisor did not shut down cleanly. At least one field is non-empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShutdownError {
    /// The key and error of the fatal failure with the highest rank.
    pub fatal: Option<(String, WorkerError)>,
    /// The keys of the workers that outlasted the grace period, sorted.
    pub stuck: Vec<String>,
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fatal = self.fatal.iter().map(|(key, error)| format!("{key} failed: {error}"));
        let stuck = (!self.stuck.is_empty()).then(|| format!("did not stop in time: {}", self.stuck.join(", ")));
        f.write_str(&fatal.chain(stuck).collect::<Vec<_>>().join("; "))
    }
}

impl Error for ShutdownError {}

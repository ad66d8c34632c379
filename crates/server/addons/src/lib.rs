//! Add-ons: modules of job templates and hooks that converge through task queues, one set per environment.
//!
//! Invariant: only the bundle, its configuration and the releases are stored, and the rest is rebuilt from them, so
//! starting after a crash is the everyday path. Errors are sentences for a module's author. Knows nothing of HTTP.

#![forbid(unsafe_code)]

mod engine;
mod handle;
mod hook;
mod jq;
mod log;
pub mod resource;
pub mod stored;
mod watch;
mod worker;

pub use handle::{Addons, Settings};
pub use hook::network::{ClusterAddresses, HookNetwork};
pub use jq::run_helper_if_asked;

/// Runs work that may take long, or blocks, away from the async threads.
async fn offload<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| format!("a bug in Tarpan: {error}"))?
}

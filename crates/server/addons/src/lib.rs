//! Add-ons: modules of job templates and hooks that converge through task queues, one set per environment.
//!
//! Invariant: only the bundle, its configuration and the releases are stored, and the rest is rebuilt from them, so
//! recovery after a crash is an ordinary start. An error with its causes is a sentence for a module's author. Knows
//! nothing of HTTP.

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

pub use engine::DrainError;
pub use handle::{AddonSettings, Addons, ValuesUnavailable};
pub use hook::network::{ClusterAddresses, HookNetwork};
pub use jq::run_helper_if_asked;

/// The error of [`tarpan_files::run_blocking`].
#[derive(Debug, thiserror::Error)]
#[error("a bug in Tarpan")]
pub struct Panicked(#[source] std::io::Error);

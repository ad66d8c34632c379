//! Building blocks for control planes, thin over tokio.
//!
//! | Block | Promise |
//! | --- | --- |
//! | [`Batcher`] | Many updates, one commit, one shared result. Every submitter gets an answer. |
//! | [`Broadcaster`] | Sending never blocks; a listener gets the latest value, never a stale one. |
//! | [`Reactor`] | One reconcile per key at a time; the newest desired state wins. Every request gets one outcome. |
//! | [`Queues`] | Named, ordered task queues that can be inspected, with retry and compaction. |
//! | [`Supervisor`] | One worker per key, restarted with [`Backoff`], its resource closed exactly once. |
//!
//! The blocks know nothing of what they carry. While idle, none holds a timer or wakes up. Each works without
//! the others, and each module opens with its invariants and an example.
//!
//! # Which block
//!
//! - Writes that each pay for a sync or a round trip: a [`Batcher`] lets them share one.
//! - State that others follow, where only the newest matters: a [`Broadcaster`].
//! - A loop that must keep running, one for each tenant or connection: a [`Supervisor`].
//! - Something outside that must come to match what you want, where an older wish is worthless: a [`Reactor`].
//! - Work that must all happen, in order, however often it fails: [`Queues`].
//!
//! `examples/controller.rs` joins all five into a small controller.
//!
//! Beside the blocks there is [`Turns`], a semaphore that is fair between keys, for work that tenants share.
//!
//! # What they have in common
//!
//! - Whoever waits gets an answer, also after a panic in your code or a shutdown.
//! - Stopping is asked for with a [`CancellationToken`], and dropping the last handle stops a block too.
//! - Time is tokio's, so tests can pause it. Failures are logged through `tracing`.
//! - Nothing is stored: what must outlive the process is yours to write down and to submit again.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod backoff;
pub mod batcher;
pub mod broadcaster;
mod panic;
pub mod queues;
pub mod reactor;
pub mod supervisor;
pub mod turns;

pub use backoff::Backoff;
pub use batcher::{Batch, BatchError, BatchOptions, Batcher, Committer};
pub use broadcaster::{Broadcaster, Listener};
pub use queues::Queues;
pub use reactor::{Outcome, Reactor, ReconcileError};
pub use supervisor::{BoxError, Exit, Resource, Supervisor, WorkerError, WorkerReport, WorkerResult, WorkerState};
pub use tokio_util::sync::CancellationToken;
pub use turns::{Turn, Turns};

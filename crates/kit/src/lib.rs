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
//! - State that others follow, where only the newest value matters: a [`Broadcaster`].
//! - A loop that must keep running, one for each tenant or connection: a [`Supervisor`].
//! - An external system that must match a desired state, where older requests are obsolete: a [`Reactor`].
//! - Work that must all happen, in order, however often it fails: [`Queues`].
//!
//! `examples/` has a program for each block, and `examples/controller.rs` joins all five into a small controller.
//!
//! There are also two utilities: [`Backoff`], capped exponential backoff with jitter, and [`Turns`], a semaphore that
//! is fair between keys.
//!
//! # What they have in common
//!
//! - A block is a handle that is cheap to clone, and all clones share one block.
//! - Whoever waits gets an answer, also after a panic in your code or a shutdown.
//! - Your code is asked to stop with a [`CancellationToken`].
//! - Time is tokio's, so tests can pause it. Failures are logged through `tracing`.
//! - Nothing is stored: persist what must outlive the process, and submit it again after a restart.
//!
//! ## Building
//!
//! `new` creates a block. Its settings are an options value: start from `default()` and chain `with_*` methods.
//!
//! | Block | Created by | Options | Passed to |
//! | --- | --- | --- | --- |
//! | [`Batcher`] | [`new(options)`](Batcher::new) | [`BatchOptions`] | `new` |
//! | [`Broadcaster`] | [`new()`](Broadcaster::new) | It has no settings | |
//! | [`Supervisor`] | [`new(name)`](Supervisor::new) | [`SupervisorOptions`] | [`Supervisor::with_options`] |
//! | [`Reactor`] | [`new(concurrency, reconcile)`](Reactor::new) | [`ReactorOptions`] | [`Reactor::with_options`] |
//! | [`Queues`] | [`new(name)`](Queues::new) | [`QueueOptions`] | [`Queues::open`], for each queue |
//!
//! ## Closing
//!
//! Every block has the same three methods, and each may be called any number of times, from any clone:
//!
//! - `close()` starts the shutdown and does not wait. Dropping the last handle does the same.
//! - `shutdown().await` closes, then waits until none of your code is running in the block.
//! - `is_closed()` says whether the shutdown has started.
//!
//! | Block | Work already accepted | Later work | `shutdown` returns |
//! | --- | --- | --- | --- |
//! | [`Batcher`] | Is committed | [`BatchError::Shutdown`] | `()` |
//! | [`Broadcaster`] | The last value can still be read | [`broadcaster::Closed`] | `()` |
//! | [`Supervisor`] | Workers are cancelled | [`ShuttingDown`] | `Result<(), `[`ShutdownError`]`>` |
//! | [`Reactor`] | Is dropped, with [`Outcome::ShutDown`] | [`Outcome::ShutDown`] | `()` |
//! | [`Queues`] | Runs are cancelled; tasks stay queued | Is queued, never run | `Result<(), `[`ShutdownError`]`>` |
//!
//! [`ShutdownError`]: supervisor::ShutdownError
//! [`ShuttingDown`]: supervisor::ShuttingDown
//!
//! The two that return a `Result` give your code a grace period, and name the workers that outlast it.
//!
//! ## Observing
//!
//! `stats()` returns the same [`Stats`] from every block, so one function can export the metrics of all five.
//!
//! | Block | `waiting` | `active` | `completed` | `failed` |
//! | --- | --- | --- | --- | --- |
//! | [`Batcher`] | Updates in the open batch | Updates in flight | Updates committed | Updates in a broken commit |
//! | [`Broadcaster`] | 0 | Listeners | Values sent | 0 |
//! | [`Supervisor`] | Workers in backoff | Other workers | Clean exits | Failed runs |
//! | [`Reactor`] | Requests not started | Running reconciles | Requests done | Requests failed |
//! | [`Queues`] | Tasks not running | Running tasks | Tasks that succeeded | Failed runs |
//!
//! A broken commit is one that panicked or was interrupted. For the state of single items there are
//! [`Supervisor::report`], [`Queues::inspect`] and [`Broadcaster::latest`].
//!
//! ```
//! use tarpan_kit::{Outcome, Reactor, ReactorOptions};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let options = ReactorOptions::default().with_concurrency(4);
//! let reactor = Reactor::with_options(options, |_pool: &str, size: u32, _superseded| async move {
//!     Ok::<_, String>(size)
//! });
//! let resized = reactor.submit("web", 3);
//! assert_eq!(reactor.stats().waiting, 1);
//! assert_eq!(resized.await, Outcome::Done(3));
//! assert_eq!(reactor.stats().completed, 1);
//!
//! reactor.shutdown().await;
//! assert!(reactor.is_closed());
//! # }
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod backoff;
pub mod batcher;
pub mod broadcaster;
mod panic;
pub mod queues;
pub mod reactor;
mod stats;
pub mod supervisor;
pub mod turns;

pub use backoff::Backoff;
pub use batcher::{Batch, BatchError, BatchOptions, Batcher, Committer};
pub use broadcaster::{Broadcaster, Listener};
pub use queues::{QueueOptions, Queues};
pub use reactor::{Outcome, Reactor, ReactorOptions, ReconcileError};
pub use stats::Stats;
pub use supervisor::{
    BoxError, Exit, Resource, Supervisor, SupervisorOptions, WorkerError, WorkerReport, WorkerResult, WorkerState,
};
pub use tokio_util::sync::CancellationToken;
pub use turns::{Turn, Turns};

/// Runs the README's example as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

//! The cluster's state and the rules for changing it.
//!
//! A [`Command`] is turned, by a pure function, into a [`Refusal`] or an [`Entry`] of row changes and the next
//! [`Snapshot`]. Invariant: applying a change runs no business logic, and every index is derived from the rows, so
//! replaying the log always gives the same state. Knows nothing of I/O, clocks or scoring.

pub mod command;
mod entry;
mod event;
mod fit;
mod plan;
mod refusal;
mod restarts;
mod scratch;
mod size;
mod snapshot;
mod sync_status;
mod table;
mod topic;
mod txn;
pub mod weight;

pub use entry::Entry;
pub use event::{Effect, RowEvent};
pub use fit::{Shortage, Usage, fit};
pub use plan::{Plan, Revised, over_quota};
pub use refusal::Refusal;
pub use scratch::ScratchState;
pub use size::{DEFAULT_STATE_LIMIT, StateSize};
pub use snapshot::{MissingJob, Snapshot};
pub use sync_status::HistoryMismatch;
pub use table::{AddonChange, AllocStatusCounts, Change, EvalQueue, JobEntry, NodeAllocs, NodeEntry};
pub use topic::{Table, Topic, Touched};
pub use txn::{Command, Executed, Txn, execute};

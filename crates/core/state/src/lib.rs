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
mod sandbox;
mod size;
mod snapshot;
mod standing;
mod table;
mod topic;
mod txn;
pub mod weight;

pub use entry::Entry;
pub use event::RowEvent;
pub use fit::{Shortage, Usage, fit};
pub use plan::{Plan, Revised, over_quota};
pub use refusal::Refusal;
pub use sandbox::Sandbox;
pub use size::{DEFAULT_STATE_LIMIT, Stored};
pub use snapshot::{MissingJob, Snapshot};
pub use standing::Mismatch;
pub use table::{AddonChange, Change, JobEntry, Lane, NodeEntry, Tally, Workload};
pub use topic::{Table, Topic, Touched};
pub use txn::{Command, Executed, Txn, execute};

//! The cluster's state and the rules for changing it.
//!
//! A [`Command`] is turned, by a pure function, into a [`Refusal`] or an [`Entry`] of row changes and the next
//! [`Snapshot`]. Invariant: applying a change runs no business logic, and every index is derived from the rows, so
//! replaying the log always gives the same state. Knows nothing of I/O, clocks or scoring.

mod change;
pub mod command;
mod fit;
mod plan;
mod refusal;
mod restarts;
mod sandbox;
mod snapshot;
mod standing;
mod table;
mod topic;
mod txn;
pub mod weight;

pub use change::{Change, Entry};
pub use fit::{Shortage, Usage, fit};
pub use plan::{Plan, Revised, over_quota};
pub use refusal::Refusal;
pub use sandbox::Sandbox;
pub use snapshot::{MissingJob, Snapshot};
pub use standing::Mismatch;
pub use table::addons::AddonChange;
pub use table::{DEFAULT_STATE_LIMIT, JobEntry, Lane, NodeEntry, Stored, Tally, Workload};
pub use topic::{Table, Topic, Touched};
pub use txn::{Command, Executed, Txn, execute};

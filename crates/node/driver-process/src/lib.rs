//! The `raw_exec` and `exec` drivers, and the keeper that is the parent of their tasks.
//!
//! Invariant: no task depends on the agent's life. Each belongs to the keeper, and is found again by its id.

mod driver;
mod keeper;
mod orphans;
mod prepare;
mod streams;

pub use driver::{ProcessDriver, ProcessPlugin};
pub use keeper::protocol::TASK_VARIABLE;
pub use keeper::{Keepers, run_keeper_if_asked};

//! One allocation on this node: its state, the decisions taken from it, and the worker that acts on them.
//!
//! All parts of an allocation share one [`AllocCell`]. They do not call each other: each changes the state, and waits
//! for the state that it needs. The state is saved, so a restarted agent carries on by the same rules.

mod assignment;
mod cell;
mod clock;
#[cfg(test)]
pub(crate) mod fixture;
pub(crate) mod health;
mod journal;
pub(crate) mod lifecycle;
mod predecessor;
mod quarantine;
pub(crate) mod recovery;
mod runner;
mod state;
mod users;
mod workers;

pub(crate) use self::assignment::Assignment;
pub(crate) use self::cell::AllocCell;
pub(crate) use self::health::is_tolerated;
pub(crate) use self::journal::Journal;
pub(crate) use self::quarantine::Quarantine;
pub(crate) use self::state::{AllocState, Progress, ShutdownCause, Stage};
pub(crate) use self::users::{Users, named_user};
pub(crate) use self::workers::{AssignmentChanges, Workers};

//! The services that an allocation registers, and their checks.
//!
//! Invariant: the services are derived from the allocation's state, in the same step as each change. So the report of a
//! running task lists its services, and the report of a stopping task does not.

mod address;
mod checker;
mod probe;
mod registrations;
mod tracker;
mod turns;

pub(crate) use self::checker::{LatestResults, check};
pub(crate) use self::registrations::{Registrations, reconcile};
pub(crate) use self::turns::CheckTurns;

//! The services that an allocation offers, and their checks.
//!
//! Invariant: the services are worked out from the allocation's state, in the same step as each change. So the report
//! that says a task runs lists its services, and the one that says it is stopping does not.

mod address;
mod checker;
mod probe;
mod registrations;
mod tracker;
mod turns;

pub(crate) use self::checker::{LatestResults, check};
pub(crate) use self::registrations::{Registrations, reconcile};
pub(crate) use self::turns::CheckTurns;

//! The server's side of the link.

mod admission;
mod answers;
mod courier;
mod held;
mod lane;
mod queries;
mod reports;
mod roster;
mod session;
mod strangers;
mod strays;
mod turns;
mod undeliverable;
mod usher;

pub(crate) use reports::Reports;
pub(crate) use roster::{LivenessDecider, Roster};
pub use session::RefusedNode;
pub(crate) use session::serve;
pub use strangers::MismatchedNode;
pub(crate) use strangers::Strangers;
pub(crate) use strays::Strays;
pub(crate) use turns::LinkTurns;

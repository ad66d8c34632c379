//! The server's side of the link.

mod courier;
mod queries;
mod reports;
mod roster;
mod session;
mod strays;
mod usher;

pub(crate) use reports::Reports;
pub(crate) use roster::{Absences, Roster};
pub(crate) use session::serve;
pub(crate) use strays::Strays;

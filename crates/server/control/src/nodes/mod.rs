//! The server's side of the link.

mod admission;
mod answers;
mod mismatched;
mod queries;
mod query_group;
mod redirect;
mod registry;
mod reports;
mod sent_jobs;
mod session;
mod takeover;
mod turns;
mod undeliverable;
mod work_sender;

pub use mismatched::MismatchedNode;
pub(crate) use mismatched::MismatchedNodes;
pub(crate) use registry::{LivenessDecider, NodeRegistry};
pub(crate) use reports::Reports;
pub use session::RefusedNode;
pub(crate) use session::serve;
pub(crate) use takeover::TakeoverDetector;
pub(crate) use turns::LinkTurns;

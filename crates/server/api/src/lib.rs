//! The HTTP API, which answers Nomad's tools.
//!
//! Invariant: every request goes through the one table of [`routes`]. A read answers from one snapshot, and a write
//! only once its command is durable. Knows nothing of the rules for changing the state.

#![forbid(unsafe_code)]

mod access;
mod audit;
mod blocking;
mod capped;
mod context;
mod dispatch;
mod error;
mod leader;
mod listing;
mod params;
mod pieces;
mod pinned;
mod pretty;
mod reply;
mod request;
mod reread;
mod route;
mod routes;
mod share;
pub mod snapshot_file;
mod snapshot_schedule;
mod transport;
mod why;

pub use access::{Access, Capability, Level};
pub use audit::{AuditLog, AuditSettings, RefusedJoin};
pub use context::{Context, InvalidHeader, NodeFindings, NodeHealth, Pages, Role, Settings};
pub use route::{Route, Verb, routes};
pub use routes::RegistryStatus;
pub use snapshot_schedule::{SnapshotSchedule, SnapshotSettings};
pub use transport::{Connections, OwnerCheck, Seat, TUNNEL_GREETING, serve, serve_owner, serve_tenants, serve_tunnels};

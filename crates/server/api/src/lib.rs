//! The HTTP API, which answers Nomad's tools.
//!
//! Invariant: every request goes through the one table of [`routes`]. A read answers from one snapshot, and a write
//! only once its command is durable. Knows nothing of the rules for changing the state.

#![forbid(unsafe_code)]

mod access;
mod audit;
mod blocking;
mod context;
mod dispatch;
mod error;
mod gzip;
mod leader;
mod listing;
mod params;
mod pinned_snapshot;
mod pretty;
mod reply;
mod request;
mod route;
mod routes;
mod row_lookup;
mod share;
mod size_limit;
pub mod snapshot_file;
mod snapshot_schedule;
mod streamed_array;
mod transport;
mod why;

pub use access::{Access, Capability, Level};
pub use audit::{AuditLog, AuditSettings, RefusedJoin};
pub use context::{Context, InvalidHeader, NodeHealth, NodeHealthReport, Pages, Role, Settings};
pub use route::{Route, Verb, routes};
pub use routes::{
    RegistryStatus,
    diagnostics::{LogSource, NodeCertificate},
};
pub use snapshot_schedule::{SnapshotSchedule, SnapshotSettings};
pub use transport::{
    ConnectionLimiter, ConnectionPermit, OwnerCheck, TUNNEL_GREETING, serve, serve_owner, serve_tenants, serve_tunnels,
};

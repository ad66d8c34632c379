//! HTTP connections: accepting them, checking the origin of their requests, and forwarding those from a client agent.
//!
//! Knows nothing of what the routes do.

mod accept;
pub(crate) mod body;
pub(crate) mod browser;
pub(crate) mod choose_server;
mod connection;
pub(crate) mod eviction;
pub(crate) mod forward;
mod limiter;
pub(crate) mod listener;
mod socket;
mod tcp;
mod unix;

pub use forward::TUNNEL_GREETING;
pub use limiter::{ConnectionLimiter, ConnectionPermit};
pub use listener::OwnerCheck;
pub use tcp::{serve, serve_tunnels};
pub use unix::{serve_owner, serve_tenants};

//! HTTP connections: taking them, screening their requests, and passing them on from an agent that is no server.
//!
//! Knows nothing of what the routes do.

mod accept;
mod admit;
pub(crate) mod body;
pub(crate) mod browser;
mod choose;
mod connection;
pub(crate) mod crowd;
pub(crate) mod door;
pub(crate) mod forward;
mod socket;
mod tcp;
mod unix;

pub use admit::{Connections, Seat};
pub use door::OwnerCheck;
pub use forward::TUNNEL_GREETING;
pub use tcp::{serve, serve_tunnels};
pub use unix::{serve_owner, serve_tenants};

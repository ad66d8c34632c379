//! HTTP connections: taking them, screening their requests, and passing them on from an agent that is no server.
//!
//! Knows nothing of what the routes do.

mod admit;
pub(crate) mod body;
pub(crate) mod browser;
mod choose;
pub(crate) mod crowd;
pub(crate) mod door;
pub(crate) mod forward;
mod listen;
mod local;
mod socket;

pub use admit::{Connections, Seat};
pub use door::OwnerCheck;
pub use forward::TUNNEL_GREETING;
pub use listen::{serve, serve_tunnels};
pub use local::{serve_owner, serve_tenants};

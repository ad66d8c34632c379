//! Runs the allocations of one machine.
//!
//! A node dials a server, is sent its allocations, runs their tasks through the drivers and reports their status.
//! Invariant: a task depends on neither the link nor the agent. It keeps running while the servers are unreachable, and
//! the next agent adopts it. Knows nothing of scheduling, of the HTTP API or of config files.

mod agent;
mod alloc;
mod allocations;
mod artifact;
mod calls;
mod clock;
mod config;
mod egress;
mod env;
mod error;
mod files;
mod gc;
mod health;
mod lost;
mod machine;
mod name_server;
mod pressure;
mod provision;
mod restarts;
mod services;
#[cfg(test)]
mod simulation;
mod task;
mod templates;
mod tls;
mod uplink;

pub use agent::run;
pub use config::{ArtifactLimits, ConsulConfig, GcLimits, NodeConfig};
pub use error::NodeError;
pub use health::NodeHealth;
pub use machine::{AddressFinder, check, node_id};
pub use name_server::{NameServer, TaskAddresses};
pub use tarpan_template::Interface;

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
mod cloud;
mod config;
mod egress;
mod env;
mod error;
mod files;
mod gc;
mod health;
mod lost;
mod machine;
#[cfg(test)]
mod mock_server;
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
pub use artifact::{ArtifactCredentials, BucketAccess, GcsLogin, NetrcFile, S3Login};
pub use cloud::{CloudConfig, CloudProvider};
pub use config::{ArtifactLimits, ConsulConfig, GcLimits, NodeConfig};
pub use error::NodeError;
pub use health::NodeHealth;
pub use machine::{AddressFinder, check, node_id, saved_allocations};
pub use name_server::{NameServer, TaskAddresses};
pub use tarpan_template::Interface;

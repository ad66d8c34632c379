//! Every command that talks to a cluster.
//!
//! Invariant: commands, flags, exit codes and output follow Nomad's, so that people's scripts carry over.
//! Knows nothing of running an agent: the binary adds those commands.

mod acl;
mod addon;
mod agent;
mod alloc;
mod args;
mod ca;
mod command;
mod completions;
mod debug;
mod deployment;
mod env;
mod eval;
mod fmt;
mod import;
mod input;
mod job;
mod login;
mod lookup;
mod metrics;
mod monitor;
mod namespace;
mod node;
mod operator;
mod output;
mod progress;
mod recovery;
mod registry;
mod resource;
mod scaling;
mod servers;
mod service;
mod snapshot;
mod status;
mod stored_data;
mod system;
mod tls;
mod ui;
mod var;

pub use args::{GeneralOptions, parse};
pub use command::{Command, run};
pub use completions::Completions;
pub use job::{JobFile, JobOptions, Submitted, submit};
pub use node::{Join, is_loopback};
pub use output::{print_line, report};
pub use progress::follow_logs;
pub use snapshot::OfflineRestore;
pub use stored_data::StoredData;

//! What the leader runs.
//!
//! Most workers are a pure [`decide::Decider`] inside one shared runner. A worker keeps nothing that it cannot rebuild
//! from the state, so a restart after a crash is its everyday path. Knows nothing of HTTP or of how tasks are run.

mod access;
mod agent_services;
mod collector;
mod control;
pub mod decide;
mod directory;
mod environments;
mod fair_lock;
mod keyring;
mod leader_clock;
mod leadership;
mod metrics;
mod nodes;
mod planner;
mod quarantine;
mod runner;
mod scoped_store;
mod settings;
mod trust;
mod upgrade;

pub use access::{
    AccessMode, AccessSettings, Caller, JoinTokenCa, Principal, ServerTokenError, SignError, Unauthenticated,
};
pub use agent_services::{AgentFeed, AgentService};
pub use control::{Control, ExtraWorkers, StartError};
pub use directory::DirectoryFeed;
pub use environments::EnvironmentWorker;
pub use keyring::{KeyError, check_key_file};
pub use leadership::{Leadership, NoLeader};
pub use nodes::{MismatchedNode, RefusedNode};
pub use scoped_store::ScopedStore;
pub use settings::ControlSettings;
pub use trust::{LoadedCas, TrustError, TrustSettings};

//! Reads what a node reads as it starts, and changes nothing. Another agent may be running on the same directories.

use super::identity::Identity;
use super::{fingerprint, meta};
use crate::alloc::Journal;
use crate::{NodeConfig, NodeError};

/// Fails as the start of this node would, for what is in its state directory.
pub fn check(config: &NodeConfig) -> Result<(), NodeError> {
    let id = Identity::read(config)?.map(|identity| identity.id).unwrap_or_default();
    meta::load(config)?;
    fingerprint::take(config, id)?;
    Journal::check_all(config)
}

/// What a node has saved in `state_dir` about its allocations. Its agent may be running.
pub fn saved_allocations(state_dir: &std::path::Path) -> Result<Vec<tarpan_model::alloc::Allocation>, NodeError> {
    Journal::read_all(state_dir)
}

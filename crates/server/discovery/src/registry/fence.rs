//! Keeps a leader that has been deposed, and does not know it yet, from writing to a registry.

use std::sync::Arc;

use tarpan_control::ScopedStore;

use super::backend::SyncError;

#[derive(Clone)]
pub enum Fence {
    WhileLeading(Arc<ScopedStore>),
    /// For a cluster that has ended, so that there can be no other leader.
    None,
}

impl Fence {
    /// Call it immediately before each write, after any wait for a rate limit.
    pub async fn confirm(&self) -> Result<(), SyncError> {
        let Self::WhileLeading(scope) = self else { return Ok(()) };
        scope.confirm().await.map_err(SyncError::Fenced)
    }
}

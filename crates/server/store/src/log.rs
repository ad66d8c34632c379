//! What the pipeline needs of whatever makes entries durable.

use std::sync::Arc;

use tarpan_state::{Entry, Snapshot};

use crate::StoreError;

pub trait Log: Send + 'static {
    /// Makes all of the entries durable, or none. It may block. `after` is the state that they lead to, which the log
    /// may save in order to forget older entries.
    fn append(&mut self, entries: &[Arc<Entry>], after: &Arc<Snapshot>) -> Result<(), StoreError>;

    /// Makes `view`, whose index is above that of every entry, the whole of what is stored. All or nothing.
    fn replace(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError>;

    /// Succeeds only if, at some moment of the call, nobody else could have written. Asked only of a shared log.
    fn confirm(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Keeps nothing, for an agent whose state is thrown away when it stops.
pub(crate) struct NullLog;

impl Log for NullLog {
    fn append(&mut self, _: &[Arc<Entry>], _: &Arc<Snapshot>) -> Result<(), StoreError> {
        Ok(())
    }

    fn replace(&mut self, _: &Arc<Snapshot>) -> Result<(), StoreError> {
        Ok(())
    }
}

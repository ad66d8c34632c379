//! The whole state as bytes, and putting a state in the place of the present one.
//!
//! Invariant: the store's index never falls. A restored state gets an index above both its own and the present one.

use std::{path::Path, sync::Arc};

use tarpan_files::run_blocking;
use tarpan_model::{Index, cluster::Format};
use tarpan_state::{Refusal, Snapshot, command::restored};

use crate::{Committed, Staged, Store, StoreError, SubmitError, disk::saved, writer::Item};

/// Every row, in the form of the embedded log's saved states.
pub fn encode_state(view: &Snapshot) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::new();
    saved::write(&mut bytes, view).map_err(StoreError::io("encode", Path::new("the state")))?;
    Ok(bytes)
}

/// Reads what [`encode_state`] made of a state at `index`. Errors call the bytes `name`.
pub fn decode_state(bytes: &[u8], index: Index, name: &str) -> Result<Snapshot, StoreError> {
    stream_state(bytes, index, name)
}

/// The same for bytes that are not all in memory.
pub fn stream_state(bytes: impl std::io::Read, index: Index, name: &str) -> Result<Snapshot, StoreError> {
    saved::read_from(bytes, Path::new(name), index).map(|(view, _)| view)
}

impl Store {
    /// Replaces every row with those of `saved`, begins a recovery, and returns the new index once that is durable. The
    /// term ends and another begins, so that nothing goes on working from what it knew of the old state.
    pub async fn restore(&self, saved: Snapshot) -> Result<Index, SubmitError> {
        let permit = self.batcher.reserve().await.map_err(|_| SubmitError::Stopped)?;
        let mut head = self.shared.head.lock().await;
        if !head.is_open {
            return Err(SubmitError::NotLeader);
        }
        if self.common_format() < Format::CURRENT {
            return Err(
                Refusal::Conflict("a snapshot can be restored only once all servers are upgraded".into()).into()
            );
        }
        let present = head.view.clone();
        let preparing =
            run_blocking(move || restored(&saved, &present, saved.clock().now(), &mut fastrand::Rng::new()));
        head.view = Arc::new(preparing.await.map_err(|_| SubmitError::Stopped)??);
        let index = head.view.index();
        let ticket = permit.submit(Item { replacement: Some(head.view.clone()), ..Item::empty(head.generation) });
        let staged = Staged::new(Committed { output: (), index }, head.generation, ticket);
        drop(head);
        Ok(staged.durable().await?.index)
    }
}

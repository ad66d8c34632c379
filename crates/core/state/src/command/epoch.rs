//! Marking where a leader's part of the history begins.

use std::sync::Arc;

use tarpan_model::{
    cluster::{ClusterRecord, Epoch, Format},
    id::{ClusterId, EpochId},
};

use crate::{Change, Command, Refusal, Txn};

/// A node that has been away for more terms than this is treated as having seen another history.
const KEPT_EPOCHS: usize = 20_000;

/// The first write of a term. In a cluster that stays in format 1 it does nothing.
#[derive(Debug, Clone, Copy)]
pub struct BeginEpoch {
    /// The newest format that all servers read, to which the cluster moves.
    pub format: Format,
}

impl Command for BeginEpoch {
    type Output = ();
    const CAUSE: &str = "EpochBegan";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if self.format > txn.format() {
            let id = txn.cluster_id().unwrap_or_else(|| ClusterId::random(txn.rng));
            let record = ClusterRecord { id, format: self.format, recovery: txn.recovery() };
            txn.write(Change::PutCluster(Arc::new(record)));
        }
        if txn.format() < Format::TWO {
            return Ok(());
        }
        let epoch = Epoch { id: EpochId::random(txn.rng), first: txn.index() };
        txn.write(Change::PutEpoch(epoch));
        let epochs = txn.epochs();
        if let Some(&(oldest, _)) = epochs.get_min().filter(|_| epochs.len() > KEPT_EPOCHS) {
            txn.write(Change::DeleteEpoch(oldest));
        }
        Ok(())
    }
}

//! Stores what all nodes report, a bounded batch at a time.
//!
//! Invariant: however many nodes report at once, another writer waits for one batch at most.

use tarpan_kit::{BatchError, BatchOptions, Batcher, BoxError, CancellationToken};
use tarpan_state::{Command, Refusal, Txn, command::ReportAllocs};
use tarpan_store::{Store, SubmitError};
use tokio::sync::watch;

/// About half a millisecond of the writer's time.
const REPORTS_PER_COMMAND: usize = 64;

type ReportBatcher = Batcher<Vec<ReportAllocs>, Result<(), SubmitError>>;

/// Holds the batcher of the present term, if there is one.
#[derive(Default)]
pub(crate) struct Reports(watch::Sender<Option<ReportBatcher>>);

impl Reports {
    /// Waits until the reports are durable.
    pub(super) async fn store(&self, reports: ReportAllocs) -> Result<(), SubmitError> {
        let batcher = self.0.subscribe().wait_for(Option::is_some).await.ok().and_then(|batcher| batcher.clone());
        batcher.ok_or(SubmitError::Stopped)?.submit(reports).await.map_err(|_: BatchError| SubmitError::Stopped)?
    }

    /// Takes reports in until it is cancelled.
    pub(crate) async fn run(&self, store: &Store, cancel: CancellationToken) -> Result<(), BoxError> {
        let (batcher, committer) = Batcher::new(BatchOptions::default());
        self.0.send_replace(Some(batcher));
        let ended = committer.run(cancel, |batch| commit(store, batch)).await;
        self.0.send_replace(None);
        Ok(ended?)
    }
}

async fn commit(store: &Store, batch: Vec<ReportAllocs>) -> Result<(), SubmitError> {
    let mut staged = Vec::new();
    for part in split_batch(batch) {
        if !staged.is_empty() {
            tokio::task::yield_now().await;
        }
        staged.push(store.stage(part).await?);
    }
    for part in staged {
        part.durable().await?;
    }
    Ok(())
}

#[derive(Default)]
struct ReportBatch(Vec<ReportAllocs>);

impl Command for ReportBatch {
    type Output = ();
    const CAUSE: &str = ReportAllocs::CAUSE;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        self.0.into_iter().try_for_each(|of_node| of_node.apply(txn))
    }
}

fn split_batch(batch: Vec<ReportAllocs>) -> Vec<ReportBatch> {
    let (mut split_batch, mut room) = (Vec::<ReportBatch>::new(), 0);
    for ReportAllocs { node, reports } in batch {
        let mut rest = reports.into_iter();
        while rest.len() > 0 {
            if room == 0 {
                split_batch.push(ReportBatch::default());
                room = REPORTS_PER_COMMAND;
            }
            let reports: Vec<_> = rest.by_ref().take(room).collect();
            room -= reports.len();
            let last = split_batch.len() - 1;
            split_batch[last].0.push(ReportAllocs { node, reports });
        }
    }
    split_batch
}

#[cfg(test)]
mod tests {
    use tarpan_model::{alloc::AllocReport, id::NodeId};

    use super::*;

    #[test]
    fn small_messages_share_a_command_and_a_large_one_is_cut() {
        let of =
            |node, count| ReportAllocs { node: NodeId::from_u128(node), reports: vec![AllocReport::default(); count] };
        let sizes =
            |part: &ReportBatch| part.0.iter().map(|it| (it.node.as_u128(), it.reports.len())).collect::<Vec<_>>();
        let cut: Vec<_> = split_batch(vec![of(1, 3), of(2, 0), of(3, 130), of(4, 1)]).iter().map(sizes).collect();
        assert_eq!(cut, [vec![(1, 3), (3, 61)], vec![(3, 64)], vec![(3, 5), (4, 1)]]);
    }
}

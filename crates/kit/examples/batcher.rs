//! Group commit: 100 writers append to a log whose sync is slow, and share a few syncs between them.

use std::time::Duration;

use tarpan_kit::{BatchOptions, Batcher, BoxError, CancellationToken};
use tokio::task::JoinSet;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (log, committer) = Batcher::<Vec<String>, u32>::new(BatchOptions::default().with_max_items(40));

    // The commit's result, here the number of the sync, goes to every writer in the batch.
    let mut syncs = 0;
    let committing = tokio::spawn(committer.run(CancellationToken::new(), move |records| {
        syncs += 1;
        async move {
            tokio::time::sleep(Duration::from_millis(5)).await;
            println!("sync {syncs}: {} records", records.len());
            syncs
        }
    }));

    let mut writers = JoinSet::new();
    for number in 0..100 {
        let log = log.clone();
        writers.spawn(async move { log.submit(format!("record {number}")).await });
    }
    for sync in writers.join_all().await {
        assert!(sync? < 10);
    }

    log.shutdown().await;
    committing.await??;
    println!("{:?}", log.stats());
    assert_eq!(log.stats().completed, 100);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}

//! The batcher commits in order and answers everyone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tarpan_kit::{Batch, BatchError, BatchOptions, Batcher, CancellationToken};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::pass;

/// A commit takes 100 ms and returns its start time and its batch. One that holds 13 panics.
struct Fixture {
    batcher: Batcher<Vec<u8>, (u128, Vec<u8>)>,
    cancel: CancellationToken,
    run: JoinHandle<Result<(), BatchError>>,
}

fn fixture(options: BatchOptions) -> Fixture {
    let (batcher, committer) = Batcher::new(options);
    let (cancel, epoch) = (CancellationToken::new(), Instant::now());
    let run = tokio::spawn(committer.run(cancel.clone(), move |batch: Vec<u8>| async move {
        let began = epoch.elapsed().as_millis();
        pass(100).await;
        assert!(!batch.contains(&13), "unlucky");
        (began, batch)
    }));
    Fixture { batcher, cancel, run }
}

fn windowed() -> BatchOptions {
    BatchOptions::default().with_window(Duration::from_millis(250))
}

#[tokio::test(start_paused = true)]
async fn commits_at_once_when_idle_and_batches_during_a_commit() {
    let Fixture { batcher, .. } = fixture(BatchOptions::default());
    let first = batcher.enqueue(1).await;
    pass(10).await;
    let [second, third] = [2, 3].map(|item| batcher.enqueue(item).now_or_never().expect("a commit stalls nobody"));
    assert_eq!(first.await, Ok((0, vec![1])));
    assert_eq!(second.clone().await, Ok((100, vec![2, 3])));
    assert_eq!(second.await, third.await);
}

#[tokio::test(start_paused = true)]
async fn the_first_update_starts_the_window_and_later_ones_do_not_extend_it() {
    let Fixture { batcher, .. } = fixture(windowed());
    pass(1000).await;
    let first = batcher.enqueue(1).await;
    pass(200).await;
    assert_eq!(batcher.submit(2).await, Ok((1250, vec![1, 2])));
    assert_eq!(first.await, Ok((1250, vec![1, 2])));
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_is_committed_early_and_makes_submitters_wait() {
    let Fixture { batcher, .. } = fixture(windowed().with_max_items(2));
    let mut tickets = Vec::new();
    for item in 1..=4 {
        tickets.push(batcher.enqueue(item).await);
    }
    pass(10).await;
    assert!(batcher.reserve().now_or_never().is_none());
    assert_eq!(batcher.submit(5).await, Ok((350, vec![5])));
    assert_eq!(tickets.remove(3).await, Ok((100, vec![3, 4])));
    assert_eq!(tickets.remove(0).await, Ok((0, vec![1, 2])));
}

#[tokio::test(start_paused = true)]
async fn an_unused_permit_releases_its_capacity() {
    let Fixture { batcher, .. } = fixture(BatchOptions::default().with_max_items(1));
    drop(batcher.reserve().await.unwrap());
    assert_eq!(batcher.submit(1).await, Ok((0, vec![1])));
}

#[tokio::test(start_paused = true)]
async fn cancelling_finishes_the_commit_in_flight_and_refuses_the_rest() {
    let Fixture { batcher, cancel, run } = fixture(BatchOptions::default().with_max_items(2));
    let in_flight = batcher.enqueue(1).await;
    pass(10).await;
    let gathering = batcher.enqueue(2).await;
    let permit = batcher.reserve().await.unwrap();
    let (waiting, ()) = tokio::join!(batcher.submit(3), async { cancel.cancel() });
    assert_eq!(waiting, Err(BatchError::Shutdown));
    assert_eq!(gathering.await, Err(BatchError::Shutdown));
    assert_eq!(permit.submit(4).await, Err(BatchError::Shutdown));
    assert_eq!(in_flight.await, Ok((0, vec![1])));
    assert_eq!(run.await.unwrap(), Ok(()));
    assert_eq!(batcher.submit(5).await, Err(BatchError::Shutdown));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_answers_everyone() {
    let Fixture { batcher, run, .. } = fixture(BatchOptions::default());
    let in_flight = batcher.enqueue(1).await;
    pass(10).await;
    let gathering = batcher.enqueue(2).await;
    run.abort();
    assert_eq!(in_flight.await, Err(BatchError::Interrupted));
    assert_eq!(gathering.await, Err(BatchError::Shutdown));
}

#[tokio::test]
async fn dropping_a_committer_that_never_ran_answers_everyone() {
    let (batcher, committer) = Batcher::<Vec<u8>, ()>::new(BatchOptions::default());
    let ticket = batcher.enqueue(1).await;
    drop(committer.run(CancellationToken::new(), async |_| ()));
    assert_eq!(ticket.await, Err(BatchError::Shutdown));
}

#[tokio::test(start_paused = true)]
async fn a_panicking_commit_answers_everyone() {
    let Fixture { batcher, run, .. } = fixture(BatchOptions::default());
    let unlucky = batcher.enqueue(13).await;
    pass(10).await;
    assert_eq!(batcher.submit(2).await, Err(BatchError::Shutdown));
    assert_eq!(unlucky.await, Err(BatchError::Panicked("unlucky".into())));
    assert_eq!(run.await.unwrap(), Err(BatchError::Panicked("unlucky".into())));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_commits_the_open_batch() {
    let Fixture { batcher, run, .. } = fixture(windowed());
    let ticket = batcher.enqueue(1).await;
    drop(batcher);
    assert_eq!(ticket.await, Ok((0, vec![1])));
    assert_eq!(run.await.unwrap(), Ok(()));
}

#[tokio::test]
async fn updates_merge_by_key_and_field() {
    type Fields = [Option<bool>; 2];
    #[derive(Default)]
    struct ByField(BTreeMap<char, Fields>);
    impl Batch for ByField {
        type Item = (char, Fields);
        fn merge(&mut self, (key, new): Self::Item) {
            let held = self.0.entry(key).or_default();
            *held = [new[0].or(held[0]), new[1].or(held[1])];
        }
    }
    let (batcher, committer) = Batcher::new(BatchOptions::default());
    let _first = batcher.enqueue(('a', [Some(true), None])).await;
    let ticket = batcher.enqueue(('a', [None, Some(false)])).await;
    tokio::spawn(committer.run(CancellationToken::new(), |batch: ByField| async move { batch.0 }));
    assert_eq!(ticket.await, Ok(BTreeMap::from([('a', [Some(true), Some(false)])])));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn permits_keep_the_order_of_the_callers_lock() {
    let (batcher, committer) = Batcher::<Vec<u32>, u32>::new(BatchOptions::default().with_max_items(5));
    let run = tokio::spawn(async move {
        let log = Mutex::new(Vec::new());
        let append = async |batch: Vec<u32>| {
            assert!(batch.len() <= 5);
            tokio::task::yield_now().await;
            let mut log = log.lock();
            log.extend(batch);
            log[log.len() - 1]
        };
        committer.run(CancellationToken::new(), append).await.unwrap();
        log.into_inner()
    });
    let head = Arc::new(Mutex::new(0));
    let writers = [(); 20].map(|()| {
        let (batcher, head) = (batcher.clone(), Arc::clone(&head));
        tokio::spawn(async move {
            for _ in 0..100 {
                let permit = batcher.reserve().await.unwrap();
                let (index, ticket) = {
                    let mut head = head.lock();
                    *head += 1;
                    (*head, permit.submit(*head))
                };
                assert!(ticket.await.unwrap() >= index);
            }
        })
    });
    for writer in writers {
        writer.await.unwrap();
    }
    batcher.close();
    assert_eq!(run.await.unwrap(), (1..=2000).collect::<Vec<_>>());
}

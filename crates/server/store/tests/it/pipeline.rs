use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use tarpan_state::{
    Entry, Refusal, Snapshot, Topic,
    command::{CommitHook, HookWrite, PutEnvironment},
};
use tarpan_store::{Log, Store, StoreError, SubmitError};

use crate::{Running, paths, put};

/// After the bootstrap, reports the size of each batch and then waits for the test to decide whether its sync succeeds.
struct ControlledLog {
    began: tokio::sync::mpsc::UnboundedSender<usize>,
    verdicts: mpsc::Receiver<bool>,
}

impl Log for ControlledLog {
    fn append(&mut self, entries: &[Arc<Entry>], after: &Arc<Snapshot>) -> Result<(), StoreError> {
        if after.index() == 1 {
            return Ok(());
        }
        self.began.send(entries.len()).unwrap();
        match self.verdicts.recv().unwrap() {
            true => Ok(()),
            false => Err(StoreError::Io {
                action: "write",
                path: "log".into(),
                source: std::io::ErrorKind::StorageFull.into(),
            }),
        }
    }

    fn replace(&mut self, view: &Arc<Snapshot>) -> Result<(), StoreError> {
        self.append(&[], view)
    }
}

async fn gated() -> (Running, tokio::sync::mpsc::UnboundedReceiver<usize>, mpsc::Sender<bool>) {
    let ((began, batches), (sync, verdicts)) = (tokio::sync::mpsc::unbounded_channel(), mpsc::channel());
    (Running::start(Store::over(ControlledLog { began, verdicts }, Snapshot::default())).await, batches, sync)
}

#[tokio::test]
async fn what_arrives_during_a_sync_shares_the_next_and_nothing_shows_early() {
    let (Running { store, .. }, mut batches, sync) = gated().await;
    let first = store.stage(put("a", 1)).await.unwrap();
    assert_eq!(batches.recv().await, Some(1));
    let second = store.stage(put("b", 1)).await.unwrap();
    let third = store.stage(put("c", 1)).await.unwrap();
    let mut create_again = put("b", 1);
    create_again.target.cas = Some(0);
    let mut refused = Box::pin(store.stage(create_again).await.unwrap().durable());

    assert_eq!(paths(&*store.head().await), ["a", "b", "c"]);
    assert!(paths(&store.snapshot()).is_empty());
    sync.send(true).unwrap();
    assert_eq!(first.durable().await.unwrap().index, 2);
    assert_eq!(batches.recv().await, Some(2));
    assert_eq!(paths(&store.snapshot()), ["a"]);
    assert!((&mut refused).now_or_never().is_none(), "the refusal would show a write that is not durable");

    sync.send(true).unwrap();
    assert_eq!((second.durable().await.unwrap().index, third.durable().await.unwrap().index), (3, 4));
    assert!(matches!(refused.await, Err(SubmitError::Refused(Refusal::VariableConflict(Some(_))))));
    assert_eq!(store.entries_after(2).entries.iter().map(|entry| entry.index).collect::<Vec<_>>(), [3, 4]);
}

#[tokio::test]
async fn a_failed_sync_refuses_all_that_was_built_on_it_and_then_writes_work_again() {
    let (Running { store, .. }, mut batches, sync) = gated().await;
    let failing = store.stage(put("a", 1)).await.unwrap();
    batches.recv().await;
    let built_on_it = store.stage(put("b", 1)).await.unwrap();
    sync.send(false).unwrap();
    assert!(matches!(failing.durable().await, Err(SubmitError::Storage(_))));
    assert!(matches!(built_on_it.durable().await, Err(SubmitError::Storage(_))));
    assert!(paths(&*store.head().await).is_empty());

    sync.send(true).unwrap();
    assert_eq!(store.submit(put("c", 1)).await.unwrap().index, 2);
    assert_eq!(paths(&store.snapshot()), ["c"]);
}

#[tokio::test]
async fn a_write_wakes_only_those_it_concerns() {
    let running = Running::start(Store::in_memory()).await;
    let [a, b] = ["a", "b"].map(|path| running.store.watch([Topic::Variable("default".into(), path.into())]));
    running.store.submit(put("a", 1)).await.unwrap();
    assert!(a.changed().now_or_never().is_some());
    assert!(a.changed().now_or_never().is_none());
    assert!(b.changed().now_or_never().is_none());
}

#[tokio::test]
async fn the_backlog_is_bounded_and_says_when_it_has_forgotten() {
    let running = Running::start(Store::in_memory()).await;
    for _ in 0..9000 {
        drop(running.store.stage(put("a", 1)).await.unwrap());
    }
    let last = running.store.submit(put("a", 1)).await.unwrap().index;
    let all = running.store.entries_after(0);
    assert!(all.missed && all.entries.len() < 9000);
    assert!(!running.store.entries_after(last - 10).missed);
}

#[tokio::test]
async fn a_flood_pushes_only_its_own_changes_out_of_the_backlog_even_from_a_shared_entry() {
    let Running { store, .. } = Running::start(Store::in_memory()).await;
    store.submit(PutEnvironment::named("quiet")).await.unwrap();
    let mut quiet = put("b", 1);
    quiet.target.namespace = "quiet".into();
    let both = CommitHook([put("a", 1), quiet].map(HookWrite::PutVariable).into());
    let index = store.submit(both).await.unwrap().index;
    assert_eq!(store.entries_after(index - 1).entries[0].changes.len(), 2);
    let large = put("a", 1 << 20);
    for _ in 0..500 {
        store.submit(large.clone()).await.unwrap();
    }
    let of = |name: &str| store.entries_of(0, usize::MAX, &|owner| owner.is_none_or(|owner| *owner == name));
    let (flooded, quiet) = (of("default"), of("quiet"));
    assert!(flooded.missed && flooded.entries.len() == 2 + 63);
    assert!(!quiet.missed && quiet.until == store.snapshot().index());
    assert_eq!(quiet.entries.last().map(|entry| (entry.index, entry.changes.len())), Some((index, 1)));
}

#[tokio::test]
async fn the_backlog_is_bounded_over_all_environments() {
    let Running { store, .. } = Running::start(Store::in_memory()).await;
    let mut large = put("a", 40 << 20);
    for name in (0..20).map(|at| format!("team-{at}")) {
        store.submit(PutEnvironment::named(name.as_str())).await.unwrap();
        large.target.namespace = name.into();
        store.submit(large.clone()).await.unwrap();
    }
    let kept = store.entries_of(0, usize::MAX, &|owner| owner.is_some());
    assert_eq!((kept.missed, kept.entries.len()), (true, 6));
}

#[tokio::test]
async fn commands_wait_while_many_bytes_wait_for_a_sync_even_one_that_fails() {
    let (Running { store, .. }, mut batches, sync) = gated().await;
    let large = put("a", 70 << 20);
    for works in [true, false] {
        drop(store.stage(large.clone()).await.unwrap());
        batches.recv().await;
        let mut next = Box::pin(store.submit(put("b", 1)));
        assert!((&mut next).now_or_never().is_none());
        assert_eq!(store.head().await.index(), store.snapshot().index() + 1);
        [works, true].into_iter().for_each(|verdict| sync.send(verdict).unwrap());
        next.await.unwrap();
        batches.recv().await;
    }
}

#[tokio::test]
async fn a_stopped_store_answers() {
    let running = Running::start(Store::in_memory()).await;
    let store = running.store.clone();
    running.stop().await;
    assert!(matches!(store.submit(put("a", 1)).await, Err(SubmitError::Stopped)));
}

#[tokio::test]
async fn one_environments_slow_commands_do_not_queue_ahead_of_anothers() {
    /// Returns how many were applied before it.
    struct Slow(std::sync::Arc<std::sync::atomic::AtomicUsize>);

    impl tarpan_state::Command for Slow {
        type Output = usize;
        const CAUSE: &str = "Slow";

        fn apply(self, _: &mut tarpan_state::Txn<'_>) -> Result<usize, tarpan_state::Refusal> {
            std::thread::sleep(std::time::Duration::from_millis(12));
            Ok(self.0.fetch_add(1, std::sync::atomic::Ordering::SeqCst))
        }
    }

    let (running, applied) = (Running::start(Store::in_memory()).await, std::sync::Arc::default());
    let submit = |environment: &'static str| {
        let (store, command) = (running.store.clone(), Slow(std::sync::Arc::clone(&applied)));
        tokio::spawn(async move { store.submit_for(&environment.into(), command).await.unwrap().output })
    };
    let flood: Vec<_> = (0..10).map(|_| submit("busy")).collect();
    assert_eq!(submit("other").await.unwrap(), 1);
    for command in flood {
        command.await.unwrap();
    }
    running.stop().await;
}

#[tokio::test]
async fn whoever_sees_a_state_finds_its_entries() {
    const WRITES: u64 = 2000;
    let Running { store, .. } = Running::start(Store::in_memory()).await;
    let (watched, last) = (store.clone(), store.snapshot().index() + WRITES);
    let reader = std::thread::spawn(move || {
        loop {
            let seen = watched.snapshot().index();
            assert!(watched.entries_after(seen - 1).until >= seen, "the entry of state {seen} is missing");
            if seen == last {
                break;
            }
        }
    });
    for _ in 0..WRITES {
        store.submit(put("a", 1)).await.unwrap();
    }
    reader.join().unwrap();
}

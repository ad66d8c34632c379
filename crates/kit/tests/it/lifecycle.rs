//! All five blocks close and report their stats in the same way, as the crate's documentation says.

use std::time::Duration;

use futures_util::FutureExt;
use tarpan_kit::queues::{self, Task, Turn};
use tarpan_kit::{
    Backoff, BatchError, BatchOptions, Batcher, Broadcaster, CancellationToken, Exit, Outcome, QueueOptions, Queues,
    Reactor, ReactorOptions, Stats, Supervisor, SupervisorOptions, WorkerResult,
};
use tokio::time::Instant;

use crate::pass;

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(1)).with_jitter(0.0);

/// `[waiting, active, completed, failed]`.
fn counts(stats: Stats) -> [u64; 4] {
    [stats.waiting as u64, stats.active as u64, stats.completed, stats.failed]
}

/// Closes a block through a clone, shuts it down twice, and returns how many milliseconds that took. It is a macro
/// because the blocks share method names and no trait.
macro_rules! close_and_shut_down {
    ($block:expr) => {{
        let (clone, started) = ($block.clone(), Instant::now());
        assert!(!$block.is_closed());
        clone.close();
        clone.close();
        assert!($block.is_closed());
        assert_eq!(format!("{:?}", $block.shutdown().await), format!("{:?}", clone.shutdown().await));
        started.elapsed().as_millis()
    }};
}

type Committing = tokio::task::JoinHandle<Result<(), BatchError>>;

/// A batcher whose commits take 100 ms, and panic if they hold a 13.
fn batcher() -> (Batcher<Vec<u8>, ()>, Committing) {
    let (batcher, committer) = Batcher::new(BatchOptions::default());
    let commit = |batch: Vec<u8>| async move {
        pass(100).await;
        assert!(!batch.contains(&13));
    };
    (batcher, tokio::spawn(committer.run(CancellationToken::new(), commit)))
}

#[tokio::test(start_paused = true)]
async fn a_batcher_commits_what_it_accepted() {
    let (batcher, _) = batcher();
    drop([batcher.enqueue(1).await, batcher.enqueue(2).await]);
    pass(10).await;
    let last = batcher.enqueue(3).await;
    assert_eq!(counts(batcher.stats()), [1, 2, 0, 0]);
    assert_eq!(close_and_shut_down!(batcher), 190);
    assert_eq!(last.now_or_never(), Some(Ok(())));
    assert_eq!(batcher.submit(4).await, Err(BatchError::Shutdown));
    assert_eq!(counts(batcher.stats()), [0, 0, 3, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_batcher_counts_a_panicked_or_interrupted_commit_as_failed() {
    for interrupt in [false, true] {
        let (batcher, committing) = batcher();
        let [ticket, _] = [batcher.enqueue(13).await, batcher.enqueue(1).await];
        pass(10).await;
        if interrupt {
            committing.abort();
        }
        assert_eq!(ticket.await.unwrap_err() == BatchError::Interrupted, interrupt);
        assert!(batcher.is_closed());
        assert_eq!(batcher.shutdown().now_or_never(), Some(()));
        assert_eq!(counts(batcher.stats()), [0, 0, 0, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broadcaster_keeps_its_last_value() {
    let values = Broadcaster::with_value(1);
    values.send(2).unwrap();
    let (idle, receiving) = (values.listen(), values.listen());
    let receiving = tokio::spawn(async move { [receiving.recv().await, receiving.recv().await] });
    pass(1).await;
    assert_eq!(counts(values.stats()), [0, 2, 2, 0]);
    assert_eq!(close_and_shut_down!(values), 0);
    assert!(values.send(3).is_err());
    assert_eq!((receiving.await.unwrap(), idle.recv().await), ([Some(2), None], Some(2)));
    assert_eq!(counts(values.stats()), [0, 1, 2, 0]);
}

async fn slow_to_stop(cancel: CancellationToken) -> WorkerResult {
    cancel.cancelled().await;
    pass(100).await;
    Ok(Exit::Stopped)
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_stops_its_workers() {
    let workers = Supervisor::with_options("test", SupervisorOptions::default().with_backoff(RETRY));
    workers.start("slow", slow_to_stop).unwrap();
    workers.start("failing", |_| async { Err("no".into()) }).unwrap();
    workers.start_once("short", |_| async { Ok(()) }).unwrap();
    pass(1500).await;
    assert_eq!(counts(workers.stats()), [1, 1, 1, 2]);
    assert_eq!(close_and_shut_down!(workers), 100);
    assert!(workers.start("late", slow_to_stop).is_err());
    assert_eq!(counts(workers.stats()), [0, 0, 3, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_closes_a_supervisor_and_the_grace_period_starts_with_the_shutdown() {
    let options = SupervisorOptions::default().with_grace(Duration::from_millis(50)).with_fatal(|_, _| Some(1));
    let workers = Supervisor::with_options("test", options);
    workers.start("stuck", |_| std::future::pending()).unwrap();
    pass(1).await;
    workers.start("failing", |_| async { Err("no".into()) }).unwrap();
    pass(1000).await;
    assert!(workers.is_closed());
    let started = Instant::now();
    assert_eq!(workers.shutdown().await.unwrap_err().to_string(), "failing failed: no; did not stop in time: stuck");
    assert_eq!(started.elapsed().as_millis(), 50);
    assert_eq!(counts(workers.stats()), [0, 0, 0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_reactor_drops_its_reconciles() {
    let options = ReactorOptions::default().with_concurrency(1);
    let reactor = Reactor::with_options(options, |_: &str, millis, _| async move {
        pass(millis).await;
        if millis == 0 { Err(()) } else { Ok(()) }
    });
    assert_eq!(reactor.submit("a", 1).await, Outcome::Done(()));
    assert!(matches!(reactor.submit("a", 0).await, Outcome::Failed(_)));
    drop(reactor.submit("a", 100));
    pass(10).await;
    let waiting = [reactor.submit("a", 1), reactor.submit("b", 1)];
    assert_eq!(counts(reactor.stats()), [2, 1, 1, 1]);
    assert_eq!(close_and_shut_down!(reactor), 0);
    assert_eq!(waiting.map(FutureExt::now_or_never), [const { Some(Outcome::ShutDown) }; 2]);
    assert_eq!(reactor.submit("c", 1).await, Outcome::ShutDown);
    assert_eq!(counts(reactor.stats()), [0, 0, 1, 1]);
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Succeed,
    Fail,
    SlowToStop,
    Hang,
}

impl Task for Step {
    type Key = ();
}

fn queues(tasks: &[(&str, Step)]) -> Queues<Step> {
    let queues = Queues::new("test");
    let handler = |turn: Turn<Step>| async move {
        match turn.task {
            Step::Succeed => queues::Outcome::success(),
            Step::Fail => queues::Outcome::fail("no"),
            Step::SlowToStop => slow_to_stop(turn.cancel).map(|_| queues::Outcome::keep()).await,
            Step::Hang => std::future::pending().await,
        }
    };
    for &(name, task) in tasks {
        queues.open(name, QueueOptions::default().with_backoff(RETRY), handler).unwrap();
        queues.append(name, task).unwrap();
    }
    queues
}

#[tokio::test(start_paused = true)]
async fn queues_keep_their_unfinished_tasks() {
    let queues = queues(&[("a", Step::Succeed), ("a", Step::Fail), ("b", Step::SlowToStop), ("b", Step::Succeed)]);
    pass(1500).await;
    assert_eq!(counts(queues.stats()), [2, 1, 1, 2]);
    assert_eq!(close_and_shut_down!(queues), 100);
    queues.append("b", Step::Succeed).unwrap();
    pass(5000).await;
    assert_eq!(counts(queues.stats()), [4, 0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn queues_count_a_drained_run_until_it_ends_and_a_dropped_run_as_waiting() {
    let queues = queues(&[("a", Step::SlowToStop), ("b", Step::Hang)]);
    pass(1).await;
    let drained = queues.drain("a", |_| true);
    assert_eq!(counts(queues.stats()), [0, 2, 0, 0]);
    drained.stopped().await;
    assert_eq!(counts(queues.stats()), [0, 1, 0, 0]);
    assert_eq!(queues.shutdown().await.unwrap_err().stuck, ["b"]);
    assert_eq!(counts(queues.stats()), [1, 0, 0, 0]);
}

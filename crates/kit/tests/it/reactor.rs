//! The reactor runs the newest request of each key, and answers every handle.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tarpan_kit::{Outcome, Reactor, ReconcileError};
use tokio::time::Instant;

use crate::pass;

type Log = Arc<Mutex<Vec<String>>>;

/// A desired state is the milliseconds that its reconcile takes, and the result is the time of its end. 0 fails, 13
/// panics, and 999 gives way to a newer request.
fn fixture(concurrency: usize) -> (Reactor<&'static str, u64, u128, &'static str>, Log) {
    let (log, epoch) = (Log::default(), Instant::now());
    let begun = log.clone();
    let reactor = Reactor::new(concurrency, move |key, millis, superseded| {
        begun.lock().push(format!("{key}={millis}@{}", epoch.elapsed().as_millis()));
        async move {
            match millis {
                0 => return Err("refused"),
                13 => panic!("unlucky"),
                999 => superseded.cancelled().await,
                _ => pass(millis).await,
            }
            Ok(epoch.elapsed().as_millis())
        }
    });
    (reactor, log)
}

#[tokio::test(start_paused = true)]
async fn the_newest_request_wins_once_the_running_reconcile_has_ended() {
    let (reactor, log) = fixture(8);
    let running = reactor.submit("a", 100);
    pass(10).await;
    let (skipped, newest) = (reactor.submit("a", 20), reactor.submit("a", 30));
    assert_eq!([running.now_or_never(), skipped.now_or_never()], [const { Some(Outcome::Superseded) }; 2]);
    assert_eq!(newest.await, Outcome::Done(130));
    assert_eq!(*log.lock(), ["a=100@0", "a=30@100"]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_is_cancelled_when_superseded() {
    let (reactor, _) = fixture(8);
    drop(reactor.submit("a", 999));
    pass(10).await;
    assert_eq!(reactor.submit("a", 5).await, Outcome::Done(15));
}

#[tokio::test(start_paused = true)]
async fn keys_run_side_by_side_up_to_the_bound_and_a_slow_one_delays_no_other() {
    let (reactor, _) = fixture(3);
    let handles = [("slow", 5000), ("a", 10), ("b", 10), ("c", 10)].map(|(key, millis)| reactor.submit(key, millis));
    assert_eq!(join_all(handles).await, [5000, 10, 10, 20].map(Outcome::Done));
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_does_not_keep_its_permit() {
    let (reactor, log) = fixture(1);
    drop([reactor.submit("busy", 10), reactor.submit("other", 10)]);
    pass(5).await;
    assert_eq!(reactor.submit("busy", 11).await, Outcome::Done(31));
    assert_eq!(*log.lock(), ["busy=10@0", "other=10@10", "busy=11@20"]);
}

#[tokio::test(start_paused = true)]
async fn an_error_or_a_panic_fails_one_request_and_is_not_retried() {
    let (reactor, log) = fixture(1);
    assert_eq!(reactor.submit("a", 0).await, Outcome::Failed(ReconcileError::Returned("refused")));
    assert_eq!(reactor.submit("a", 13).await, Outcome::Failed(ReconcileError::Panicked("unlucky".into())));
    assert_eq!(reactor.submit("a", 1).await, Outcome::Done(1));
    assert_eq!(log.lock().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_handle_may_be_dropped_and_an_idle_key_keeps_no_task() {
    let (reactor, log) = fixture(8);
    drop(reactor.submit("a", 10));
    assert_eq!(reactor.busy_keys(), 1);
    pass(11).await;
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    assert_eq!((reactor.busy_keys(), tasks, log.lock().len()), (0, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_answers_the_running_the_waiting_and_the_late() {
    let (reactor, log) = fixture(1);
    let (running, waiting) = (reactor.submit("a", 100), reactor.submit("b", 100));
    pass(10).await;
    reactor.shutdown().await;
    let late = reactor.submit("c", 1);
    assert_eq!([running, waiting, late].map(FutureExt::now_or_never), [const { Some(Outcome::ShutDown) }; 3]);
    assert_eq!(*log.lock(), ["a=100@0"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_shuts_it_down() {
    let (reactor, _) = fixture(1);
    let first = reactor.clone().submit("a", 1);
    assert_eq!(first.await, Outcome::Done(1));
    let second = reactor.submit("a", 100);
    drop(reactor);
    assert_eq!(second.await, Outcome::ShutDown);
}

#[test]
fn the_end_of_the_runtime_answers_too() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (reactor, _) = fixture(1);
    let handle = {
        let _inside = runtime.enter();
        reactor.submit("a", 100)
    };
    drop(runtime);
    assert_eq!(handle.now_or_never(), Some(Outcome::ShutDown));
}

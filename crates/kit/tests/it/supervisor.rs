//! The supervisor keeps one worker per key and closes what it opened.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tarpan_kit::supervisor::Builder;
use tarpan_kit::{
    Backoff, BoxError, CancellationToken, Exit, Resource, Supervisor, WorkerError, WorkerResult, WorkerState,
};
use tokio::time::Instant;

use crate::pass;

/// What happened, and at which millisecond.
#[derive(Clone)]
struct EventLog(Arc<Mutex<Vec<String>>>, Instant);

impl EventLog {
    fn new() -> Self {
        Self(Arc::default(), Instant::now())
    }

    fn note(&self, event: &str) {
        self.0.lock().push(format!("{} {event}", self.1.elapsed().as_millis()));
    }

    fn read(&self) -> String {
        self.0.lock().join(", ")
    }

    /// A worker that notes its start, and takes 100 ms to stop.
    fn worker(&self, name: &'static str) -> impl FnMut(CancellationToken) -> BoxFuture<'static, WorkerResult> + use<> {
        let events = self.clone();
        move |cancel| {
            events.note(name);
            async move {
                cancel.cancelled().await;
                pass(100).await;
                Ok(Exit::Stopped)
            }
            .boxed()
        }
    }

    /// Opens a resource that takes 50 ms to close, and then fails to.
    fn opener(&self) -> impl FnMut() -> BoxFuture<'static, Result<EventLog, BoxError>> + use<> {
        let events = self.clone();
        move || {
            events.note("open");
            std::future::ready(Ok(events.clone())).boxed()
        }
    }
}

impl Resource for EventLog {
    async fn close(&self) -> Result<(), BoxError> {
        pass(50).await;
        self.note("closed");
        Err("only logged".into())
    }
}

fn builder() -> Builder<&'static str> {
    let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4)).with_jitter(0.0);
    Supervisor::builder("test").backoff(backoff).grace(Duration::from_secs(5))
}

async fn explode() -> WorkerResult {
    panic!("boom")
}

#[derive(Debug, thiserror::Error)]
#[error("rank {0}")]
struct Ranked(u32);

#[derive(Debug, thiserror::Error)]
#[error("wrapped")]
struct Wrapped(#[source] Ranked);

#[tokio::test(start_paused = true)]
async fn starting_a_running_key_changes_nothing() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    supervisor.start("a", events.worker("first")).unwrap();
    assert_eq!(supervisor.state(&"a"), Some(WorkerState::Starting));
    pass(10).await;
    supervisor.start("a", events.worker("second")).unwrap();
    assert_eq!(supervisor.state(&"a"), Some(WorkerState::Running));
    supervisor.stop_and_wait(&"a").await.unwrap();
    pass(10_000).await;
    assert_eq!(events.read(), "0 first");
    assert!(supervisor.keys().is_empty());
    supervisor.stop_and_wait(&"a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_start_during_a_stop_follows_the_exit_and_is_then_an_ordinary_worker() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    let mut old = events.worker("old");
    supervisor.start_with("a", events.opener(), move |_, cancel| old(cancel)).unwrap();
    pass(10).await;
    supervisor.stop(&"a");
    supervisor.start("a", events.worker("new")).unwrap();
    assert_eq!(supervisor.state(&"a"), Some(WorkerState::Stopping));
    pass(1000).await;
    assert_eq!(supervisor.state(&"a"), Some(WorkerState::Running));
    supervisor.start("a", events.worker("ignored")).unwrap();
    supervisor.stop(&"a");
    supervisor.start("a", events.worker("called off")).unwrap();
    supervisor.stop(&"a");
    pass(1000).await;
    assert_eq!(events.read(), "0 open, 0 old, 160 closed, 160 new");
    assert_eq!(supervisor.state(&"a"), None);
}

#[tokio::test(start_paused = true)]
async fn backoff_grows_to_its_cap_and_starts_over_after_a_stable_run() {
    let (supervisor, events) = (builder().stable_after(Duration::from_secs(10)).build(), EventLog::new());
    let (mut lasts, notes) = ([0, 0, 0, 0, 10_000, 0].into_iter(), events.clone());
    let flaky = move |_| {
        notes.note("run");
        let last = lasts.next();
        async move {
            let Some(last) = last else { return Ok(Exit::Finished) };
            pass(last).await;
            Err(Wrapped(Ranked(1)).into())
        }
    };
    supervisor.start("a", flaky).unwrap();
    pass(3500).await;
    let report = supervisor.report().remove(0);
    assert_eq!((report.state, report.restarts), (WorkerState::Waiting, 2));
    assert_eq!(report.last_error.unwrap().to_string(), "wrapped: rank 1");
    pass(60_000).await;
    assert_eq!(events.read(), "0 run, 1000 run, 3000 run, 7000 run, 11000 run, 22000 run, 24000 run");
    assert_eq!(supervisor.state(&"a"), None);
    supervisor.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn workers_that_fail_together_do_not_retry_together() {
    fastrand::seed(7);
    let (supervisor, events) = (Supervisor::new("test"), EventLog::new());
    for key in 0..20 {
        let events = events.clone();
        let failing = move |_| {
            events.note("run");
            async { Err("down".into()) }
        };
        supervisor.start(key, failing).unwrap();
    }
    pass(4000).await;
    let mut times = events.0.lock().clone();
    times.dedup();
    assert!(times.len() > 15, "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn panics_and_unrequested_exits_are_restarted_and_affect_no_other_worker() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    supervisor.start("calm", events.worker("calm")).unwrap();
    supervisor.start("early", |_| -> BoxFuture<'static, WorkerResult> { panic!("before the future") }).unwrap();
    supervisor.start("late", |_| explode()).unwrap();
    supervisor.start("quitter", |_| async { Ok(Exit::Stopped) }).unwrap();
    pass(1500).await;
    let lines: Vec<_> = (supervisor.report().into_iter())
        .map(|w| format!("{} {} {} {}", w.key, w.state, w.restarts, w.last_error.map_or("-".into(), |e| e.to_string())))
        .collect();
    let expected = [
        "calm running 0 -",
        "early waiting 1 panicked: before the future",
        "late waiting 1 panicked: boom",
        "quitter waiting 1 stopped without being told to",
    ];
    assert_eq!(lines, expected);
    assert_eq!(events.read(), "0 calm");
}

#[tokio::test(start_paused = true)]
async fn a_stop_cancels_the_restart_delay_and_an_open_in_progress() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    supervisor.start_with("waiting", events.opener(), |_, _| explode()).unwrap();
    supervisor.start_with("opening", pending::<Result<EventLog, BoxError>>, |_, _| explode()).unwrap();
    pass(100).await;
    assert_eq!(supervisor.state(&"opening"), Some(WorkerState::Starting));
    supervisor.stop_and_wait(&"waiting").await.unwrap();
    supervisor.stop_and_wait(&"opening").await.unwrap();
    events.note("stopped");
    pass(10_000).await;
    assert_eq!(events.read(), "0 open, 50 closed, 100 stopped");
}

#[tokio::test(start_paused = true)]
async fn each_open_is_closed_once_before_anything_follows() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    let (mut open, mut opens, mut runs, mut steady) = (events.opener(), 0, 0, events.worker("steady"));
    let open = move || {
        opens += 1;
        if opens == 1 { async { Err("not yet".into()) }.boxed() } else { open() }
    };
    let run = move |_, cancel| {
        runs += 1;
        if runs == 1 { explode().boxed() } else { steady(cancel) }
    };
    supervisor.start_with("a", open, run).unwrap();
    pass(5000).await;
    supervisor.shutdown().await.unwrap();
    events.note("down");
    assert_eq!(events.read(), "1000 open, 1050 closed, 3050 open, 3050 steady, 5150 closed, 5150 down");
}

#[tokio::test(start_paused = true)]
async fn a_start_during_shutdown_is_an_error() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    supervisor.start("a", events.worker("a")).unwrap();
    pass(1).await;
    let (down, during) = tokio::join!(supervisor.shutdown(), async {
        pass(10).await;
        supervisor.start("b", events.worker("b"))
    });
    assert!(down.is_ok() && during.is_err());
    assert!(supervisor.start("c", events.worker("c")).is_err());
    assert_eq!(events.read(), "0 a");
}

#[tokio::test(start_paused = true)]
async fn shutdown_is_bounded_names_stuck_workers_and_still_closes_their_resources() {
    let (supervisor, events) = (builder().build(), EventLog::new());
    supervisor.start_with("deaf", events.opener(), |_, _| pending()).unwrap();
    supervisor.start("good", EventLog::new().worker("good")).unwrap();
    pass(1000).await;
    let error = supervisor.shutdown().await.unwrap_err();
    assert_eq!(error.to_string(), "did not stop in time: deaf");
    assert_eq!(events.read(), "0 open, 6050 closed");
    assert_eq!(supervisor.shutdown().await.unwrap_err().stuck, ["deaf"]);
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_stops_all_and_the_first_of_the_highest_rank_is_kept() {
    let supervisor = builder().fatal(|_, error| error.downcast_ref::<Ranked>().map(|ranked| ranked.0)).build();
    supervisor.start("harmless", |_| explode()).unwrap();
    for (key, rank, delay) in [("high", 3, 10), ("tie", 3, 20), ("low", 2, 30)] {
        let fails_on_stop = move |cancel: CancellationToken| async move {
            cancel.cancelled().await;
            pass(delay).await;
            Err(Wrapped(Ranked(rank)).into())
        };
        supervisor.start(key, fails_on_stop).unwrap();
    }
    pass(100).await;
    supervisor.start_once("trigger", |_| async { Err(Ranked(1).into()) }).unwrap();
    let error = supervisor.run(CancellationToken::new()).await.unwrap_err();
    assert_eq!(error.to_string(), "high failed: wrapped: rank 3");
}

#[tokio::test(start_paused = true)]
async fn stop_and_wait_returns_the_workers_error() {
    let supervisor = builder().build();
    let worker = |cancel: CancellationToken| async move {
        cancel.cancelled().await;
        explode().await
    };
    supervisor.start("a", worker).unwrap();
    pass(1).await;
    assert!(matches!(supervisor.stop_and_wait(&"a").await, Err(WorkerError::Panicked(_))));
}

#[tokio::test(start_paused = true)]
async fn a_one_off_is_not_restarted_and_its_token_ends_with_it() {
    let supervisor = builder().build();
    let (send, token) = tokio::sync::oneshot::channel();
    let once = |cancel| async move {
        send.send(cancel).unwrap();
        Err("failed".into())
    };
    supervisor.start_once("a", once).unwrap();
    pass(1).await;
    assert_eq!(supervisor.state(&"a"), None);
    assert!(token.await.unwrap().is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn supervisors_nest_and_dropping_one_stops_its_workers() {
    let (outer, events) = (builder().build(), EventLog::new());
    let notes = events.clone();
    let nested = move |cancel| async move {
        let (inner, mut worker) = (builder().build(), notes.worker("inner"));
        inner.start_with("inner", notes.opener(), move |_, cancel| worker(cancel))?;
        inner.run(cancel).await?;
        notes.note("inner down");
        Ok(())
    };
    outer.start_once("outer", nested).unwrap();
    pass(10).await;
    drop(outer);
    pass(1000).await;
    assert_eq!(events.read(), "0 open, 0 inner, 160 closed, 160 inner down");
}

#[tokio::test(start_paused = true)]
async fn idle_workers_are_never_woken() {
    let (supervisor, polls) = (Supervisor::new("test"), Arc::new(AtomicUsize::new(0)));
    for key in 0..1000 {
        let polls = Arc::clone(&polls);
        let idle = move |_| {
            let polls = Arc::clone(&polls);
            std::future::poll_fn(move |_| {
                polls.fetch_add(1, Ordering::Relaxed);
                std::task::Poll::Pending
            })
        };
        supervisor.start(key, idle).unwrap();
    }
    pass(86_400_000).await;
    assert_eq!(polls.load(Ordering::Relaxed), 1000);
}

//! Queues run tasks in order, keep what fails, and report their contents accurately.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tarpan_kit::Backoff;
use tarpan_kit::queues::{Outcome, QueueError, QueueOptions, Queues, Task, TaskState, Turn};
use tokio::time::Instant;

use crate::pass;

thread_local! {
    /// How often the queue has inspected a task.
    static INSPECTIONS: Cell<usize> = const { Cell::new(0) };
}

/// `lane:name`, or a name alone. Those that start with `+` can be compacted by their second letter.
#[derive(Clone, Debug, PartialEq)]
struct Word(String);

impl Task for Word {
    type Key = String;

    fn lane(&self) -> Option<String> {
        INSPECTIONS.set(INSPECTIONS.get() + 1);
        self.0.split_once(':').map(|(lane, _)| lane.to_owned())
    }

    fn compaction_key(&self) -> Option<String> {
        INSPECTIONS.set(INSPECTIONS.get() + 1);
        self.0.strip_prefix('+').map(|rest| rest[..1].to_owned())
    }
}

fn words(text: &str) -> Vec<Word> {
    text.split_whitespace().map(|word| Word(word.to_owned())).collect()
}

struct Fixture {
    queues: Queues<Word>,
    events: Arc<Mutex<Vec<String>>>,
}

impl Fixture {
    /// `script` gets a task's name and how often it has run before. Tasks with `slow` in their name take a second.
    fn new(options: QueueOptions<Word>, script: fn(&str, usize) -> Outcome<Word>) -> Self {
        let (fixture, start) = (Self { queues: Queues::new("test"), events: Arc::default() }, Instant::now());
        let events = fixture.events.clone();
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(4)).with_jitter(0.0);
        let handler = move |turn: Turn<Word>| {
            let (events, name) = (events.clone(), turn.task.0);
            async move {
                let runs = events.lock().iter().filter(|line| line.ends_with(&format!(" {name}"))).count();
                events.lock().push(format!("{} {name}", start.elapsed().as_millis()));
                if name.contains("slow") && turn.cancel.run_until_cancelled(pass(1000)).await.is_none() {
                    pass(10).await;
                    events.lock().push("cancelled".into());
                }
                script(&name, runs)
            }
        };
        fixture.queues.open("q", options.with_backoff(backoff), handler).unwrap();
        fixture
    }

    fn add(&self, text: &str) {
        words(text).into_iter().for_each(|word| self.queues.append("q", word).unwrap());
    }

    fn ran(&self) -> String {
        self.events.lock().join(", ")
    }

    fn holds(&self) -> String {
        self.queues.snapshot()["q"].iter().map(|entry| entry.task.0.as_str()).collect::<Vec<_>>().join(" ")
    }
}

fn compacting(threshold: usize) -> QueueOptions<Word> {
    QueueOptions::default().with_compaction(threshold, |survivor: &mut Word, absorbed| {
        survivor.0.extend(absorbed.into_iter().map(|word| word.0));
    })
}

#[tokio::test(start_paused = true)]
async fn results_put_their_tasks_at_the_head_behind_and_at_the_tail() {
    let fixture = Fixture::new(QueueOptions::default(), |name, runs| match (name, runs) {
        ("a", _) => Outcome::success().with_head(words("h i")).with_after(words("m n")).with_tail(words("y z")),
        ("b", 0) => Outcome::keep().with_head(words("first")),
        ("b", 1) => Outcome::repeat().with_head(words("ignored")),
        _ => Outcome::success(),
    });
    fixture.add("a b");
    pass(100).await;
    assert_eq!(fixture.ran(), "0 a, 0 h, 0 i, 0 m, 0 n, 0 b, 0 first, 0 b, 25 b, 25 y, 25 z");
}

#[tokio::test(start_paused = true)]
async fn a_failure_or_panic_blocks_the_queue_and_backs_off_until_it_is_woken() {
    let fixture = Fixture::new(QueueOptions::default(), |name, runs| match (name, runs) {
        ("bad", 0) => panic!("oh"),
        ("bad", 1..4) => Outcome::fail("no").with_tail(words("ignored")),
        _ => Outcome::success(),
    });
    fixture.add("bad next");
    pass(1).await;
    assert_eq!(fixture.queues.snapshot()["q"][0].error.as_deref(), Some("panicked: oh"));
    pass(7499).await;
    assert_eq!(fixture.queues.snapshot()["q"][0].failures, 4);
    fixture.queues.wake(|entry| entry.error.is_some());
    pass(1).await;
    assert_eq!(fixture.ran(), "0 bad, 1000 bad, 3000 bad, 7000 bad, 7500 bad, 7500 next");
}

#[tokio::test(start_paused = true)]
async fn a_task_in_a_lane_blocks_only_its_lane() {
    let fixture = Fixture::new(QueueOptions::default(), |name, runs| match (name, runs) {
        ("a:1", 0) => Outcome::fail("no"),
        _ => Outcome::success(),
    });
    fixture.add("a:1 a:2 b:1");
    pass(2000).await;
    assert_eq!(fixture.ran(), "0 a:1, 0 b:1, 1000 a:1, 1000 a:2");
}

#[tokio::test(start_paused = true)]
async fn a_wake_during_the_run_is_not_lost() {
    let fixture = Fixture::new(QueueOptions::default(), |_, _| Outcome::repeat().with_delay(Duration::MAX));
    fixture.add("slow");
    pass(500).await;
    fixture.queues.wake(|_| true);
    pass(1_000_000).await;
    assert_eq!(fixture.ran(), "0 slow, 1000 slow");
}

#[tokio::test(start_paused = true)]
async fn opening_again_keeps_the_tasks_and_the_worker() {
    let fixture = Fixture::new(QueueOptions::default(), |_, _| Outcome::success());
    fixture.add("slow next");
    pass(1).await;
    fixture.queues.open("q", QueueOptions::default(), |_| async { Outcome::fail("the second handler") }).unwrap();
    assert_eq!(fixture.queues.length("q"), 2);
    pass(2000).await;
    assert_eq!(fixture.ran(), "0 slow, 1000 next");
}

#[tokio::test(start_paused = true)]
async fn a_missing_queue_is_an_error_or_nothing() {
    let fixture = Fixture::new(compacting(9), |_, _| Outcome::success());
    fixture.add("slow");
    let (queues, id) = (&fixture.queues, fixture.queues.snapshot()["q"][0].id);
    assert_eq!(queues.append("none", Word("a".into())), Err(QueueError::NotFound("none".into())));
    assert_eq!((queues.exists("none"), queues.length("none")), (false, 0));
    assert_eq!(queues.combine("none", id, |_, _| true), None);
    assert_eq!(queues.remove_adjacent("none", id, |_| true), []);
    assert_eq!(queues.drain("none", |_| true).tasks, []);
}

#[tokio::test(start_paused = true)]
async fn pending_knows_the_running_task_even_when_it_is_not_first() {
    let fixture = Fixture::new(QueueOptions::default(), |name, _| match name {
        "a:bad" => Outcome::fail("no"),
        _ => Outcome::success(),
    });
    fixture.add("a:bad b:slow b:next");
    pass(1).await;
    assert_eq!(fixture.queues.snapshot()["q"][1].state, TaskState::Running);
    let pending: Vec<_> = fixture.queues.inspect(|view| view.pending("q").map(|entry| entry.task.clone()).collect());
    assert_eq!(pending, words("a:bad b:next"));
}

#[tokio::test(start_paused = true)]
async fn draining_picks_by_owner_and_stops_the_running_task() {
    let fixture = Fixture::new(QueueOptions::default(), |name, _| match name {
        "a:slow" => Outcome::success().with_head(words("ignored")),
        _ => Outcome::success(),
    });
    fixture.add("a:slow b:1 a:2");
    pass(100).await;
    let drained = fixture.queues.drain("q", |word| word.0.starts_with("a:"));
    assert_eq!(drained.tasks, words("a:slow a:2"));
    drained.stopped().await;
    pass(1).await;
    assert_eq!(fixture.ran(), "0 a:slow, cancelled, 110 b:1");
}

#[tokio::test(start_paused = true)]
async fn compaction_keeps_the_order_spares_the_running_task_and_forgets_finished_ones() {
    let fixture = Fixture::new(compacting(4), |_, _| Outcome::success());
    fixture.add("+a0 +a0 +a0");
    pass(1).await;
    fixture.add("+aslow");
    pass(1).await;
    fixture.add("+a1 x +b1 +a2");
    assert_eq!(fixture.holds(), "+aslow +a1 x +b1 +a2");
    fixture.add("+a3");
    assert_eq!(fixture.holds(), "+aslow +a1+a2+a3 x +b1");
}

#[tokio::test(start_paused = true)]
async fn combining_takes_only_neighbours_and_a_retry_sees_the_result() {
    let fixture = Fixture::new(compacting(100), |_, _| Outcome::fail("no"));
    fixture.add("+a1 +a2 +a3 x +a4");
    pass(1).await;
    let id = fixture.queues.snapshot()["q"][0].id;
    let same = |task: &Word, next: &Word| task.compaction_key() == next.compaction_key();
    assert_eq!(fixture.queues.combine("q", id, same), Some(Word("+a1+a2+a3".into())));
    assert_eq!(fixture.queues.combine("q", id, same), None);
    assert_eq!(fixture.queues.remove_adjacent("q", id, |word| word.0 == "x"), words("x"));
    pass(1000).await;
    assert_eq!(fixture.ran(), "0 +a1, 1000 +a1+a2+a3");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_refuses_what_it_cannot_fold() {
    let fixture = Fixture::new(compacting(100).with_capacity(2), |_, _| Outcome::success());
    fixture.add("x +a1 +a2");
    assert_eq!(fixture.queues.append("q", Word("+b1".into())), Err(QueueError::Full("q".into())));
    assert_eq!(fixture.holds(), "x +a1+a2");
}

#[tokio::test(start_paused = true)]
async fn appending_and_taking_look_at_as_few_tasks_in_a_long_queue_as_in_a_short_one() {
    let mut looks = Vec::new();
    for length in [10, 100_000] {
        let fixture = Fixture::new(compacting(4).with_capacity(usize::MAX), |_, _| Outcome::success());
        fixture.add(&"slow ".repeat(length));
        pass(1).await;
        INSPECTIONS.set(0);
        fixture.add("+a1 +a2 +a3 +a4 +a5");
        pass(3000).await;
        assert_eq!(fixture.queues.length("q"), length + 2 - 3);
        looks.push(INSPECTIONS.get());
        fixture.queues.shutdown().await.unwrap();
    }
    assert_eq!(looks[0], looks[1]);
}

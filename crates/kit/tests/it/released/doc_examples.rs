//! The examples of the published rustdoc.

use std::collections::BTreeMap;
use std::time::Duration;

use tarpan_kit::{
    Backoff, BatchError, BatchOptions, Batcher, BoxError, CancellationToken, Exit, Outcome, Reactor, Resource,
    Supervisor,
};

#[test]
fn backoff() {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(3)).with_jitter(0.0);
    assert_eq!([(); 4].map(|()| backoff.next_delay().as_secs()), [1, 2, 3, 3]);
    backoff.reset();
    assert_eq!(backoff.next_delay().as_secs(), 1);
}

#[tokio::test]
async fn batcher() {
    let (batcher, committer) = Batcher::<Vec<&str>, usize>::new(BatchOptions::default());
    let first = batcher.enqueue("a").await;
    let second = batcher.enqueue("b").await;
    tokio::spawn(committer.run(CancellationToken::new(), |batch| async move { batch.len() }));

    assert_eq!(first.await, Ok(2));
    assert_eq!(second.await, Ok(2));
    assert_eq!(batcher.submit("c").await, Ok(1));
}

#[tokio::test]
async fn batch_that_merges_by_field() {
    #[derive(Default)]
    struct Flags {
        drain: Option<bool>,
        cordon: Option<bool>,
    }

    #[derive(Default)]
    struct ByHost(BTreeMap<String, Flags>);

    impl tarpan_kit::Batch for ByHost {
        type Item = (String, Flags);

        fn merge(&mut self, (host, new): Self::Item) {
            let held = self.0.entry(host).or_default();
            held.drain = new.drain.or(held.drain);
            held.cordon = new.cordon.or(held.cordon);
        }
    }

    let (batcher, committer) = Batcher::new(BatchOptions::default());
    drop(batcher.enqueue(("a".to_owned(), Flags { drain: Some(true), cordon: None })).await);
    let ticket = batcher.enqueue(("a".to_owned(), Flags { drain: None, cordon: Some(false) })).await;
    let commit = |ByHost(hosts)| async move { (hosts["a"].drain, hosts["a"].cordon) };
    tokio::spawn(committer.run(CancellationToken::new(), commit));
    assert_eq!(ticket.await, Ok((Some(true), Some(false))));
}

#[tokio::test]
async fn batcher_reserve() {
    async fn append(log: &Batcher<Vec<u64>, ()>, last: &std::sync::Mutex<u64>) -> Result<(), BatchError> {
        let permit = log.reserve().await?;
        let ticket = {
            let mut last = last.lock().unwrap();
            *last += 1;
            permit.submit(*last)
        };
        ticket.await
    }

    let (log, committer) = Batcher::new(BatchOptions::default());
    tokio::spawn(committer.run(CancellationToken::new(), |batch| async move { assert_eq!(batch, [1]) }));
    assert_eq!(append(&log, &std::sync::Mutex::new(0)).await, Ok(()));
}

#[tokio::test]
async fn broadcaster() {
    let phase = tarpan_kit::Broadcaster::new();
    phase.send("pending").unwrap();
    let listener = phase.listen();
    assert_eq!(listener.recv().await, Some("pending"));

    phase.send("running").unwrap();
    phase.send("complete").unwrap();
    phase.close();
    assert_eq!(listener.recv().await, Some("complete"));
    assert_eq!(listener.recv().await, None);
}

#[tokio::test]
async fn supervisor() -> Result<(), BoxError> {
    let supervisor = Supervisor::new("tenants");
    for tenant in ["red", "blue", "red"] {
        supervisor.start(tenant, |cancel| async move {
            cancel.cancelled().await;
            Ok(Exit::Stopped)
        })?;
    }
    assert_eq!(supervisor.report().len(), 2);

    supervisor.stop_and_wait(&"red").await?;
    supervisor.shutdown().await?;
    Ok(())
}

#[tokio::test]
async fn supervisor_with_a_resource() -> Result<(), BoxError> {
    struct Session;

    impl Resource for Session {
        async fn close(&self) -> Result<(), BoxError> {
            Ok(())
        }
    }

    let supervisor = Supervisor::new("tenants");
    supervisor.start_with(
        "red",
        || async { Ok(Session) },
        |_session, cancel| async move {
            cancel.cancelled().await;
            Ok(Exit::Stopped)
        },
    )?;
    supervisor.shutdown().await?;
    assert!(supervisor.keys().is_empty());
    Ok(())
}

#[tokio::test]
async fn reactor() {
    let reactor = Reactor::new(8, |pool: &str, size: u32, _superseded| async move {
        if size > 100 { Err(format!("{pool} cannot grow to {size}")) } else { Ok(size) }
    });
    let older = reactor.submit("web", 2);
    let newer = reactor.submit("web", 3);
    assert_eq!(older.await, Outcome::Superseded);
    assert_eq!(newer.await, Outcome::Done(3));
    assert!(matches!(reactor.submit("db", 500).await, Outcome::Failed(_)));

    reactor.shutdown().await;
    assert_eq!(reactor.submit("web", 4).await, Outcome::ShutDown);
}

#[tokio::test]
async fn queues() -> Result<(), BoxError> {
    use tarpan_kit::queues::{Outcome, QueueOptions, Queues, Task, Turn};

    #[derive(Clone)]
    struct Greet(&'static str);

    impl Task for Greet {
        type Key = ();
    }

    let (greeted, mut greetings) = tokio::sync::mpsc::channel(1);
    let queues = Queues::new("greetings");
    queues.open("main", QueueOptions::default(), move |turn: Turn<Greet>| {
        let greeted = greeted.clone();
        async move { greeted.send(turn.task.0).await.map_or_else(Outcome::fail, |()| Outcome::success()) }
    })?;
    queues.append("main", Greet("world"))?;
    assert_eq!(greetings.recv().await, Some("world"));
    queues.shutdown().await?;
    Ok(())
}

#[tokio::test]
async fn turns() {
    let turns = tarpan_kit::Turns::new(3, 2);
    let _busy = [turns.take("greedy").await, turns.take("greedy").await];
    assert!(turns.try_take("greedy").is_none());

    let turn = turns.take("modest").await;
    let work = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        6 * 7
    });
    assert_eq!(work.await.unwrap(), 42);
}

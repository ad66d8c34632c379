//! Delivers webhooks in order for each customer. While one customer's delivery waits for a retry, the others go on.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tarpan_kit::queues::{Outcome, Task, Turn};
use tarpan_kit::{Backoff, BoxError, QueueOptions, Queues};
use tokio::sync::mpsc;

#[derive(Clone, Debug)]
struct Webhook {
    customer: &'static str,
    event: &'static str,
}

impl Task for Webhook {
    type Key = &'static str;

    fn lane(&self) -> Option<Self::Key> {
        Some(self.customer)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let queues = Queues::new("webhooks");
    let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(1));
    let (deliver, mut delivered) = mpsc::unbounded_channel();

    // The first delivery fails.
    let has_failed = AtomicBool::new(false);
    queues.open("outgoing", QueueOptions::default().with_backoff(backoff), move |turn: Turn<Webhook>| {
        let (succeeds, deliver) = (has_failed.swap(true, Ordering::Relaxed), deliver.clone());
        async move {
            println!("{:?}: {}", turn.task, if succeeds { "delivered" } else { "refused" });
            if !succeeds {
                return Outcome::fail("503 Service Unavailable");
            }
            deliver.send(turn.task.event).map_or_else(Outcome::fail, |()| Outcome::success())
        }
    })?;

    for (customer, event) in [("red", "created"), ("red", "updated"), ("blue", "deleted")] {
        queues.append("outgoing", Webhook { customer, event })?;
    }
    for event in ["deleted", "created", "updated"] {
        assert_eq!(delivered.recv().await, Some(event));
    }

    queues.shutdown().await?;
    println!("{:?}", queues.stats());
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}

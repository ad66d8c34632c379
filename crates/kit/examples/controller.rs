//! A small controller made of all five blocks. It keeps each tenant's pool of machines at the size that was asked for.
//!
//! ```text
//! requests ─▶ Batcher ─▶ Broadcaster ─▶ Supervisor: a worker per tenant ─▶ Reactor ─▶ the cloud
//!                                                    └─▶ Queues ─▶ the tenant's inbox
//! ```
//!
//! The cloud and the mail server are fakes that each fail once, to show which block retries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tarpan_kit::queues::{self, QueueOptions, Task, Turn};
use tarpan_kit::{
    Backoff, BatchOptions, Batcher, BoxError, Broadcaster, CancellationToken, Exit, Outcome, Queues, Reactor,
    Supervisor, SupervisorOptions, WorkerResult,
};
use tokio::sync::mpsc;

type Tenant = &'static str;
type Sizes = BTreeMap<Tenant, u32>;

const TENANTS: [Tenant; 2] = ["blue", "red"];
const RETRY: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Notice {
    tenant: Tenant,
    size: u32,
}

impl Task for Notice {
    type Key = Tenant;

    /// A notice that waits for its retry blocks only its own tenant's.
    fn lane(&self) -> Option<Tenant> {
        Some(self.tenant)
    }
}

/// What the workers share. Every block is a handle that is cheap to clone.
#[derive(Clone)]
struct Controller {
    wanted: Broadcaster<Arc<Sizes>>,
    pools: Reactor<Tenant, u32, u32, &'static str>,
    notices: Queues<Notice>,
}

impl Controller {
    /// A worker keeps nothing that it needs: after a restart, its new listener starts from the latest state.
    async fn follow(self, tenant: Tenant, cancel: CancellationToken) -> WorkerResult {
        let (changes, mut reached) = (self.wanted.listen(), None);
        while let Some(Some(sizes)) = cancel.run_until_cancelled(changes.recv()).await {
            let Some(&size) = sizes.get(tenant).filter(|&&size| reached != Some(size)) else { continue };
            match self.pools.submit(tenant, size).await {
                Outcome::Done(size) => {
                    reached = Some(size);
                    self.notices.append("mail", Notice { tenant, size })?;
                }
                Outcome::Failed(error) => return Err(error.to_string().into()),
                Outcome::Superseded | Outcome::ShutDown => {}
            }
        }
        Ok(Exit::Stopped)
    }
}

/// Resizes up to four pools at once, and never one pool twice at once.
fn cloud() -> Reactor<Tenant, u32, u32, &'static str> {
    let has_failed = AtomicBool::new(false);
    Reactor::new(4, move |tenant: Tenant, size: u32, _superseded| {
        let works = has_failed.swap(true, Ordering::Relaxed);
        async move {
            println!("cloud:  {tenant} to {size} machines: {}", if works { "done" } else { "timed out" });
            if works { Ok(size) } else { Err("the cloud timed out") }
        }
    })
}

fn mail(inbox: mpsc::Sender<Notice>) -> Result<Queues<Notice>, BoxError> {
    let (queues, has_failed) = (Queues::new("notices"), AtomicBool::new(false));
    queues.open("mail", QueueOptions::default().with_backoff(RETRY), move |turn: Turn<Notice>| {
        let (works, inbox) = (has_failed.swap(true, Ordering::Relaxed), inbox.clone());
        async move {
            println!("mail:   {:?}: {}", turn.task, if works { "sent" } else { "refused" });
            if !works {
                return queues::Outcome::fail("the mail server is busy");
            }
            inbox.send(turn.task).await.map_or_else(queues::Outcome::fail, |()| queues::Outcome::success())
        }
    })?;
    Ok(queues)
}

/// Returns the notices that arrived, and how often workers were restarted.
async fn run() -> Result<(Vec<Notice>, u64), BoxError> {
    let (sender, mut inbox) = mpsc::channel(TENANTS.len());
    let controller = Controller { wanted: Broadcaster::new(), pools: cloud(), notices: mail(sender)? };
    let workers = Supervisor::with_options("controller", SupervisorOptions::default().with_backoff(RETRY));

    // A map keeps the last request of each tenant, so these three make one commit, and red never has 2 machines.
    let (requests, committer) = Batcher::<Sizes, ()>::new(BatchOptions::default());
    let mut tickets = Vec::new();
    for request in [("red", 2), ("blue", 1), ("red", 5)] {
        tickets.push(requests.enqueue(request).await);
    }

    let wanted = controller.wanted.clone();
    workers.start_once("store", move |cancel| async move {
        let mut stored = Sizes::new();
        let commit = move |batch: Sizes| {
            // A real controller writes the batch to its database here.
            println!("commit: {batch:?}");
            stored.extend(batch);
            let _ = wanted.send(Arc::new(stored.clone()));
            std::future::ready(())
        };
        Ok(committer.run(cancel, commit).await?)
    })?;
    for tenant in TENANTS {
        let controller = controller.clone();
        workers.start(tenant, move |cancel| controller.clone().follow(tenant, cancel))?;
    }

    for ticket in tickets {
        ticket.await?;
    }
    let mut notices = Vec::new();
    for _ in TENANTS {
        notices.extend(inbox.recv().await);
    }
    notices.sort();
    let restarts = workers.report().iter().map(|worker| worker.restarts).sum();

    // Producers stop before consumers.
    workers.shutdown().await?;
    controller.pools.shutdown().await;
    controller.notices.shutdown().await?;
    Ok((notices, restarts))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (notices, restarts) = run().await?;
    println!("{} tenants were notified of their new size; worker restarts: {restarts}", notices.len());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_tenant_gets_its_last_request_despite_both_failures() {
    let (notices, restarts) = tokio::time::timeout(Duration::from_secs(60), run()).await.unwrap().unwrap();
    assert_eq!(notices, [Notice { tenant: "blue", size: 1 }, Notice { tenant: "red", size: 5 }]);
    assert_eq!(restarts, 1);
}

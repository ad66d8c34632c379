//! The worker that follows one environment's services into one registry.
//!
//! Invariant: it holds the environment before it writes anything, and lets go only when all that it or an earlier
//! run may have written is gone.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tarpan_control::{EnvironmentWorker, Scope};
use tarpan_kit::{BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_model::environment::{Hold, Life};
use tarpan_model::id::Namespace;
use tarpan_model::time::Timestamp;
use tarpan_state::command::SetHold;
use tarpan_state::{Table, Topic};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::desired::Key;
use super::fence::Fence;
use super::ledger::Ledger;
use super::{Registry, backend};

/// Where a running worker is told of resyncs and asked for its status.
pub(super) struct Desk {
    pub(super) environment: Namespace,
    pub(super) ledger: Mutex<Ledger>,
    opened: Instant,
    /// Whether the ledger has all that the registry holds of the environment.
    knows_all: Mutex<bool>,
    wake: Notify,
}

impl Desk {
    /// `whole_since` is when the reading began, if it left nothing out.
    pub(super) fn resync(&self, found: BTreeSet<Key>, whole_since: Option<Instant>) {
        let mut ledger = self.ledger.lock();
        ledger.resync(found);
        let knew_all = {
            let mut knows_all = self.knows_all.lock();
            let now_does = *knows_all || whole_since.is_some_and(|began| began >= self.opened);
            std::mem::replace(&mut *knows_all, now_does)
        };
        if !ledger.is_empty() || !knew_all {
            self.wake.notify_one();
        }
    }
}

/// Keeps a desk among the registry's for as long as it lives.
struct Open<'a>(&'a Registry, Arc<Desk>);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.desks.lock().remove(&self.1.environment);
    }
}

pub(super) struct Syncer(pub(super) Arc<Registry>);

impl EnvironmentWorker for Syncer {
    fn name(&self) -> String {
        format!("registry {}", self.0.settings.name)
    }

    // Every environment gets one, since one that is no longer served may still be held.
    fn run(&self, scope: Arc<Scope>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
        let (registry, name) = (self.0.clone(), self.name());
        Box::pin(async move {
            let view = scope.snapshot();
            let was_held = view.environment(scope.environment()).is_some_and(|row| row.holds.contains_key(&name));
            drop(view);
            if !was_held && !registry.settings.serves(scope.environment()) {
                return Ok(Exit::Finished);
            }
            // Cancel-safe: the backend remembers what is under way, and the next run starts from the state.
            match cancel.run_until_cancelled(follow(&registry, &name, &scope, was_held)).await {
                Some(Err(error)) => Err(error),
                None => Ok(Exit::Stopped),
            }
        })
    }
}

async fn follow(registry: &Registry, worker: &str, scope: &Arc<Scope>, was_held: bool) -> Result<Infallible, BoxError> {
    let (environment, settings) = (scope.environment(), &registry.settings);
    let watch = scope.watch([Table::Services, Table::Environments].map(|it| Topic::Within(it, environment.clone())));
    // An empty catalogue would remove everything, so a state that has not been loaded must not pass for one.
    let cluster = scope.snapshot().cluster_id().ok_or("the cluster's state is not loaded")?.to_string();
    let Open(_, desk) = &Open(
        registry,
        Arc::new(Desk {
            environment: environment.clone(),
            ledger: Mutex::default(),
            opened: Instant::now(),
            knows_all: Mutex::new(!was_held),
            wake: Notify::new(),
        }),
    );
    registry.desks.lock().insert(environment.clone(), desk.clone());
    if was_held {
        registry.resync_wanted.notify_one();
    }
    let (reactor, mut outcomes) =
        (backend::reactor(registry.backend.clone(), Fence::WhileLeading(scope.clone())), FuturesUnordered::new());
    loop {
        if scope.snapshot().is_behind() {
            Box::pin(scope.until_current()).await;
        }
        let view = scope.snapshot();
        let Some(row) = view.environment(environment).filter(|row| row.life != Life::Dead) else {
            drop(view);
            return pending().await;
        };
        let (is_leaving, is_held) =
            (row.life == Life::Dying || !settings.serves(environment), row.holds.contains_key(worker));
        let (must_hold, (due, next)) = {
            let mut ledger = desk.ledger.lock();
            if is_leaving {
                ledger.leave()
            } else {
                ledger.follow(&view, &cluster, environment)
            }
            let is_done = is_leaving && *desk.knows_all.lock();
            (!ledger.is_empty() || (is_held && !is_done), ledger.take_due(Instant::now()))
        };
        drop(view);
        if must_hold != is_held {
            let what = format!("entries in registry {:?}", settings.name);
            let hold = must_hold.then_some(Hold { what, before_jobs: true });
            Box::pin(scope.submit(SetHold { environment: environment.clone(), worker: worker.into(), hold })).await?;
        }
        for (key, desired) in due {
            outcomes.push(reactor.submit(key.clone(), desired.clone()).map(move |outcome| (key, desired, outcome)));
        }
        // Cancel-safe: a wake-up that loses stays stored, and an outcome is taken only by the arm that wins.
        let mut ended = tokio::select! {
            () = watch.changed() => None,
            () = desk.wake.notified() => None,
            () = async { match next { Some(next) => sleep_until(next).await, None => pending().await } } => None,
            Some(ended) = outcomes.next() => Some(ended),
        };
        while let Some((key, desired, outcome)) = ended {
            if let Some(error) = desk.ledger.lock().settle(&key, &desired, outcome, (Instant::now(), Timestamp::now()))
            {
                tracing::warn!(registry = settings.name, %environment, service = %key.service, error, "cannot sync a service; trying again");
            }
            ended = outcomes.next().now_or_never().flatten();
        }
    }
}

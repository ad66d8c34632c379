//! The worker that syncs one environment's services to one registry.
//!
//! Invariant: it sets a hold on the environment before it writes anything, and releases it only when all that it or an
//! earlier run may have written is gone.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tarpan_control::{AgentService, EnvironmentWorker, ScopedStore};
use tarpan_kit::{BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_model::environment::{Hold, Life};
use tarpan_model::id::Namespace;
use tarpan_model::time::Timestamp;
use tarpan_state::command::SetHold;
use tarpan_state::{Table, Topic};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::desired::SubsetKey;
use super::fence::Fence;
use super::sync_state::SyncState;
use super::{Registry, backend};

/// The shared state of a running worker, through which it receives resyncs and reports its status.
pub(super) struct WorkerHandle {
    pub(super) environment: Namespace,
    pub(super) state: Mutex<SyncState>,
    opened: Instant,
    /// Whether `state` covers every entry that the registry has for the environment.
    is_complete: Mutex<bool>,
    wake: Notify,
}

impl WorkerHandle {
    /// `complete_since` is when the scan began, if it was complete.
    pub(super) fn resync(&self, found: BTreeSet<SubsetKey>, complete_since: Option<Instant>) {
        let mut state = self.state.lock();
        state.resync(found);
        let was_complete = {
            let mut is_complete = self.is_complete.lock();
            let is_complete_now = *is_complete || complete_since.is_some_and(|began| began >= self.opened);
            std::mem::replace(&mut *is_complete, is_complete_now)
        };
        if !state.is_empty() || !was_complete {
            self.wake.notify_one();
        }
    }
}

/// Removes a worker's handle from the registry when it is dropped.
struct HandleGuard<'a>(&'a Registry, Arc<WorkerHandle>);

impl Drop for HandleGuard<'_> {
    fn drop(&mut self) {
        self.0.handles.lock().remove(&self.1.environment);
    }
}

pub(super) struct SyncWorker(pub(super) Arc<Registry>);

impl EnvironmentWorker for SyncWorker {
    fn name(&self) -> String {
        format!("registry {}", self.0.settings.name)
    }

    // Every environment gets one, since one that is no longer served may still be held.
    fn run(&self, scope: Arc<ScopedStore>, cancel: CancellationToken) -> BoxFuture<'static, WorkerResult> {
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

async fn follow(
    registry: &Registry,
    worker: &str,
    scope: &Arc<ScopedStore>,
    was_held: bool,
) -> Result<Infallible, BoxError> {
    let (environment, settings) = (scope.environment(), &registry.settings);
    let has_agents = settings.agents && *environment == Namespace::DEFAULT;
    let own = [Table::Services, Table::Environments].map(|it| Topic::Within(it, environment.clone()));
    let watch = scope
        .watch(own.into_iter().chain(AgentService::ALL.map(AgentService::topic).into_iter().filter(|_| has_agents)));
    // An empty catalogue would remove everything, so a state that has not been loaded must not pass for one.
    let cluster = scope.snapshot().cluster_id().ok_or("the cluster's state is not loaded")?.to_string();
    let HandleGuard(_, handle) = &HandleGuard(
        registry,
        Arc::new(WorkerHandle {
            environment: environment.clone(),
            state: Mutex::default(),
            opened: Instant::now(),
            is_complete: Mutex::new(!was_held),
            wake: Notify::new(),
        }),
    );
    registry.handles.lock().insert(environment.clone(), handle.clone());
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
            let mut state = handle.state.lock();
            if is_leaving {
                state.clear_desired()
            } else {
                state.update_from_catalogue(&view, &cluster, environment);
                if has_agents {
                    state.update_agents(scope, &view, &cluster);
                }
            }
            let is_done = is_leaving && *handle.is_complete.lock();
            (!state.is_empty() || (is_held && !is_done), state.take_due(Instant::now()))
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
            () = handle.wake.notified() => None,
            () = async { match next { Some(next) => sleep_until(next).await, None => pending().await } } => None,
            Some(ended) = outcomes.next() => Some(ended),
        };
        while let Some((key, desired, outcome)) = ended {
            if let Some(error) =
                handle.state.lock().record_outcome(&key, &desired, outcome, (Instant::now(), Timestamp::now()))
            {
                let (registry, service) = (&settings.name, &key.service);
                tracing::warn!(registry, %environment, %service, error, "cannot sync a service; trying again");
            }
            ended = outcomes.next().now_or_never().flatten();
        }
    }
}

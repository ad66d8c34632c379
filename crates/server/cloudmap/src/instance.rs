//! Takes one instance to its wanted state, a call at a time.
//!
//! Invariant: the instance is marked as uncertain before any call that could change it, so whatever ends this work
//! early, its successor finishes or undoes it.

use std::time::Duration;

use parking_lot::Mutex;
use tarpan_discovery::registry::desired::Subset;
use tarpan_discovery::registry::fence::Fence;
use tarpan_kit::{Backoff, CancellationToken};
use tokio::time::{Instant, sleep};

use super::CloudMap;
use super::api::{ApiError, OperationState};
use super::cache::{Cache, PendingOperation};
use super::diff::{InstanceState, InstanceWrite, next_write};
use super::rate_limit::{ATTEMPTS, BACKOFF, CallKind};

const POLLING: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
const POLLING_LIMIT: Duration = Duration::from_secs(300);
/// Between tries of an instance that was registered and is not yet visible.
const VISIBILITY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct InstanceSync<'a> {
    pub(super) map: &'a CloudMap,
    pub(super) cache: &'a Mutex<Cache>,
    pub(super) service: &'a str,
    pub(super) subset: &'a Subset,
    pub(super) id: String,
    pub(super) wanted: Option<InstanceState>,
    pub(super) superseded: &'a CancellationToken,
    pub(super) fence: &'a Fence,
}

impl InstanceSync<'_> {
    pub(super) async fn run(self) -> Result<(), ApiError> {
        let mut failures = 0;
        while !self.superseded.is_cancelled() {
            let (pending, write) = {
                let cache = self.cache.lock();
                if cache.info.as_ref().is_none_or(|info| info.id != self.service) {
                    return Err(ApiError::ServiceNotFound);
                }
                (
                    cache.pending_operations.get(&self.id).cloned(),
                    next_write(self.wanted.as_ref(), cache.entries.get(&self.id)),
                )
            };
            let outcome = match (pending, write) {
                (Some(pending), _) => {
                    self.superseded.run_until_cancelled(self.await_operation(pending)).await.unwrap_or(Ok(()))
                }
                (None, Some(write)) => self.apply(write).await,
                (None, None) => break,
            };
            match outcome {
                Ok(()) => {}
                Err(ApiError::InstanceNotFound) if self.is_just_registered() => self.pause(VISIBILITY_PAUSE).await,
                Err(ApiError::InstanceNotFound) => self.record(None),
                Err(
                    ApiError::Throttled(_)
                    | ApiError::OutcomeUnknown(_)
                    | ApiError::Duplicate(_)
                    | ApiError::OperationNotFound,
                ) if failures + 1 < ATTEMPTS => {
                    self.pause(BACKOFF.delay(failures)).await;
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn pause(&self, length: Duration) {
        self.superseded.run_until_cancelled(sleep(length)).await;
    }

    fn record(&self, entry: Option<InstanceState>) {
        self.cache.lock().write(&self.id, entry, Instant::now());
    }

    fn record_registered(&self) {
        self.cache.lock().registered.insert(self.id.clone(), Instant::now());
    }

    fn is_just_registered(&self) -> bool {
        self.cache.lock().registered.get(&self.id).is_some_and(|time| time.elapsed() < self.map.lag)
    }

    async fn apply(&self, write: InstanceWrite) -> Result<(), ApiError> {
        let kind = match write {
            InstanceWrite::Register { .. } => CallKind::Register,
            InstanceWrite::SetHealth(_) => CallKind::SetHealth,
            InstanceWrite::Deregister => CallKind::Deregister,
        };
        if self.superseded.run_until_cancelled(self.map.limiter.acquire(kind)).await.is_none() {
            return Ok(());
        }
        self.fence.confirm().await.map_err(|error| ApiError::Refused(tarpan_text::error_chain(&error)))?;
        let (api, id) = (&self.map.api, self.id.as_str());
        let before = self.cache.lock().entries.get(id).cloned();
        let with_health = |healthy| before.clone().map(|entry| InstanceState { healthy, ..entry });
        let uncertain = Some(InstanceState::uncertain(self.subset));
        let (started, then) = match write {
            InstanceWrite::SetHealth(healthy) => {
                self.record(with_health(None));
                return api
                    .set_health(self.service, id, healthy)
                    .await
                    .map(|()| self.record(with_health(Some(healthy))));
            }
            InstanceWrite::Register { attributes, then } => {
                self.record(uncertain.clone());
                self.record_registered();
                (api.register(self.service, id, &attributes).await, Some(then))
            }
            InstanceWrite::Deregister => {
                self.record(uncertain.clone());
                (api.deregister(self.service, id).await, None)
            }
        };
        let pending = match &started {
            Ok(operation) => Some(PendingOperation { operation: operation.clone(), then }),
            // The effect of that other operation is unknown.
            Err(ApiError::Duplicate(Some(operation))) => {
                Some(PendingOperation { operation: operation.clone(), then: uncertain.clone() })
            }
            Err(_) => None,
        };
        let did_nothing = matches!(started, Err(ApiError::Refused(_) | ApiError::Throttled(_)));
        self.record(if did_nothing { before } else { uncertain });
        self.cache.lock().pending_operations.extend(pending.map(|pending| (self.id.clone(), pending)));
        started.map(drop)
    }

    /// Polls an operation to its end. Cancel-safe: until then it stays in the cache.
    async fn await_operation(&self, pending: PendingOperation) -> Result<(), ApiError> {
        let (began, mut polling) = (Instant::now(), POLLING);
        let outcome = loop {
            sleep(polling.next_delay()).await;
            match self.map.limiter.call(CallKind::Operation, || self.map.api.operation(&pending.operation)).await {
                Ok(OperationState::Pending) if began.elapsed() < POLLING_LIMIT => {}
                Ok(OperationState::Pending) => {
                    return Err(ApiError::Refused(format!("operation {} is still pending", pending.operation)));
                }
                Ok(OperationState::Succeeded) => break Ok(()),
                Ok(OperationState::Failed(why)) if why.starts_with("THROTTLED_REQUEST") => {
                    break Err(ApiError::Throttled(why));
                }
                Ok(OperationState::Failed(why)) => {
                    break Err(ApiError::Refused(format!("the operation failed: {why}")));
                }
                Err(ApiError::OperationNotFound) => break Err(ApiError::OperationNotFound),
                Err(error) => return Err(error),
            }
        };
        if self.cache.lock().pending_operations.remove(&self.id).is_some() {
            if pending.then.is_some() {
                self.record_registered();
            }
            self.record(if outcome.is_ok() { pending.then } else { Some(InstanceState::uncertain(self.subset)) });
        }
        outcome
    }
}

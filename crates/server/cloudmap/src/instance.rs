//! Takes one instance to its wanted state, a call at a time.
//!
//! Invariant: the instance is marked as doubtful before any call that could change it, so whatever ends this work
//! early, its successor finishes or undoes it.

use std::time::Duration;

use parking_lot::Mutex;
use tarpan_discovery::registry::desired::Subset;
use tarpan_discovery::registry::fence::Fence;
use tarpan_kit::{Backoff, CancellationToken};
use tokio::time::{Instant, sleep};

use super::CloudMap;
use super::api::{Fault, Progress};
use super::cache::{Cache, Flight};
use super::diff::{Entry, Step, next_step};
use super::pace::{ATTEMPTS, BACKOFF, Kind};

const POLLING: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(3));
const POLLING_LIMIT: Duration = Duration::from_secs(300);
/// Between tries of an instance that was registered and is not yet to be seen.
const VISIBILITY_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Errand<'a> {
    pub(super) map: &'a CloudMap,
    pub(super) cache: &'a Mutex<Cache>,
    pub(super) service: &'a str,
    pub(super) subset: &'a Subset,
    pub(super) id: String,
    pub(super) wanted: Option<Entry>,
    pub(super) superseded: &'a CancellationToken,
    pub(super) fence: &'a Fence,
}

impl Errand<'_> {
    pub(super) async fn run(self) -> Result<(), Fault> {
        let mut failures = 0;
        while !self.superseded.is_cancelled() {
            let (flight, step) = {
                let cache = self.cache.lock();
                if cache.info.as_ref().is_none_or(|info| info.id != self.service) {
                    return Err(Fault::ServiceNotFound);
                }
                (cache.flights.get(&self.id).cloned(), next_step(self.wanted.as_ref(), cache.entries.get(&self.id)))
            };
            let outcome = match (flight, step) {
                (Some(flight), _) => self.superseded.run_until_cancelled(self.land(flight)).await.unwrap_or(Ok(())),
                (None, Some(step)) => self.take(step).await,
                (None, None) => break,
            };
            match outcome {
                Ok(()) => {}
                Err(Fault::InstanceNotFound) if self.is_just_registered() => self.pause(VISIBILITY_PAUSE).await,
                Err(Fault::InstanceNotFound) => self.note(None),
                Err(Fault::Throttled(_) | Fault::Unclear(_) | Fault::Duplicate(_) | Fault::OperationNotFound)
                    if failures + 1 < ATTEMPTS =>
                {
                    self.pause(BACKOFF.delay(failures)).await;
                    failures += 1;
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    async fn pause(&self, length: Duration) {
        self.superseded.run_until_cancelled(sleep(length)).await;
    }

    fn note(&self, entry: Option<Entry>) {
        self.cache.lock().write(&self.id, entry, Instant::now());
    }

    fn note_registered(&self) {
        self.cache.lock().registered.insert(self.id.clone(), Instant::now());
    }

    fn is_just_registered(&self) -> bool {
        self.cache.lock().registered.get(&self.id).is_some_and(|time| time.elapsed() < self.map.lag)
    }

    async fn take(&self, step: Step) -> Result<(), Fault> {
        let kind = match step {
            Step::Register { .. } => Kind::Register,
            Step::SetHealth(_) => Kind::SetHealth,
            Step::Deregister => Kind::Deregister,
        };
        if self.superseded.run_until_cancelled(self.map.pace.turn(kind)).await.is_none() {
            return Ok(());
        }
        self.fence.confirm().await.map_err(|error| Fault::Refused(error.to_string()))?;
        let (api, id) = (&self.map.api, self.id.as_str());
        let before = self.cache.lock().entries.get(id).cloned();
        let with_health = |healthy| before.clone().map(|entry| Entry { healthy, ..entry });
        let doubtful = Some(Entry::doubtful(self.subset));
        let (started, then) = match step {
            Step::SetHealth(healthy) => {
                self.note(with_health(None));
                return api.set_health(self.service, id, healthy).await.map(|()| self.note(with_health(Some(healthy))));
            }
            Step::Register { attributes, then } => {
                self.note(doubtful.clone());
                self.note_registered();
                (api.register(self.service, id, &attributes).await, Some(then))
            }
            Step::Deregister => {
                self.note(doubtful.clone());
                (api.deregister(self.service, id).await, None)
            }
        };
        let flight = match &started {
            Ok(operation) => Some(Flight { operation: operation.clone(), then }),
            // Nothing is known of what that one carries.
            Err(Fault::Duplicate(Some(operation))) => {
                Some(Flight { operation: operation.clone(), then: doubtful.clone() })
            }
            Err(_) => None,
        };
        let did_nothing = matches!(started, Err(Fault::Refused(_) | Fault::Throttled(_)));
        self.note(if did_nothing { before } else { doubtful });
        self.cache.lock().flights.extend(flight.map(|flight| (self.id.clone(), flight)));
        started.map(drop)
    }

    /// Polls an operation to its end. Cancel-safe: until then it stays in the cache.
    async fn land(&self, flight: Flight) -> Result<(), Fault> {
        let (began, mut polling) = (Instant::now(), POLLING);
        let outcome = loop {
            sleep(polling.next_delay()).await;
            match self.map.pace.call(Kind::Operation, || self.map.api.operation(&flight.operation)).await {
                Ok(Progress::Pending) if began.elapsed() < POLLING_LIMIT => {}
                Ok(Progress::Pending) => {
                    return Err(Fault::Refused(format!("operation {} is still pending", flight.operation)));
                }
                Ok(Progress::Succeeded) => break Ok(()),
                Ok(Progress::Failed(why)) if why.starts_with("THROTTLED_REQUEST") => break Err(Fault::Throttled(why)),
                Ok(Progress::Failed(why)) => break Err(Fault::Refused(format!("the operation failed: {why}"))),
                Err(Fault::OperationNotFound) => break Err(Fault::OperationNotFound),
                Err(fault) => return Err(fault),
            }
        };
        if self.cache.lock().flights.remove(&self.id).is_some() {
            if flight.then.is_some() {
                self.note_registered();
            }
            self.note(if outcome.is_ok() { flight.then } else { Some(Entry::doubtful(self.subset)) });
        }
        outcome
    }
}

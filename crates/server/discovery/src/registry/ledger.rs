//! Decides which requests one environment submits to one registry, and when. No I/O.
//!
//! Invariant: what is submitted, the first time or again, is always the newest desired state, and a subset is forgotten
//! only once it is known to be gone from the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tarpan_kit::Outcome;
use tarpan_model::Index;
use tarpan_model::id::{Namespace, ServiceName};
use tarpan_model::time::Timestamp;
use tarpan_state::{Snapshot, Table, Topic};
use tarpan_wire::Time;
use tarpan_wire::registry::SyncedService;
use tokio::time::Instant;

use super::RETRY;
use super::backend::{LeftOut, SyncError};
use super::desired::{self, Desired, Key, Subset};

#[derive(Default)]
pub(super) struct Ledger {
    /// Of the environment's services, when they were last looked at.
    index: Index,
    services: BTreeMap<ServiceName, Service>,
}

#[derive(Default)]
struct Service {
    index: Index,
    subsets: BTreeMap<Subset, Line>,
    last_error: Option<(String, Timestamp)>,
}

#[derive(Default)]
struct Line {
    desired: Arc<Desired>,
    phase: Phase,
    in_sync: bool,
    failures: u32,
    left_out: LeftOut,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    Due,
    Submitted,
    RetryAt(Instant),
    Settled,
}

impl Service {
    fn want(&mut self, mut wanted: BTreeMap<Subset, Desired>) {
        for subset in wanted.keys() {
            self.subsets.entry(subset.clone()).or_default();
        }
        for (subset, line) in &mut self.subsets {
            let desired = wanted.remove(subset).unwrap_or_default();
            if *line.desired != desired {
                (line.desired, line.phase, line.in_sync) = (Arc::new(desired), Phase::Due, false);
            }
        }
    }
}

impl Ledger {
    /// Wants what the catalogue has.
    pub(super) fn follow(&mut self, view: &Snapshot, cluster: &str, environment: &Namespace) {
        let index = view.index_of(&Topic::Within(Table::Services, environment.clone()));
        if std::mem::replace(&mut self.index, index) == index {
            return;
        }
        for name in view.service_names(environment) {
            self.services.entry(name.clone()).or_default();
        }
        self.services.retain(|name, service| {
            let index = view.index_of(&Topic::Service(environment.clone(), name.clone()));
            if std::mem::replace(&mut service.index, index) != index {
                service.want(desired::of_service(view, cluster, environment, name));
            }
            !service.subsets.is_empty()
        });
    }

    /// Wants nothing.
    pub(super) fn leave(&mut self) {
        self.services.values_mut().for_each(|service| service.want(BTreeMap::new()));
    }

    /// Has every subset checked against a new reading of the registry, in which these were `found`.
    pub(super) fn resync(&mut self, found: BTreeSet<Key>) {
        for Key { service, subset } in found {
            self.services.entry(service).or_default().subsets.entry(subset).or_default();
        }
        for line in self.services.values_mut().flat_map(|service| service.subsets.values_mut()) {
            if line.phase == Phase::Settled {
                line.phase = Phase::Due;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    /// The requests to submit now, and when the next one will be due.
    pub(super) fn take_due(&mut self, now: Instant) -> (Vec<(Key, Arc<Desired>)>, Option<Instant>) {
        let (mut due, mut next) = (Vec::new(), None::<Instant>);
        for (name, service) in &mut self.services {
            for (subset, line) in &mut service.subsets {
                match line.phase {
                    Phase::RetryAt(time) if time > now => next = Some(next.map_or(time, |next| next.min(time))),
                    Phase::Due | Phase::RetryAt(_) => {
                        line.phase = Phase::Submitted;
                        due.push((Key { service: name.clone(), subset: subset.clone() }, line.desired.clone()));
                    }
                    Phase::Submitted | Phase::Settled => {}
                }
            }
        }
        (due, next)
    }

    /// Notes how the request for `desired` ended. Gives its error, if that is news.
    pub(super) fn settle(
        &mut self,
        key: &Key,
        desired: &Arc<Desired>,
        outcome: Outcome<LeftOut, SyncError>,
        (now, time): (Instant, Timestamp),
    ) -> Option<String> {
        let service = self.services.get_mut(&key.service)?;
        // It may have ended just before a newer one was submitted.
        let line = service.subsets.get_mut(&key.subset).filter(|line| Arc::ptr_eq(&line.desired, desired))?;
        match outcome {
            Outcome::Superseded | Outcome::ShutDown => {}
            Outcome::Done(_) if desired.instances.is_empty() => {
                service.subsets.remove(&key.subset);
                if service.subsets.is_empty() {
                    self.services.remove(&key.service);
                }
            }
            Outcome::Done(left_out) => {
                *line = Line { desired: desired.clone(), phase: Phase::Settled, in_sync: true, failures: 0, left_out }
            }
            Outcome::Failed(error) => {
                (line.phase, line.in_sync) = (Phase::RetryAt(now + RETRY.delay(line.failures)), false);
                line.failures = line.failures.saturating_add(1);
                service.last_error = Some((error.to_string(), time));
                return (line.failures == 1).then(|| error.to_string());
            }
        }
        None
    }

    pub(super) fn status(&self, environment: &Namespace) -> Vec<SyncedService> {
        let one = |(name, service): (&ServiceName, &Service)| {
            let lines = || service.subsets.values();
            let left_out: BTreeSet<_> = lines().flat_map(|line| &line.left_out).map(|key| format!("{key:?}")).collect();
            let (last_error, last_error_time) = service.last_error.clone().unzip();
            SyncedService {
                namespace: environment.clone(),
                name: name.clone(),
                instances: lines().map(|line| line.desired.instances.len()).sum(),
                in_sync: lines().all(|line| line.in_sync),
                last_error: last_error.unwrap_or_default(),
                last_error_time: last_error_time.map(Time),
                warning: match Vec::from_iter(left_out).join(", ") {
                    keys if keys.is_empty() => keys,
                    keys => format!("meta that the registry cannot hold is left out: {keys}"),
                },
            }
        };
        self.services.iter().map(one).collect()
    }
}

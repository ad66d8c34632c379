//! Decides which requests one environment submits to one registry, and when. No I/O.
//!
//! Invariant: what is submitted, the first time or again, is always the newest desired state, and a subset is forgotten
//! only once it is known to be gone from the registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tarpan_control::{AgentService, ScopedStore};
use tarpan_kit::Outcome;
use tarpan_model::Index;
use tarpan_model::id::{Namespace, ServiceName};
use tarpan_model::time::Timestamp;
use tarpan_state::{Snapshot, Table, Topic};
use tarpan_wire::Time;
use tarpan_wire::registry::SyncedService;
use tokio::time::Instant;

use super::RETRY;
use super::backend::{Omitted, SyncError, one_line};
use super::desired::{self, DesiredSubset, Subset, SubsetKey};

#[derive(Default)]
pub(super) struct SyncState {
    /// The index of the environment's services when they were last read.
    index: Index,
    services: BTreeMap<ServiceName, Service>,
    /// For each of the agents' services, its version when it was last read.
    agents: BTreeMap<ServiceName, u64>,
}

#[derive(Default)]
struct Service {
    index: Index,
    subsets: BTreeMap<Subset, SubsetState>,
    last_error: Option<(String, Timestamp)>,
}

#[derive(Default)]
struct SubsetState {
    desired: Arc<DesiredSubset>,
    phase: Phase,
    in_sync: bool,
    failures: u32,
    omitted: Omitted,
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
    fn set_desired(&mut self, mut wanted: BTreeMap<Subset, DesiredSubset>) {
        for subset in wanted.keys() {
            self.subsets.entry(subset.clone()).or_default();
        }
        for (subset, sync) in &mut self.subsets {
            let desired = wanted.remove(subset).unwrap_or_default();
            if *sync.desired != desired {
                (sync.desired, sync.phase, sync.in_sync) = (Arc::new(desired), Phase::Due, false);
            }
        }
    }
}

impl SyncState {
    /// Sets the desired state to what the catalogue has.
    pub(super) fn update_from_catalogue(&mut self, view: &Snapshot, cluster: &str, environment: &Namespace) {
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
                if self.agents.remove(name).is_some() {
                    // It is read again with its agents, which must not be removed in between.
                    return true;
                }
                service.set_desired(desired::of_service(view, cluster, environment, name));
            }
            !service.subsets.is_empty()
        });
    }

    /// Adds the agents to it. It comes after each [`Self::update_from_catalogue`].
    pub(super) fn update_agents(&mut self, scope: &ScopedStore, view: &Snapshot, cluster: &str) {
        let environment = scope.environment();
        for agents in AgentService::ALL {
            let (name, version) = (ServiceName::from(agents.name()), scope.agents_version(agents, view));
            if self.agents.insert(name.clone(), version) != Some(version) {
                let mut wanted = desired::of_service(view, cluster, environment, &name);
                wanted.extend(desired::of_agents(scope.agents(agents, view), cluster, environment));
                let service = self.services.entry(name.clone()).or_default();
                service.set_desired(wanted);
                if service.subsets.is_empty() {
                    self.services.remove(&name);
                }
            }
        }
    }

    /// Sets the desired state to empty.
    pub(super) fn clear_desired(&mut self) {
        self.services.values_mut().for_each(|service| service.set_desired(BTreeMap::new()));
    }

    /// Marks every subset for a reconcile after a new scan of the registry, which `found` these keys.
    pub(super) fn resync(&mut self, found: BTreeSet<SubsetKey>) {
        for SubsetKey { service, subset } in found {
            self.services.entry(service).or_default().subsets.entry(subset).or_default();
        }
        for sync in self.services.values_mut().flat_map(|service| service.subsets.values_mut()) {
            if sync.phase == Phase::Settled {
                sync.phase = Phase::Due;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    /// The requests to submit now, and when the next one will be due.
    pub(super) fn take_due(&mut self, now: Instant) -> (Vec<(SubsetKey, Arc<DesiredSubset>)>, Option<Instant>) {
        let (mut due, mut next) = (Vec::new(), None::<Instant>);
        for (name, service) in &mut self.services {
            for (subset, sync) in &mut service.subsets {
                match sync.phase {
                    Phase::RetryAt(time) if time > now => next = Some(next.map_or(time, |next| next.min(time))),
                    Phase::Due | Phase::RetryAt(_) => {
                        sync.phase = Phase::Submitted;
                        due.push((SubsetKey { service: name.clone(), subset: subset.clone() }, sync.desired.clone()));
                    }
                    Phase::Submitted | Phase::Settled => {}
                }
            }
        }
        (due, next)
    }

    /// Records how the request for `desired` ended. Returns its error, if it is the first of a run of failures.
    pub(super) fn record_outcome(
        &mut self,
        key: &SubsetKey,
        desired: &Arc<DesiredSubset>,
        outcome: Outcome<Omitted, SyncError>,
        (now, time): (Instant, Timestamp),
    ) -> Option<String> {
        let service = self.services.get_mut(&key.service)?;
        // It may have ended just before a newer one was submitted.
        let sync = service.subsets.get_mut(&key.subset).filter(|sync| Arc::ptr_eq(&sync.desired, desired))?;
        match outcome {
            Outcome::Superseded | Outcome::ShutDown => {}
            Outcome::Done(_) if desired.instances.is_empty() => {
                service.subsets.remove(&key.subset);
                if service.subsets.is_empty() {
                    self.services.remove(&key.service);
                }
            }
            Outcome::Done(omitted) => {
                *sync =
                    SubsetState { desired: desired.clone(), phase: Phase::Settled, in_sync: true, failures: 0, omitted }
            }
            Outcome::Failed(error) => {
                (sync.phase, sync.in_sync) = (Phase::RetryAt(now + RETRY.delay(sync.failures)), false);
                sync.failures = sync.failures.saturating_add(1);
                let text = one_line(&error);
                service.last_error = Some((text.clone(), time));
                return (sync.failures == 1).then_some(text);
            }
        }
        None
    }

    pub(super) fn status(&self, environment: &Namespace) -> Vec<SyncedService> {
        let one = |(name, service): (&ServiceName, &Service)| {
            let subsets = || service.subsets.values();
            let warnings = [
                left_out("meta that the registry cannot hold is", subsets().flat_map(|sync| &sync.omitted.meta)),
                left_out(
                    "instances whose address the registry cannot hold are",
                    subsets().flat_map(|sync| &sync.omitted.addresses),
                ),
            ];
            let (last_error, last_error_time) = service.last_error.clone().unzip();
            SyncedService {
                namespace: environment.clone(),
                name: name.clone(),
                instances: subsets().map(|sync| sync.desired.instances.len()).sum(),
                in_sync: subsets().all(|sync| sync.in_sync),
                last_error: last_error.unwrap_or_default(),
                last_error_time: last_error_time.map(Time),
                warning: warnings.into_iter().flatten().collect::<Vec<_>>().join("; "),
            }
        };
        self.services.iter().map(one).collect()
    }
}

fn left_out<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Option<String> {
    let names: BTreeSet<_> = names.map(|name| format!("{name:?}")).collect();
    (!names.is_empty()).then(|| format!("{what} left out: {}", Vec::from_iter(names).join(", ")))
}

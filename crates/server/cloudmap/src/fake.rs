//! A Cloud Map that is as strict and as slow as the documentation allows, for the behaviour that moto lacks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tarpan_model::Labels;
use tokio::time::{Instant, sleep};

use super::api::{ApiError, ApiFuture, CloudMapApi, NamespaceInfo, OperationState, Page, Records, ServiceInfo};

pub const NAMESPACE: &str = "apps.internal";

#[derive(Default)]
pub struct Fake(Mutex<FakeState>);

#[derive(Default)]
pub struct FakeState {
    /// By name, which is also the id.
    pub services: BTreeMap<String, Service>,
    operations: Vec<Operation>,
    ended: usize,
    /// Every call, as `Action service` with the instance's id or health after it.
    pub calls: Vec<(Instant, String)>,
    pub duplicates: usize,
    /// How long an operation is pending.
    pub pending: Duration,
    /// How long a new instance stays invisible after that.
    pub invisible_for: Duration,
    /// Calls with this prefix are answered after this delay, from the state when they arrived.
    pub slow: Option<(&'static str, Duration)>,
    /// Calls with this prefix are refused.
    pub refused: Option<&'static str>,
    /// This many of the next registrations are accepted, and their answers lost.
    pub lost: usize,
    /// Throttles calls, loses answers and fails operations at random.
    pub faults: Option<fastrand::Rng>,
}

pub struct Service {
    pub no_custom_health: bool,
    pub records: Records,
    pub instances: BTreeMap<String, FakeInstance>,
}

impl Default for Service {
    fn default() -> Self {
        let records = Records { srv: true, ..Records::default() };
        Self { no_custom_health: false, records, instances: BTreeMap::new() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct FakeInstance {
    pub attributes: Labels,
    pub healthy: bool,
    pub seen_from: Instant,
}

struct Operation {
    target: (String, String),
    attributes: Option<Labels>,
    ends: Instant,
    progress: OperationState,
}

impl Fake {
    pub fn new(set_up: impl FnOnce(&mut FakeState)) -> Arc<Self> {
        let fake = Arc::new(Self::default());
        fake.state().pending = Duration::from_secs(4);
        set_up(&mut fake.state());
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, FakeState> {
        let mut state = self.0.lock();
        state.end_operations();
        state
    }

    fn call<T: Send + 'static>(
        &self,
        call: String,
        act: impl FnOnce(&mut FakeState) -> Result<T, ApiError>,
    ) -> ApiFuture<'_, T> {
        let mut state = self.state();
        let slow = state.slow.filter(|slow| call.starts_with(slow.0));
        let refused = state.refused;
        let mut outcome = match refused {
            Some(start) if call.starts_with(start) => Err(ApiError::Refused("AccessDeniedException".into())),
            _ if state.fails_at_random(10) => Err(ApiError::Throttled("RequestLimitExceeded".into())),
            _ => act(&mut state),
        };
        let is_lost = call.starts_with("Register") && state.lost > 0;
        state.lost -= usize::from(is_lost);
        if is_lost || state.fails_at_random(5) {
            outcome = Err(ApiError::OutcomeUnknown("the connection was reset".into()));
        }
        state.calls.push((Instant::now(), call));
        Box::pin(async move {
            sleep(slow.map_or(Duration::from_millis(20), |slow| slow.1)).await;
            outcome
        })
    }
}

impl FakeState {
    pub fn count(&self, start: &str) -> usize {
        self.calls.iter().filter(|call| call.1.starts_with(start)).count()
    }

    pub fn writes(&self) -> Vec<&str> {
        let calls = self.calls.iter().map(|call| call.1.as_str());
        calls.filter(|call| !call.starts_with("List") && !call.starts_with("Get")).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.ended == self.operations.len()
    }

    /// Each as `service port`, with a `!` after an unhealthy one.
    pub fn contents(&self) -> Vec<String> {
        let all = self.services.iter().flat_map(|(name, it)| it.instances.values().map(move |held| (name, held)));
        let line = |(name, held): (_, &FakeInstance)| {
            format!("{name} {}{}", held.attributes["AWS_INSTANCE_PORT"], if held.healthy { "" } else { "!" })
        };
        let mut lines: Vec<_> = all.map(line).collect();
        lines.sort();
        lines
    }

    pub fn insert_instance(&mut self, service: &str, id: &str, attributes: &[(&str, &str)]) {
        let attributes = attributes.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let held = FakeInstance { attributes, healthy: true, seen_from: Instant::now() };
        self.services.entry(service.into()).or_default().instances.insert(id.into(), held);
    }

    fn fails_at_random(&mut self, percent: u8) -> bool {
        self.faults.as_mut().is_some_and(|rng| rng.u8(..100) < percent)
    }

    fn end_operations(&mut self) {
        let now = Instant::now();
        // They end in the order in which they began.
        while self.operations.get(self.ended).is_some_and(|operation| operation.ends <= now) {
            let at = self.ended;
            self.ended += 1;
            let fails = self.fails_at_random(5);
            let Operation { target: (service, id), attributes, ends, progress } = &mut self.operations[at];
            *progress =
                if fails { OperationState::Failed("INTERNAL_FAILURE".into()) } else { OperationState::Succeeded };
            let Some(service) = self.services.get_mut(service).filter(|_| !fails) else { continue };
            let old = service.instances.remove(id);
            if let Some(attributes) = attributes.take() {
                let initial = attributes.get("AWS_INIT_HEALTH_STATUS").is_none_or(|status| status == "HEALTHY");
                let (healthy, seen_from) =
                    old.map_or((initial, *ends + self.invisible_for), |old| (old.healthy, old.seen_from));
                service.instances.insert(id.clone(), FakeInstance { attributes, healthy, seen_from });
            }
        }
    }

    fn seen(&mut self, service: &str) -> Result<impl Iterator<Item = (&String, &mut FakeInstance)>, ApiError> {
        let service = self.services.get_mut(service).ok_or(ApiError::ServiceNotFound)?;
        Ok(service.instances.iter_mut().filter(|(_, held)| held.seen_from <= Instant::now()))
    }

    fn begin(&mut self, service: &str, id: &str, attributes: Option<Labels>) -> Result<String, ApiError> {
        let target = (service.to_owned(), id.to_owned());
        if let Some(at) = (self.ended..self.operations.len()).find(|at| self.operations[*at].target == target) {
            self.duplicates += 1;
            return Err(ApiError::Duplicate(Some(at.to_string())));
        }
        if !self.seen(service)?.any(|(own, _)| own == id) && attributes.is_none() {
            return Err(ApiError::InstanceNotFound);
        }
        let ends = Instant::now() + self.pending;
        self.operations.push(Operation { target, attributes, ends, progress: OperationState::Pending });
        Ok((self.operations.len() - 1).to_string())
    }

    fn info(&self, name: &str) -> Result<ServiceInfo, ApiError> {
        let Service { no_custom_health, records, .. } = self.services.get(name).ok_or(ApiError::ServiceNotFound)?;
        Ok(ServiceInfo { id: name.into(), name: name.into(), custom_health: !no_custom_health, records: *records })
    }

    /// Each type of record needs its attribute, and no two instances may make the same A or AAAA record.
    fn suits_records(&self, service: &str, id: &str, attributes: &Labels) -> bool {
        let Some(Service { records, instances, .. }) = self.services.get(service) else { return true };
        let pending = self.operations[self.ended..].iter().filter(|it| it.target.0 == service);
        let pending = pending.filter_map(|it| Some((&it.target.1, it.attributes.as_ref()?)));
        let others = instances.iter().map(|(id, held)| (id, &held.attributes)).chain(pending).filter(|it| it.0 != id);
        let is_unique =
            |key| attributes.get(key).is_some_and(|own| others.clone().all(|(_, other)| other.get(key) != Some(own)));
        let [v4, v6, host] = ["AWS_INSTANCE_IPV4", "AWS_INSTANCE_IPV6", "AWS_INSTANCE_CNAME"];
        (!records.a || is_unique(v4))
            && (!records.aaaa || is_unique(v6))
            && (!records.srv || attributes.contains_key(v4) || attributes.contains_key(v6))
            && (!records.cname || attributes.contains_key(host))
    }
}

/// The first page is always empty.
fn page<T>(all: impl Iterator<Item = T>, token: Option<String>) -> Result<Page<T>, ApiError> {
    let Some(from) = token.map(|token| token.parse::<usize>().unwrap()) else {
        return Ok(Page { items: Vec::new(), next: Some("0".into()) });
    };
    let items: Vec<T> = all.skip(from).take(100).collect();
    Ok(Page { next: (items.len() == 100).then(|| (from + 100).to_string()), items })
}

fn is_valid(id: &str, attributes: &Labels) -> bool {
    let is_pair = |(key, value): (&String, &String)| {
        let is_text = |text: &str| text.bytes().all(|byte| (0x20..0x7f).contains(&byte));
        key.len() <= 255 && value.len() <= 1024 && is_text(key) && is_text(value) && !key.contains(' ')
    };
    id.len() <= 64
        && attributes.iter().all(is_pair)
        && attributes.keys().filter(|key| !key.starts_with("AWS_")).count() <= 30
        && attributes.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= 5000
}

impl CloudMapApi for Fake {
    fn namespaces(&self, token: Option<String>) -> ApiFuture<'_, Page<NamespaceInfo>> {
        let all = ["other", NAMESPACE].map(|name| NamespaceInfo {
            id: format!("ns-{name}"),
            name: name.into(),
            has_dns: true,
        });
        self.call("ListNamespaces".into(), |_| page(all.into_iter(), token))
    }

    fn services<'a>(&'a self, namespace: &'a str, token: Option<String>) -> ApiFuture<'a, Page<ServiceInfo>> {
        assert_eq!(namespace, format!("ns-{NAMESPACE}"));
        self.call("ListServices".into(), |state| page(state.services.keys().flat_map(|name| state.info(name)), token))
    }

    fn service<'a>(&'a self, id: &'a str) -> ApiFuture<'a, ServiceInfo> {
        self.call(format!("GetService {id}"), |state| state.info(id))
    }

    fn create_service<'a>(
        &'a self,
        _: &'a NamespaceInfo,
        name: &'a str,
        records: Records,
    ) -> ApiFuture<'a, ServiceInfo> {
        self.call(format!("Create {name}"), |state| {
            if state.services.contains_key(name) {
                return Err(ApiError::ServiceExists(Some(name.into())));
            }
            state.services.insert(name.into(), Service { records, ..Service::default() });
            state.info(name)
        })
    }

    fn instances<'a>(&'a self, service: &'a str, token: Option<String>) -> ApiFuture<'a, Page<(String, Labels)>> {
        self.call(format!("ListInstances {service} {}", token.as_deref().unwrap_or("first")), |state| {
            page(state.seen(service)?.map(|(id, held)| (id.clone(), held.attributes.clone())), token)
        })
    }

    fn health<'a>(&'a self, service: &'a str, token: Option<String>) -> ApiFuture<'a, Page<(String, bool)>> {
        self.call(format!("GetHealth {service}"), |state| {
            page(state.seen(service)?.map(|(id, held)| (id.clone(), held.healthy)), token)
        })
    }

    fn register<'a>(&'a self, service: &'a str, id: &'a str, attributes: &'a Labels) -> ApiFuture<'a, String> {
        self.call(format!("Register {service} {id}"), |state| {
            match is_valid(id, attributes) && state.suits_records(service, id, attributes) {
                true => state.begin(service, id, Some(attributes.clone())),
                false => Err(ApiError::Refused("InvalidInput".into())),
            }
        })
    }

    fn deregister<'a>(&'a self, service: &'a str, id: &'a str) -> ApiFuture<'a, String> {
        self.call(format!("Deregister {service} {id}"), |state| state.begin(service, id, None))
    }

    fn set_health<'a>(&'a self, service: &'a str, id: &'a str, healthy: bool) -> ApiFuture<'a, ()> {
        self.call(format!("SetHealth {service} {id} {healthy}"), |state| {
            if !state.info(service)?.custom_health {
                return Err(ApiError::Refused("CustomHealthNotFound".into()));
            }
            state.seen(service)?.find(|(own, _)| *own == id).ok_or(ApiError::InstanceNotFound)?.1.healthy = healthy;
            Ok(())
        })
    }

    fn operation<'a>(&'a self, id: &'a str) -> ApiFuture<'a, OperationState> {
        self.call("GetOperation".into(), |state| Ok(state.operations[id.parse::<usize>().unwrap()].progress.clone()))
    }
}

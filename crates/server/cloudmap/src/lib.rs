//! AWS Cloud Map as a registry.
//!
//! Invariant: a service is listed once for all its subsets, and again only at a resync or in a new term. No lock over
//! all services is held during a call, except until the namespace has first been read.

mod api;
mod cache;
mod diff;
#[cfg(test)]
mod fake;
mod instance;
mod rate_limit;
mod sdk;
#[cfg(test)]
mod sdk_tests;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod worker_tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tarpan_discovery::registry::CloudMapSettings;
use tarpan_discovery::registry::backend::{Backend, Omitted, RegistryScan, SyncError};
use tarpan_discovery::registry::desired::{DesiredSubset, Health, Subset, SubsetKey};
use tarpan_discovery::registry::fence::Fence;
use tarpan_kit::CancellationToken;
use tokio::time::Instant;

use self::api::{ApiError, CloudMapApi, NamespaceInfo, Records, ServiceInfo};
use self::cache::Cache;
use self::diff::{INITIAL_HEALTH, InstanceState, InstanceWrite, is_service_name, next_write};
use self::instance::InstanceSync;
use self::rate_limit::{CallKind, RateLimiter};

/// How far behind a write Cloud Map's reads may be. A change of health takes about half of it.
const LAG: Duration = Duration::from_secs(60);
const INSTANCES_AT_ONCE: usize = 32;
const LISTINGS_AT_ONCE: usize = 8;

pub struct CloudMap {
    api: Arc<dyn CloudMapApi>,
    limiter: RateLimiter,
    lag: Duration,
    namespace_name: String,
    address_records: bool,
    /// Set once its services have been read.
    namespace: Mutex<Option<NamespaceInfo>>,
    /// Locked while the services are read. It holds the last failure, for the callers that waited meanwhile.
    reading: tokio::sync::Mutex<Option<(Instant, ApiError)>>,
    services: Mutex<HashMap<String, Arc<Service>>>,
}

#[derive(Default)]
struct Service {
    /// Locked while the service is created or listed.
    busy: tokio::sync::Mutex<()>,
    cache: Mutex<Cache>,
}

fn cannot(action: &'static str) -> impl Fn(ApiError) -> SyncError {
    move |error| SyncError::Call { action, registry: "Cloud Map", source: error.into() }
}

impl CloudMap {
    /// Contacts nothing until it is first used.
    pub fn through_sdk(settings: &CloudMapSettings, resync: Duration) -> Self {
        let api = Arc::new(sdk::Sdk::new(settings.clone(), None));
        Self { address_records: settings.address_records, ..Self::new(api, &settings.namespace, resync) }
    }

    fn new(api: Arc<dyn CloudMapApi>, namespace: &str, resync: Duration) -> Self {
        let (limiter, reading, services) = Default::default();
        // Otherwise a short interval would not repair drift any sooner.
        let lag = LAG.min(resync);
        Self {
            api,
            limiter,
            lag,
            namespace_name: namespace.to_owned(),
            address_records: false,
            namespace: Mutex::new(None),
            reading,
            services,
        }
    }

    fn service(&self, name: &str) -> Arc<Service> {
        self.services.lock().entry(name.to_owned()).or_default().clone()
    }

    async fn namespace(&self, refresh: bool) -> Result<NamespaceInfo, ApiError> {
        let known = || self.namespace.lock().clone().filter(|_| !refresh);
        if let Some(namespace) = known() {
            return Ok(namespace);
        }
        let asked = Instant::now();
        let mut failure = self.reading.lock().await;
        match (known(), &*failure) {
            (Some(namespace), _) => Ok(namespace),
            (None, Some((time, error))) if *time > asked => Err(error.clone()),
            (None, _) => {
                self.read_namespace().await.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))
            }
        }
    }

    async fn read_namespace(&self) -> Result<NamespaceInfo, ApiError> {
        let name = &self.namespace_name;
        let mut all = self.limiter.list(CallKind::Directory, |page| self.api.namespaces(page)).await?;
        all.retain(|it| it.name == *name || it.id == *name);
        let namespace = match all.as_slice() {
            [only] => only.clone(),
            [] => return Err(ApiError::Refused(format!("there is no namespace {name:?} in this account and region"))),
            [first, ..] => {
                return Err(ApiError::Refused(format!(
                    "several are called {name:?}; give an id, such as {}",
                    first.id
                )));
            }
        };
        // A cached service that is missing here is forgotten only when a call does not find it, since it may be newer
        // than this list.
        for info in self.limiter.list(CallKind::Directory, |page| self.api.services(&namespace.id, page)).await? {
            self.service(&info.name).cache.lock().set_service(Some(info));
        }
        *self.namespace.lock() = Some(namespace.clone());
        Ok(namespace)
    }

    /// The caller holds the service's `busy` lock.
    async fn list(&self, service: &Service) -> Result<(), ApiError> {
        let Some(info) = service.cache.lock().info.clone() else { return Ok(()) };
        let began = Instant::now();
        let listing = self.read_instances(&info).await;
        let mut cache = service.cache.lock();
        match listing {
            _ if cache.info.as_ref() != Some(&info) => cache.listed = false,
            Ok(listing) => cache.relist(listing, began, self.lag),
            Err(ApiError::ServiceNotFound) => cache.set_service(None),
            Err(error) => {
                cache.listed = false;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn read_instances(&self, info: &ServiceInfo) -> Result<BTreeMap<String, InstanceState>, ApiError> {
        let mut listing = BTreeMap::new();
        for (id, mut attributes) in
            self.limiter.list(CallKind::Instances, |page| self.api.instances(&info.id, page)).await?
        {
            // Instances without markers are never touched, so they are not cached.
            if Subset::read(&attributes).is_some() {
                attributes.remove(INITIAL_HEALTH);
                listing.insert(id, InstanceState { attributes, healthy: None });
            }
        }
        if info.custom_health && !listing.is_empty() {
            for (id, healthy) in self.limiter.list(CallKind::ReadHealth, |page| self.api.health(&info.id, page)).await?
            {
                listing.entry(id).and_modify(|entry| entry.healthy = Some(healthy));
            }
        }
        Ok(listing)
    }

    /// The service, with its instances in the cache. It is created only for a ready instance that it can hold.
    async fn open(
        &self,
        name: &str,
        service: &Service,
        desired: &DesiredSubset,
        fence: &Fence,
        omitted: &mut Omitted,
    ) -> Result<Option<ServiceInfo>, SyncError> {
        let namespace = self.namespace(false).await.map_err(cannot("read the namespace"))?;
        let listed = || {
            let cache = service.cache.lock();
            cache.info.clone().filter(|_| cache.listed)
        };
        if let Some(info) = listed() {
            return Ok(Some(info));
        }
        let _busy = service.busy.lock().await;
        if listed().is_none() {
            self.list(service).await.map_err(cannot("list the service"))?;
        }
        if let Some(info) = listed() {
            return Ok(Some(info));
        }
        let ready = desired.instances.values().filter(|it| it.health != Health::Unready).map(|it| &it.address);
        let records_for = |address: &String| {
            Some(Records::for_new(&namespace, address, self.address_records)).filter(|it| it.can_hold(address))
        };
        let Some(records) = ready.clone().find_map(records_for) else {
            omitted.addresses.extend(ready.cloned());
            return Ok(None);
        };
        fence.confirm().await?;
        self.create(&namespace, name, service, records).await.map_err(cannot("create the service"))?;
        listed().map(Some).ok_or_else(|| cannot("list the service")(ApiError::ServiceNotFound))
    }

    async fn create(
        &self,
        namespace: &NamespaceInfo,
        name: &str,
        service: &Service,
        records: Records,
    ) -> Result<(), ApiError> {
        if !is_service_name(name) {
            return Err(ApiError::Refused("its name must be labels of letters, digits, `_` and inner `-`".into()));
        }
        match self.limiter.call(CallKind::Service, || self.api.create_service(namespace, name, records)).await {
            Ok(info) => {
                let mut cache = service.cache.lock();
                cache.set_service(Some(info));
                cache.listed = true;
                Ok(())
            }
            Err(ApiError::ServiceExists(Some(id))) => {
                let info = self.limiter.call(CallKind::Service, || self.api.service(&id)).await?;
                if info.name != name {
                    return Err(ApiError::Refused(format!("its name differs only in case from {:?}", info.name)));
                }
                service.cache.lock().set_service(Some(info));
                self.list(service).await
            }
            Err(error) => Err(error),
        }
    }

    async fn relist(&self, service: Arc<Service>) -> Result<(), ApiError> {
        let _busy = service.busy.lock().await;
        self.list(&service).await
    }
}

/// The instances that are not as they are wanted, or have an operation under way.
fn differences(
    cache: &Cache,
    service: &ServiceInfo,
    key: &SubsetKey,
    desired: &DesiredSubset,
    omitted: &mut Omitted,
) -> Vec<(String, Option<InstanceState>)> {
    let gone = cache.entries.iter().filter(|(id, entry)| desired.must_remove(&key.subset, id, &entry.attributes));
    let kept = desired.instances.iter().map(|(id, it)| (id, InstanceState::wanted(&key.subset, it, service, omitted)));
    let mut all = Vec::new();
    for (id, wanted) in gone.map(|(id, _)| (id, None)).chain(kept) {
        let write = next_write(wanted.as_ref(), cache.entries.get(id));
        if write.is_some() || cache.pending_operations.contains_key(id) {
            all.push((!matches!(write, Some(InstanceWrite::SetHealth(_))), id.clone(), wanted));
        }
    }
    // Health comes first: it is quick, and it is what takes a failing instance out of service.
    all.sort_by_key(|difference| difference.0);
    all.into_iter().map(|(_, id, wanted)| (id, wanted)).collect()
}

impl Backend for CloudMap {
    fn scan<'a>(&'a self, cluster: &'a str) -> BoxFuture<'a, RegistryScan> {
        Box::pin(async move {
            if let Err(error) = self.namespace(true).await {
                return RegistryScan { error: Some(cannot("read the namespace")(error)), ..RegistryScan::default() };
            }
            let listings: Vec<_> = self.services.lock().values().map(|service| self.relist(service.clone())).collect();
            let listed: Vec<_> = stream::iter(listings).buffer_unordered(LISTINGS_AT_ONCE).collect().await;
            let error = listed.into_iter().find_map(Result::err).map(cannot("list a service"));
            let mut scan = RegistryScan { error, ..RegistryScan::default() };
            self.services.lock().retain(|name, service| {
                let cache = service.cache.lock();
                for (id, entry) in &cache.entries {
                    scan.add(cluster, name, id, &entry.attributes);
                }
                cache.info.is_some() || Arc::strong_count(service) > 1
            });
            scan
        })
    }

    /// Recent writes and operations under way are kept, since no listing would show them.
    fn invalidate_cache(&self) {
        *self.namespace.lock() = None;
        for service in self.services.lock().values() {
            service.cache.lock().listed = false;
        }
    }

    fn reconcile<'a>(
        &'a self,
        key: &'a SubsetKey,
        desired: &'a DesiredSubset,
        superseded: &'a CancellationToken,
        fence: &'a Fence,
    ) -> BoxFuture<'a, Result<Omitted, SyncError>> {
        Box::pin(async move {
            let (service, mut omitted) = (self.service(&key.service), Omitted::default());
            let Some(info) = self.open(&key.service, &service, desired, fence, &mut omitted).await? else {
                return Ok(omitted);
            };
            let (cache, subset) = (&service.cache, &key.subset);
            let differences = differences(&cache.lock(), &info, key, desired, &mut omitted);
            let instance_sync = |(id, wanted)| InstanceSync {
                map: self,
                cache,
                service: &info.id,
                subset,
                id,
                wanted,
                superseded,
                fence,
            };
            let syncs: Vec<_> = differences.into_iter().map(|difference| instance_sync(difference).run()).collect();
            let outcomes: Vec<_> = stream::iter(syncs).buffer_unordered(INSTANCES_AT_ONCE).collect().await;
            let mut cache = cache.lock();
            if outcomes.contains(&Err(ApiError::ServiceNotFound)) && cache.info.as_ref() == Some(&info) {
                cache.set_service(None);
            }
            outcomes.into_iter().collect::<Result<(), _>>().map(|()| omitted).map_err(cannot("change an instance"))
        })
    }
}

//! The service catalogue.
//!
//! Invariant: it has no rows of its own. It is an index over what allocations report, so no entry can go stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use imbl::OrdSet;
use tarpan_model::{
    alloc::{Allocation, ClientStatus},
    id::{AllocId, Namespace, ServiceName, TaskName},
    service::{CatalogueEntry, CheckStatus, ServiceInstance},
};

use crate::{Snapshot, Table, Topic, Touched};

type Offers = OrdSet<(Namespace, ServiceName, AllocId)>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Catalogue {
    offers: Offers,
    /// Those that have left for a restart. Only [`Snapshot::withdrawn_for_task`] shows any.
    withdrawn: Offers,
}

/// What an allocation that has ended, or that nobody can see, last reported does not count.
fn offered(alloc: &Allocation) -> &[ServiceInstance] {
    match alloc.status() {
        ClientStatus::Pending | ClientStatus::Running => &alloc.observed.services,
        ClientStatus::Complete | ClientStatus::Failed | ClientStatus::Lost | ClientStatus::Unknown => &[],
    }
}

fn withdrawn(alloc: &Allocation) -> &[ServiceInstance] {
    let is_seen = matches!(alloc.status(), ClientStatus::Pending | ClientStatus::Running);
    alloc.observed.dependencies.as_ref().filter(|_| is_seen).map_or(&[], |dependencies| &dependencies.withdrawn)
}

fn upstreams_of(alloc: &Allocation) -> impl Iterator<Item = &ServiceName> {
    alloc.observed.dependencies.iter().flat_map(|dependencies| dependencies.upstreams.values().flatten())
}

fn allocs_in<'a>(
    offers: &'a Offers,
    namespace: &Namespace,
    name: &ServiceName,
) -> impl Iterator<Item = AllocId> + use<'a> {
    let at = |id| (namespace.clone(), name.clone(), id);
    offers.range(at(AllocId::MIN)..=at(AllocId::MAX)).map(|offer| offer.2)
}

pub(super) fn touch(alloc: &Allocation, touched: &mut Touched) {
    for service in offered(alloc).iter().chain(withdrawn(alloc)) {
        touched.within(Table::Services, &alloc.job_key.namespace);
        touched.mark(Topic::Service(alloc.job_key.namespace.clone(), service.name.clone()));
    }
}

impl Catalogue {
    pub(super) fn write(&mut self, old: Option<&Allocation>, new: Option<&Allocation>, touched: &mut Touched) {
        let [was, is] = [old, new].map(|alloc| alloc.map(|alloc| (offered(alloc), withdrawn(alloc), alloc.is_live())));
        if was == is {
            return;
        }
        for (alloc, listed) in [(old, false), (new, true)] {
            let Some(alloc) = alloc else { continue };
            touch(alloc, touched);
            for (index, services) in [(&mut self.offers, offered(alloc)), (&mut self.withdrawn, withdrawn(alloc))] {
                for service in services {
                    let key = (alloc.job_key.namespace.clone(), service.name.clone(), alloc.id);
                    super::set_member(index, &key, listed);
                }
            }
        }
    }

    fn allocs(&self, namespace: &Namespace, name: &ServiceName) -> impl Iterator<Item = AllocId> + use<'_> {
        allocs_in(&self.offers, namespace, name)
    }

    pub(crate) fn lists(&self, namespace: &Namespace, name: &ServiceName) -> bool {
        self.allocs(namespace, name).next().is_some()
    }
}

impl Snapshot {
    /// The services of a namespace that have any instance, healthy or not, by name.
    pub fn service_names(&self, namespace: &Namespace) -> impl Iterator<Item = &ServiceName> + use<'_> {
        let (offers, namespace) = (&self.catalogue.offers, namespace.clone());
        let first = offers.range((namespace.clone(), ServiceName::default(), AllocId::MIN)..).next();
        let after = |offer: &&(Namespace, ServiceName, AllocId)| {
            offers.range((Bound::Excluded((offer.0.clone(), offer.1.clone(), AllocId::MAX)), Bound::Unbounded)).next()
        };
        std::iter::successors(first, after).take_while(move |offer| offer.0 == namespace).map(|offer| &offer.1)
    }

    /// The instances of a service, healthy or not, by allocation id.
    pub fn instances(
        &self,
        namespace: &Namespace,
        name: &ServiceName,
    ) -> impl Iterator<Item = CatalogueEntry> + use<'_> {
        let allocs = self.catalogue.allocs(namespace, name).filter_map(|id| self.alloc(id));
        let name = name.clone();
        allocs.flat_map(move |alloc| {
            let name = name.clone();
            self.entries(alloc, offered(alloc).iter().filter(move |instance| instance.name == name))
        })
    }

    /// The tags of a service's instances, or `None` if it has no instance that counts.
    pub fn service_tags(&self, namespace: &Namespace, name: &ServiceName, only_healthy: bool) -> Option<Vec<String>> {
        let mut entries = self.instances(namespace, name).filter(|entry| entry.healthy || !only_healthy).peekable();
        entries.peek()?;
        Some(entries.flat_map(|entry| entry.instance.tags).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// The entries that one allocation has in the catalogue.
    pub fn instances_of<'a>(&'a self, alloc: &'a Allocation) -> impl Iterator<Item = CatalogueEntry> {
        self.entries(alloc, offered(alloc).iter())
    }

    /// Whether an instance of the service has left for a restart.
    pub fn has_withdrawn(&self, namespace: &Namespace, name: &ServiceName) -> bool {
        allocs_in(&self.catalogue.withdrawn, namespace, name).next().is_some()
    }

    /// What a task's templates see of a service beside its instances: those withdrawn for a restart that could itself
    /// follow from a restart of the task.
    pub fn withdrawn_for_task(&self, reader: &Allocation, task: &TaskName, name: &ServiceName) -> Vec<CatalogueEntry> {
        let namespace = &reader.job_key.namespace;
        let mut entries = Vec::new();
        let upstreams = reader.observed.dependencies.as_ref().and_then(|it| it.upstreams.get(task));
        if !upstreams.is_some_and(|upstreams| upstreams.contains(name)) {
            return entries;
        }
        // The allocations of a group have the same upstreams, so one search serves them all.
        let mut in_cycle = BTreeMap::new();
        for alloc in allocs_in(&self.catalogue.withdrawn, namespace, name).filter_map(|id| self.alloc(id)) {
            if *in_cycle
                .entry(upstreams_of(alloc).collect::<Vec<_>>())
                .or_insert_with(|| self.depends_on(alloc, reader))
            {
                let own = self.entries(alloc, withdrawn(alloc).iter().filter(|instance| instance.name == *name));
                entries.extend(own.map(|entry| CatalogueEntry { withdrawn: true, ..entry }));
            }
        }
        entries
    }

    /// Whether a restart of `upstream` restarts `alloc`, directly or through other services.
    fn depends_on(&self, alloc: &Allocation, upstream: &Allocation) -> bool {
        let (namespace, catalogue) = (&alloc.job_key.namespace, &self.catalogue);
        let mut seen: BTreeSet<_> = upstreams_of(alloc).collect();
        let mut queue: Vec<_> = seen.iter().copied().collect();
        while let Some(name) = queue.pop() {
            if offered(upstream).iter().chain(withdrawn(upstream)).any(|service| service.name == *name) {
                return true;
            }
            let providers = catalogue.allocs(namespace, name).chain(allocs_in(&catalogue.withdrawn, namespace, name));
            let next = providers.filter_map(|id| self.alloc(id)).flat_map(|provider| upstreams_of(provider));
            queue.extend(next.filter(|name| seen.insert(*name)));
        }
        false
    }

    fn entries<'a>(
        &'a self,
        alloc: &'a Allocation,
        instances: impl Iterator<Item = &'a ServiceInstance>,
    ) -> impl Iterator<Item = CatalogueEntry> {
        let node = self.node(alloc.node_id);
        let reachable = alloc.is_live() && node.is_some_and(|node| node.is_presumed_up());
        instances.map(move |instance| CatalogueEntry {
            withdrawn: false,
            healthy: reachable && instance.status() <= CheckStatus::Warning,
            instance: instance.clone(),
            job: alloc.job_key.clone(),
            alloc_id: alloc.id,
            node_id: alloc.node_id,
            node_name: node.map(|node| node.info.name.clone()).unwrap_or_default(),
            datacenter: node.map(|node| node.info.datacenter.clone()).unwrap_or_default(),
            create_index: alloc.create_index,
            modify_index: alloc.modify_index,
        })
    }
}

//! What a registry should hold, and the markers that record an entry's owner.
//!
//! Ids and markers are stored in registries: changing how they are made would orphan every entry.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tarpan_model::Labels;
use tarpan_model::id::{Namespace, ServiceName};
use tarpan_model::service::{CatalogueEntry, CheckStatus};
use tarpan_state::Snapshot;

/// Legal as keys in both registries.
const MARKERS: [&str; 3] = ["tarpan-cluster", "tarpan-environment", "tarpan-job"];
/// A job's own meta keys cannot have this prefix, so a job cannot claim another's subset.
pub const RESERVED_PREFIX: &str = "tarpan-";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// A job's marker has its spaces escaped, so none is the same.
const AGENTS_MARKER: &str = "the agents";
const MAX_JOB_MARKER_BYTES: usize = 400;

/// The part of a service that one job owns, as recorded in its markers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subset {
    pub cluster: String,
    pub environment: Namespace,
    pub job: String,
}

impl Subset {
    /// `None` for an entry that no Tarpan owns.
    pub fn read(labels: &Labels) -> Option<Self> {
        let [cluster, environment, job] = MARKERS.map(|marker| labels.get(marker).cloned());
        Some(Self {
            cluster: cluster?,
            environment: environment.unwrap_or_default().into(),
            job: job.unwrap_or_default(),
        })
    }

    pub fn markers(&self) -> Labels {
        let values = [self.cluster.clone(), self.environment.to_string(), self.job.clone()];
        MARKERS.map(str::to_owned).into_iter().zip(values).collect()
    }
}

/// The reactor's key: one job's subset of one service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SubsetKey {
    pub service: ServiceName,
    pub subset: Subset,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance {
    pub address: String,
    pub port: u16,
    pub tags: Vec<String>,
    pub meta: Labels,
    pub health: Health,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Passing,
    /// Still counts as ready.
    Warning,
    Unready,
}

/// The desired contents of one subset. The default value removes the subset.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DesiredSubset {
    /// By id, so none can be both ready and unready.
    pub instances: BTreeMap<String, Instance>,
    /// For an owner that is gone: only these ids are removed, since its name may be taken again meanwhile.
    pub only: Option<BTreeSet<String>>,
}

impl DesiredSubset {
    /// Whether an entry with this id and these labels must be removed.
    pub fn must_remove(&self, subset: &Subset, id: &str, labels: &Labels) -> bool {
        !self.instances.contains_key(id)
            && self.only.as_ref().is_none_or(|only| only.contains(id))
            && Subset::read(labels).as_ref() == Some(subset)
    }
}

/// The desired subset of a service for each job that provides it.
pub(super) fn of_service(
    view: &Snapshot,
    cluster: &str,
    environment: &Namespace,
    service: &ServiceName,
) -> BTreeMap<Subset, DesiredSubset> {
    let mut subsets = BTreeMap::<Subset, DesiredSubset>::new();
    // An instance whose address could not be resolved is permanently unhealthy.
    for entry in view.instances(environment, service).filter(|entry| !entry.instance.address.is_empty()) {
        let subset =
            Subset { cluster: cluster.to_owned(), environment: environment.clone(), job: job_marker(&entry.job.id) };
        subsets.entry(subset).or_default().instances.insert(id(cluster, &entry), instance(entry));
    }
    subsets
}

/// The subset of the agents, which no job owns. `None` if there are none.
pub(super) fn of_agents(
    entries: Vec<CatalogueEntry>,
    cluster: &str,
    environment: &Namespace,
) -> Option<(Subset, DesiredSubset)> {
    let subset = Subset { cluster: cluster.to_owned(), environment: environment.clone(), job: AGENTS_MARKER.into() };
    let instances: BTreeMap<_, _> = entries.into_iter().map(|entry| (id(cluster, &entry), instance(entry))).collect();
    (!instances.is_empty()).then_some((subset, DesiredSubset { instances, only: None }))
}

fn instance(entry: CatalogueEntry) -> Instance {
    let health = match (entry.healthy, entry.instance.status()) {
        (false, _) => Health::Unready,
        (true, CheckStatus::Warning) => Health::Warning,
        (true, _) => Health::Passing,
    };
    let own = entry.instance;
    Instance { address: own.address, port: own.port, tags: own.tags, meta: own.meta, health }
}

/// The catalogue's id names the allocation, the service and the port, but is too long.
fn id(cluster: &str, entry: &CatalogueEntry) -> String {
    format!("{}-{}", entry.alloc_id.short(), digest(&format!("{cluster}\0{}", entry.instance.id)))
}

/// A job's id may be any text, and a marker only short ASCII.
fn job_marker(job: &str) -> String {
    let plain = utf8_percent_encode(job, ESCAPED).to_string();
    if plain.len() <= MAX_JOB_MARKER_BYTES {
        plain
    } else {
        format!("{}-{}", &plain[..MAX_JOB_MARKER_BYTES], digest(job))
    }
}

fn digest(text: &str) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref()[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_markers_fit_both_registries_and_keep_their_form() {
        let mut entry = CatalogueEntry::default();
        entry.instance.id = "web".into();
        assert_eq!(id("one", &entry), "00000000-71e0e0dfd65e02443e5f7edf");
        assert_ne!(id("one", &entry), id("two", &entry));
        assert_eq!(job_marker("a b/é"), "a%20b/%C3%A9");
        let [long, longer] = [200, 201].map(|count| job_marker(&"é".repeat(count)));
        assert!(long != longer && longer.len() <= 512);
    }
}

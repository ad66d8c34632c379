//! What a registry should hold, and the markers that say whose an entry is.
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
/// A job's own meta cannot begin so, and so cannot claim another's subset.
pub const RESERVED_PREFIX: &str = "tarpan-";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
const LONGEST_JOB: usize = 400;

/// The part of a service that one job owns, as its markers have it.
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

/// What the reactor keeps apart.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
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
    /// Ready all the same.
    Warning,
    Unready,
}

/// The whole of one subset. The default removes it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Desired {
    /// By id, so none can be both ready and unready.
    pub instances: BTreeMap<String, Instance>,
    /// For an owner that is gone: only these ids are removed, since its name may be taken again meanwhile.
    pub only: Option<BTreeSet<String>>,
}

impl Desired {
    /// Whether an entry with this id and these labels must be removed.
    pub fn rejects(&self, subset: &Subset, id: &str, labels: &Labels) -> bool {
        !self.instances.contains_key(id)
            && self.only.as_ref().is_none_or(|only| only.contains(id))
            && Subset::read(labels).as_ref() == Some(subset)
    }
}

/// What each job offers of a service.
pub(super) fn of_service(
    view: &Snapshot,
    cluster: &str,
    environment: &Namespace,
    service: &ServiceName,
) -> BTreeMap<Subset, Desired> {
    let mut subsets = BTreeMap::<Subset, Desired>::new();
    // One whose address could not be worked out is unhealthy for good.
    for entry in view.instances(environment, service).filter(|entry| !entry.instance.address.is_empty()) {
        let subset =
            Subset { cluster: cluster.to_owned(), environment: environment.clone(), job: job_marker(&entry.job.id) };
        subsets.entry(subset).or_default().instances.insert(id(cluster, &entry), instance(entry));
    }
    subsets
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
    if plain.len() <= LONGEST_JOB { plain } else { format!("{}-{}", &plain[..LONGEST_JOB], digest(job)) }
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

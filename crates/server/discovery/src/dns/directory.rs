//! The healthy instances that an agent knows of, looked up without regard to letter case.
//!
//! Invariant: nothing in it expires, so a node that has lost its servers keeps answering from its last view.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tarpan_control::{Control, DirectoryFeed};
use tarpan_link::{DirectoryUpdate, Endpoint};
use tarpan_model::id::{Namespace, ServiceName};
use tarpan_store::Store;
use tarpan_text::wildcard;

use super::instances::ServiceInstances;

/// Where the catalogue comes from.
pub enum CatalogueSource {
    /// The agent's own server.
    Server { store: Store, control: Control },
    /// Updates that the agent's node is sent.
    Link,
}

/// Keyed by the name in lower case and then as it is written.
type Folded<N, T> = BTreeMap<(String, N), T>;

fn matching<'a, N: Ord + Default, T>(map: &'a Folded<N, T>, folded: &'a str) -> impl Iterator<Item = (&'a N, &'a T)> {
    let from_there = map.range((folded.to_owned(), N::default())..);
    from_there.take_while(move |(key, _)| key.0 == folded).map(|(key, value)| (&key.1, value))
}

/// The services whose names differ only in case, which DNS cannot tell apart.
#[derive(Default)]
struct Service {
    spellings: BTreeMap<ServiceName, Vec<Endpoint>>,
    /// Built for the first query after a change.
    instances: OnceLock<Arc<ServiceInstances>>,
}

pub(super) struct Directory {
    own: Option<(Store, DirectoryFeed)>,
    loaded: bool,
    guarded: bool,
    /// Patterns, in lower case.
    public: Vec<String>,
    /// The agent's own, in lower case.
    datacenter: String,
    environments: Folded<Namespace, BTreeMap<String, Service>>,
}

#[derive(Debug)]
pub(super) enum Lookup {
    /// No server has been heard from yet.
    NotLoaded,
    /// The client may not see this environment, or this agent is not sent it.
    Hidden,
    Unknown,
    /// Empty if none is healthy.
    Instances(Arc<ServiceInstances>),
}

impl Directory {
    pub(super) fn new(source: CatalogueSource, public: &[String], datacenter: &str) -> Self {
        let own = match source {
            CatalogueSource::Server { store, control } => {
                Some((store, DirectoryFeed::new(control.access().mode.is_guarded(), None)))
            }
            CatalogueSource::Link => None,
        };
        let public = public.iter().map(|pattern| pattern.to_ascii_lowercase()).collect();
        let datacenter = datacenter.to_ascii_lowercase();
        Self { own, loaded: false, guarded: false, public, datacenter, environments: Folded::new() }
    }

    pub(super) fn needs_updates(&self) -> bool {
        self.own.is_none()
    }

    pub(super) fn apply_update(&mut self, update: DirectoryUpdate) {
        if update.first {
            self.environments.clear();
        }
        for (environment, changes) in update.environments {
            let key = (environment.to_ascii_lowercase(), environment);
            let Some(changes) = changes else {
                self.environments.remove(&key);
                continue;
            };
            let services = self.environments.entry(key).or_default();
            for (name, endpoints) in changes {
                let folded = name.to_ascii_lowercase();
                let mut spellings = services.remove(&folded).unwrap_or_default().spellings;
                match endpoints {
                    Some(endpoints) => spellings.insert(name, endpoints),
                    None => spellings.remove(&name),
                };
                if !spellings.is_empty() {
                    services.insert(folded, Service { spellings, instances: OnceLock::new() });
                }
            }
        }
        // A server that has not yet caught up with its cluster has no environment at all.
        self.loaded = self.own.is_none() || !self.environments.is_empty();
        self.guarded = update.guarded;
    }

    /// `named` and `service` are in lower case. `client` is the environment of the querying task, if it is a task.
    pub(super) fn find(&mut self, client: Option<&Namespace>, named: Option<&str>, service: &str) -> Lookup {
        // A server catches up only when it is asked, so an idle one does nothing.
        if let Some(update) = self.own.as_mut().and_then(|(store, feed)| feed.next_update(&store.snapshot())) {
            self.apply_update(update);
        }
        if !self.loaded {
            return Lookup::NotLoaded;
        }
        let own = client.map_or(Namespace::DEFAULT, Namespace::as_str);
        // Names that were written for Consul have the datacenter where ours have the environment.
        let is_environment = |named| matching(&self.environments, named).next().is_some();
        let may_see_others = !self.guarded || client.is_none();
        let named = named.filter(|&named| named != self.datacenter || may_see_others && is_environment(named));
        let exact = named.filter(|named| !named.eq_ignore_ascii_case(own)).unwrap_or(own);
        let folded = exact.to_ascii_lowercase();
        let is_visible = match client {
            Some(_) => exact == own,
            None => self.public.iter().any(|pattern| wildcard::matches(pattern, &folded)),
        };
        if self.guarded && !is_visible {
            return Lookup::Hidden;
        }
        // Of environments that differ only in case, the one that is written exactly so.
        let alike = matching(&self.environments, &folded).filter(|(name, _)| exact != own || **name == own);
        let Some((_, services)) = alike.max_by_key(|(name, _)| **name == exact) else {
            return if self.guarded && self.own.is_none() { Lookup::Hidden } else { Lookup::Unknown };
        };
        services.get(service).map_or(Lookup::Unknown, |Service { spellings, instances }| {
            Lookup::Instances(
                instances.get_or_init(|| ServiceInstances::of(spellings.values().flatten()).into()).clone(),
            )
        })
    }
}

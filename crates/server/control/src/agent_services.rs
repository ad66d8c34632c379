//! The services `nomad` and `nomad-client`, under which Nomad's agents register themselves in Consul.
//!
//! Invariant: they are worked out from the servers and the nodes for whoever asks for one by name. They are in no index
//! and no feed, so they cost nothing until then. An environment's own service of that name takes their place.

use tarpan_acl::{Access, Acl, Area};
use tarpan_link::{AgentDirectory, Endpoint};
use tarpan_model::{
    id::{JobKey, Namespace},
    job::Provider,
    node::Node,
    service::{CatalogueEntry, ServiceInstance},
};
use tarpan_state::{Snapshot, Table, Topic};
use tarpan_store::{ServerInfo, Store};

use crate::Control;

/// More than a DNS reply holds.
const MAX_ENDPOINTS: usize = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentService {
    Servers,
    Clients,
}

impl AgentService {
    pub const ALL: [Self; 2] = [Self::Servers, Self::Clients];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|service| service.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Servers => "nomad",
            Self::Clients => "nomad-client",
        }
    }

    /// Woken when its instances may have changed.
    pub fn topic(self) -> Topic {
        match self {
            Self::Servers => Topic::Servers,
            Self::Clients => Topic::Table(Table::Nodes),
        }
    }

    /// Rises when its instances may have changed.
    pub fn version(self, store: &Store, view: &Snapshot) -> u64 {
        match self {
            Self::Servers => store.servers_version(),
            Self::Clients => view.index_of(&self.topic()),
        }
    }

    /// Its instances, as entries of the asker's environment. `None` if `acl` hides them. Anyone may learn the servers'
    /// addresses, as from `/v1/status/peers`, but their names and the nodes take the right to read nodes.
    pub fn entries<'a>(
        self,
        store: &Store,
        view: &'a Snapshot,
        environment: &'a Namespace,
        acl: &Acl,
    ) -> Option<impl Iterator<Item = CatalogueEntry> + use<'a>> {
        let sees_nodes = acl.allows(Area::Node, Access::Read);
        let (servers, nodes) = match self {
            Self::Servers => (store.servers(), None),
            Self::Clients if sees_nodes => (Vec::new(), Some(view.nodes())),
            Self::Clients => return None,
        };
        let servers = servers.into_iter().flat_map(move |server| of_server(&server, environment, sees_nodes));
        Some(servers.chain(nodes.into_iter().flatten().filter_map(|node| of_node(node, environment))))
    }
}

/// `None` for an agent that advertises no such address.
fn entry(service: AgentService, tag: &str, address: &str, environment: &Namespace) -> Option<CatalogueEntry> {
    let (host, port) = address.rsplit_once(':')?;
    let instance = ServiceInstance {
        name: service.name().into(),
        provider: Provider::Consul,
        address: host.trim_matches(['[', ']']).to_owned(),
        port: port.parse().ok()?,
        tags: vec![tag.to_owned()],
        ..ServiceInstance::default()
    };
    let job = JobKey::new(environment.clone(), "");
    Some(CatalogueEntry { instance, job, healthy: true, ..CatalogueEntry::default() })
}

fn of_server(server: &ServerInfo, environment: &Namespace, is_named: bool) -> Vec<CatalogueEntry> {
    let one = |(tag, address): (&str, &String)| {
        let mut entry = entry(AgentService::Servers, tag, address, environment)?;
        entry.instance.id = format!("_nomad-server-{address}-{tag}");
        if is_named {
            entry.node_id = server.id.parse().unwrap_or_default();
            (entry.node_name, entry.datacenter) = (server.name.clone(), server.datacenter.clone());
        }
        Some(entry)
    };
    [("http", &server.http_address), ("rpc", &server.link_address)].into_iter().filter_map(one).collect()
}

fn of_node(node: &Node, environment: &Namespace) -> Option<CatalogueEntry> {
    let mut entry = entry(AgentService::Clients, "http", &node.info.http_addr, environment)?;
    entry.instance.id = format!("_nomad-client-{}-http", node.id());
    Some(CatalogueEntry {
        node_id: node.id(),
        node_name: node.info.name.clone(),
        datacenter: node.info.datacenter.clone(),
        healthy: node.is_presumed_up(),
        create_index: node.create_index,
        // Most changes of a node leave its entry as it is, and must not have it sent again.
        modify_index: node.create_index,
        ..entry
    })
}

/// Works out the agents for one DNS server. DNS carries no token, so it has the rights of a caller without one.
#[derive(Debug, Default)]
pub struct AgentFeed {
    /// The versions of the servers and, unless they were hidden, of the nodes.
    sent: Option<(u64, Option<u64>)>,
}

impl AgentFeed {
    /// `None` if nothing has changed, which is quick to find out.
    pub fn next_update(&mut self, control: &Control) -> Option<AgentDirectory> {
        let (store, environment) = (&control.0.store, Namespace::DEFAULT.into());
        let (view, acl) = (store.snapshot(), control.authenticate(None).map(|it| it.acl).unwrap_or_default());
        let [servers, clients] = AgentService::ALL.map(|service| service.version(store, &view));
        let versions = (servers, acl.allows(Area::Node, Access::Read).then_some(clients));
        if self.sent.replace(versions) == Some(versions) {
            return None;
        }
        let [servers, clients] = AgentService::ALL.map(|service| {
            let healthy = service.entries(store, &view, &environment, &acl)?.filter(|entry| entry.healthy);
            let endpoint = |ServiceInstance { address, port, tags, .. }| Endpoint { address, port, tags };
            Some(healthy.take(MAX_ENDPOINTS).map(|entry| endpoint(entry.instance)).collect::<Vec<_>>())
        });
        Some(AgentDirectory { servers: servers.unwrap_or_default(), clients })
    }
}

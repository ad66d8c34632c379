//! Opens the agent's DNS server, and joins it to the agent's nodes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use tarpan_discovery::dns::{CatalogueSource, DnsHost, DnsServer, DnsSettings, LocalTasks, STANDARD_PORT};
use tarpan_link::{AgentDirectory, DirectoryUpdate};
use tarpan_model::id::Namespace;
use tarpan_node::{NameServer, TaskAddresses};
use tokio::sync::Notify;

#[derive(Debug)]
pub struct Dns(pub DnsServer);

impl Dns {
    pub fn forwarder() -> Arc<Dns> {
        Arc::new(Dns(DnsServer::forwarder(DnsHost { datacenter: String::new(), servers: Box::new(host_servers) })))
    }

    pub fn open(settings: &DnsSettings, source: CatalogueSource, datacenter: &str) -> Result<Arc<Dns>> {
        let host = DnsHost { datacenter: datacenter.to_owned(), servers: Box::new(host_servers) };
        let (server, mut port) = (DnsServer::new(settings, source, host), settings.port);
        for &ip in &settings.addresses {
            let address = SocketAddr::new(ip, port);
            match server.listen(address) {
                Ok(bound) => {
                    tracing::info!("answering DNS queries on {bound}");
                    port = bound.port();
                }
                Err(error) if settings.port_is_optional => {
                    tracing::warn!(%error, "cannot answer DNS queries on {address}; set `dns.port` to a free port");
                }
                Err(error) => {
                    return Err(error).with_context(|| super::running::cannot_listen(address, "dns.port"));
                }
            }
        }
        Ok(Arc::new(Dns(server)))
    }
}

impl NameServer for Dns {
    fn search_domain(&self) -> Option<String> {
        self.0.search_domain()
    }

    fn serve_gateway(&self, gateway: IpAddr) -> io::Result<()> {
        self.0.serve_gateway(gateway)
    }

    fn admit(&self, tasks: TaskAddresses) {
        self.0.add_tasks(NodeTasks(tasks));
    }

    fn needs_directory(&self) -> bool {
        self.0.needs_directory()
    }

    fn learn(&self, update: DirectoryUpdate) {
        self.0.apply_update(update);
    }

    fn agents_wanted(&self) -> &Notify {
        self.0.agents_wanted()
    }

    fn learn_agents(&self, agents: Option<AgentDirectory>) {
        self.0.learn_agents(agents);
    }
}

struct NodeTasks(TaskAddresses);

impl LocalTasks for NodeTasks {
    fn environment_at(&self, address: IpAddr) -> Option<Namespace> {
        self.0.environment_at(address)
    }

    fn has_pending_address(&self) -> bool {
        self.0.may_grow()
    }

    fn host_loopback(&self) -> Option<IpAddr> {
        self.0.host_loopback()
    }
}

fn host_servers() -> Vec<SocketAddr> {
    let servers = tarpan_host::host_resolver().servers;
    if servers.is_empty() {
        // As the C library does.
        return vec![(Ipv4Addr::LOCALHOST, STANDARD_PORT).into()];
    }
    servers.iter().filter_map(|server| Some(SocketAddr::new(server.parse().ok()?, STANDARD_PORT))).collect()
}

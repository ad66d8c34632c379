//! Identifies the client of a query, and decides whether the query is answered, forwarded or refused.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::Name;
use parking_lot::{Mutex, RwLock};
use tarpan_control::AgentService;
use tarpan_kit::Turns;
use tarpan_model::id::Namespace;
use tokio::time::{Instant, sleep, timeout};

use super::agents::Agents;
use super::answer::{Exchange, Transport};
use super::directory::{CatalogueSource, Directory, Lookup};
use super::name::{self, LocalName, NameKind};
use super::{DnsHost, DnsSettings, LocalTasks, forward};

/// A container can send a query before its engine has reported its address to the node. Resolvers wait 5 s.
const UNKNOWN_CLIENT_WAIT: Duration = Duration::from_secs(3);
const UNKNOWN_CLIENT_POLL: Duration = Duration::from_millis(10);
const MAX_WAITING_QUERIES: usize = 128;
const MAX_WAITING_PER_CLIENT: usize = 32;
const FORWARDED_AT_ONCE: usize = 384;
const FORWARDED_PER_CLIENT: usize = 256;
/// How many CNAMEs in a row are followed within the catalogue.
const MAX_ALIASES: usize = 4;
/// After this a CNAME is sent without its target's addresses, while the client still waits.
const ALIAS_TIMEOUT: Duration = Duration::from_secs(3);

/// The client that a query or a connection counts against.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum DnsClient {
    Environment(Namespace),
    Address(IpAddr),
}

/// The kind of listener that a query arrived on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ListenerKind {
    /// The configured port.
    Public,
    /// A bridge's gateway, which the operator never chose to open to anyone else.
    Gateway,
}

/// How a query arrived.
#[derive(Debug, Clone, Copy)]
pub(super) struct Arrival {
    pub(super) from: IpAddr,
    pub(super) to: IpAddr,
    pub(super) listener_kind: ListenerKind,
    pub(super) over: Transport,
}

pub(super) struct Responder {
    pub(super) domain: String,
    pub(super) directory: Mutex<Directory>,
    pub(super) nodes: RwLock<Vec<Box<dyn LocalTasks>>>,
    /// It has no zone of its own, and passes every query of a task on.
    pub(super) only_forwards: bool,
    pub(super) agents: Agents,
    host: DnsHost,
    recursors: Vec<SocketAddr>,
    waiting: Turns<IpAddr>,
    forwarded: Turns<DnsClient>,
}

impl Responder {
    pub(super) fn new(settings: &DnsSettings, source: CatalogueSource, host: DnsHost) -> Self {
        let control = if let CatalogueSource::Server { control, .. } = &source { Some(control.clone()) } else { None };
        Self {
            domain: settings.domain.clone(),
            directory: Mutex::new(Directory::new(source, &settings.public_environments, &host.datacenter)),
            agents: Agents::new(control),
            host,
            nodes: RwLock::default(),
            only_forwards: false,
            recursors: settings.recursors.clone(),
            waiting: Turns::new(MAX_WAITING_QUERIES, MAX_WAITING_PER_CLIENT),
            forwarded: Turns::new(FORWARDED_AT_ONCE, FORWARDED_PER_CLIENT),
        }
    }

    /// `None` if no reply is to be sent.
    pub(super) async fn respond(&self, packet: &[u8], arrival: Arrival) -> Option<Vec<u8>> {
        let Arrival { from, to, listener_kind, over } = arrival;
        let mut exchange = match Exchange::read(packet, over) {
            Ok(exchange) => exchange,
            Err(reply) => return reply,
        };
        let from = from.to_canonical();
        let task = self.task_at(from, listener_kind).await;
        if task.is_none() && listener_kind == ListenerKind::Gateway {
            return exchange.fail(ResponseCode::Refused);
        }
        let may_forward = task.is_some() || (!self.recursors.is_empty() && is_private(from));
        exchange.set_recursion_available(may_forward);
        if self.only_forwards && may_forward {
            return self.forward(packet, exchange, self.client(from), over).await;
        }
        let Some(LocalName { zone, kind }) = name::read(&exchange.question.name, &self.domain) else {
            return if may_forward {
                self.forward(packet, exchange, self.client(from), over).await
            } else {
                exchange.fail(ResponseCode::Refused)
            };
        };
        match kind {
            NameKind::Service { name, tag, environment } => {
                let lookup = self.find(task.as_ref(), environment.as_deref(), &name, from).await;
                if task.is_some() {
                    exchange.host_loopback = self.nodes.read().iter().find_map(|tasks| tasks.host_loopback());
                }
                match exchange.follow_alias(&lookup, tag.as_deref()) {
                    Some(target) => Box::pin(self.resolve_alias(exchange, target, &zone, task.as_ref(), arrival)).await,
                    None => exchange.service(lookup, tag.as_deref(), &zone),
                }
            }
            NameKind::Address(address) => exchange.address(address, &zone),
            NameKind::Apex => exchange.apex(&zone, to),
            NameKind::NameServer => exchange.address(to, &zone),
            NameKind::EmptyNonTerminal => exchange.finish(&zone),
            NameKind::Nonexistent => exchange.no_such_name(&zone),
        }
    }

    async fn find(&self, task: Option<&Namespace>, environment: Option<&str>, service: &str, from: IpAddr) -> Lookup {
        let lookup = self.directory.lock().find(task, environment, service);
        let (Lookup::Unknown, Some(agents)) = (&lookup, AgentService::named(service)) else { return lookup };
        let Some(_permit) = self.waiting.try_take(from) else { return Lookup::NotLoaded };
        self.agents.find(agents).await
    }

    /// Adds the addresses of a CNAME's target, since a stub resolver such as libc's does not ask for them. The client
    /// cannot choose the target, so it is looked up also for one whose other queries are not forwarded.
    async fn resolve_alias(
        &self,
        mut exchange: Exchange,
        mut target: Name,
        zone: &Name,
        task: Option<&Namespace>,
        Arrival { from, over, .. }: Arrival,
    ) -> Option<Vec<u8>> {
        for _ in 0..MAX_ALIASES {
            let (name, tag, environment) = match name::read(&target, &self.domain).map(|local| local.kind) {
                Some(NameKind::Service { name, tag, environment }) => (name, tag, environment),
                Some(NameKind::Address(address)) => return exchange.address(address, zone),
                Some(_) => return exchange.finish(zone),
                None => {
                    let (query, question) = exchange.query_for_target()?;
                    let Some(_permit) = self.forwarded.try_take(self.client(from)) else {
                        return exchange.finish(zone);
                    };
                    let reply = timeout(ALIAS_TIMEOUT, forward::ask(&self.upstreams(), &query, &question, over)).await;
                    return exchange.resolved(reply.ok().flatten().as_deref(), zone);
                }
            };
            let lookup = self.find(task, environment.as_deref(), &name, from).await;
            match (exchange.follow_alias(&lookup, tag.as_deref()), lookup) {
                (Some(next), _) => target = next,
                (None, Lookup::Hidden | Lookup::NotLoaded) => return exchange.finish(zone),
                (None, lookup) => return exchange.service(lookup, tag.as_deref(), zone),
            }
        }
        exchange.fail(ResponseCode::ServFail)
    }

    fn upstreams(&self) -> Vec<SocketAddr> {
        if self.recursors.is_empty() { (self.host.servers)() } else { self.recursors.clone() }
    }

    /// Does not wait for a task's address to become known.
    pub(super) fn client(&self, address: IpAddr) -> DnsClient {
        let address = address.to_canonical();
        if address.is_loopback() {
            return DnsClient::Address(Ipv4Addr::LOCALHOST.into());
        }
        let environment = self.nodes.read().iter().find_map(|tasks| tasks.environment_at(address));
        environment.map_or(DnsClient::Address(address), DnsClient::Environment)
    }

    /// The environment of the task that has this address.
    async fn task_at(&self, address: IpAddr, listener_kind: ListenerKind) -> Option<Namespace> {
        // An allocation with no network has loopback as its address, and cannot be the one that asks.
        if address.is_loopback() {
            return None;
        }
        let (deadline, mut permit) = (Instant::now() + UNKNOWN_CLIENT_WAIT, None);
        loop {
            {
                let nodes = self.nodes.read();
                // Checked first, so that an address that becomes known between the two checks is not missed by both.
                let has_pending_address =
                    listener_kind == ListenerKind::Gateway && nodes.iter().any(|tasks| tasks.has_pending_address());
                let lookup = nodes.iter().find_map(|tasks| tasks.environment_at(address));
                if lookup.is_some() || !has_pending_address || Instant::now() >= deadline {
                    return lookup;
                }
            }
            if permit.is_none() {
                permit = Some(self.waiting.try_take(address)?);
            }
            sleep(UNKNOWN_CLIENT_POLL).await;
        }
    }

    async fn forward(&self, packet: &[u8], exchange: Exchange, client: DnsClient, over: Transport) -> Option<Vec<u8>> {
        let Some(_permit) = self.forwarded.try_take(client) else { return exchange.fail(ResponseCode::ServFail) };
        let reply = forward::ask(&self.upstreams(), packet, &exchange.question, over).await;
        reply.or_else(|| exchange.fail(ResponseCode::ServFail))
    }
}

/// Whether an address is not routable on the internet.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(ip) => {
            let is_shared = ip.octets()[0] == 100 && (64..128).contains(&ip.octets()[1]);
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

//! Decides who is asking, and whether they are answered, passed on or refused.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use parking_lot::{Mutex, RwLock};
use tarpan_kit::Turns;
use tarpan_model::id::Namespace;
use tokio::time::{Instant, sleep};

use super::answer::{Exchange, Transport};
use super::directory::{Directory, Source};
use super::name::{self, Ours, Subject};
use super::{DnsSettings, Tasks, forward};

/// A container can ask before its engine has told the node its address. Resolvers wait 5 s.
const STRANGER_WAIT: Duration = Duration::from_secs(3);
const STRANGER_RETRY: Duration = Duration::from_millis(10);
const WAITING_STRANGERS: usize = 128;
const WAITING_PER_STRANGER: usize = 32;
const FORWARDED_AT_ONCE: usize = 384;
const FORWARDED_PER_ASKER: usize = 256;

/// Whose share a query or a connection draws on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Asker {
    Environment(Namespace),
    Address(IpAddr),
}

/// Where a query came in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Door {
    /// The configured port.
    Public,
    /// A bridge's gateway, which the operator never chose to open to anyone else.
    Gateway,
}

pub(super) struct Responder {
    pub(super) domain: String,
    pub(super) directory: Mutex<Directory>,
    pub(super) nodes: RwLock<Vec<Box<dyn Tasks>>>,
    recursors: Vec<SocketAddr>,
    strangers: Turns<IpAddr>,
    forwarded: Turns<Asker>,
}

impl Responder {
    pub(super) fn new(settings: &DnsSettings, source: Source) -> Self {
        Self {
            domain: settings.domain.clone(),
            directory: Mutex::new(Directory::new(source, &settings.public_environments)),
            nodes: RwLock::default(),
            recursors: settings.recursors.clone(),
            strangers: Turns::new(WAITING_STRANGERS, WAITING_PER_STRANGER),
            forwarded: Turns::new(FORWARDED_AT_ONCE, FORWARDED_PER_ASKER),
        }
    }

    /// `None` for silence.
    pub(super) async fn respond(&self, packet: &[u8], from: IpAddr, door: Door, over: Transport) -> Option<Vec<u8>> {
        let mut exchange = match Exchange::read(packet, over) {
            Ok(exchange) => exchange,
            Err(reply) => return reply,
        };
        let from = from.to_canonical();
        let task = self.task_at(from, door).await;
        if task.is_none() && door == Door::Gateway {
            return exchange.fail(ResponseCode::Refused);
        }
        let may_forward = task.is_some() || (!self.recursors.is_empty() && is_private(from));
        exchange.offer_recursion(may_forward);
        let Some(Ours { zone, subject }) = name::read(&exchange.question.name, &self.domain) else {
            return if may_forward {
                self.forward(packet, exchange, self.asker(from), over).await
            } else {
                exchange.fail(ResponseCode::Refused)
            };
        };
        match subject {
            Subject::Service { name, tag, environment } => {
                let found = self.directory.lock().find(task.as_ref(), environment.as_deref(), &name);
                if task.is_some() {
                    exchange.host_loopback = self.nodes.read().iter().find_map(|tasks| tasks.host_loopback());
                }
                exchange.service(found, tag.as_deref(), &zone)
            }
            Subject::Address(address) => exchange.address(address, &zone),
            Subject::Apex => exchange.apex(&zone),
            Subject::Branch => exchange.finish(&zone),
            Subject::Nothing => exchange.no_such_name(&zone),
        }
    }

    /// As far as is known now.
    pub(super) fn asker(&self, address: IpAddr) -> Asker {
        let address = address.to_canonical();
        if address.is_loopback() {
            return Asker::Address(Ipv4Addr::LOCALHOST.into());
        }
        let environment = self.nodes.read().iter().find_map(|tasks| tasks.environment_at(address));
        environment.map_or(Asker::Address(address), Asker::Environment)
    }

    /// The environment of the task that has this address.
    async fn task_at(&self, address: IpAddr, door: Door) -> Option<Namespace> {
        // An allocation with no network has loopback as its address, and cannot be the one that asks.
        if address.is_loopback() {
            return None;
        }
        let (deadline, mut place) = (Instant::now() + STRANGER_WAIT, None);
        loop {
            {
                let nodes = self.nodes.read();
                // Asked first, so that an address that is learnt in between is not missed by both.
                let may_grow = door == Door::Gateway && nodes.iter().any(|tasks| tasks.may_grow());
                let found = nodes.iter().find_map(|tasks| tasks.environment_at(address));
                if found.is_some() || !may_grow || Instant::now() >= deadline {
                    return found;
                }
            }
            if place.is_none() {
                place = Some(self.strangers.try_take(address)?);
            }
            sleep(STRANGER_RETRY).await;
        }
    }

    async fn forward(&self, packet: &[u8], exchange: Exchange, asker: Asker, over: Transport) -> Option<Vec<u8>> {
        let Some(_place) = self.forwarded.try_take(asker) else { return exchange.fail(ResponseCode::ServFail) };
        let servers = match self.recursors.as_slice() {
            [] => self.nodes.read().first().map(|tasks| tasks.host_servers()).unwrap_or_default(),
            recursors => recursors.to_vec(),
        };
        let reply = forward::ask(&servers, packet, &exchange.question, over).await;
        reply.or_else(|| exchange.fail(ResponseCode::ServFail))
    }
}

/// Whether an address cannot be one of the internet's.
fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(ip) => {
            let is_shared = ip.octets()[0] == 100 && (64..128).contains(&ip.octets()[1]);
            ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_shared
        }
        IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
    }
}

//! Lists the servers, removes one, hands the leadership on, and changes which servers a client agent dials.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::future::join_all;
use hyper::StatusCode;
use tarpan_store::{OperateError, ServerInfo};
use tarpan_wire::server::{Joined, LeadershipTransfer, Peer, PeerName, Peers};
use tokio::{net::lookup_host, time::timeout};

use super::{health, leader, member_name};
use crate::{
    Role,
    error::{Error, Result},
    reply::Reply,
    request::Request,
    transport::choose_server::replication_of,
};

const LINK_PORT: u16 = 4647;
/// Nomad's servers are joined at this one, which Tarpan's do not open.
const GOSSIP_PORT: u16 = 4648;
const MAX_ADDRESSES: usize = 64;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an answer waits for this server to see the change that it has made.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

impl From<OperateError> for Error {
    fn from(error: OperateError) -> Self {
        let status = match error {
            OperateError::OnlyServer => StatusCode::NOT_IMPLEMENTED,
            OperateError::Gone | OperateError::LeaderChanged => StatusCode::CONFLICT,
            OperateError::Etcd(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

pub async fn peers(request: Request) -> Result<Reply> {
    let store = request.store()?;
    let leader = leader(store).map(|(server, _)| server.id);
    let peer = |server: ServerInfo| Peer {
        node: member_name(&request, &server),
        leader: leader.as_ref() == Some(&server.id),
        id: server.id,
        address: server.link_address,
        voter: true,
        raft_protocol: "none".into(),
    };
    Reply::json(&Peers { servers: store.servers().into_iter().map(peer).collect(), index: store.snapshot().index() })
}

/// The server that `id` or `address` names.
fn named_peer(request: &Request) -> Result<ServerInfo> {
    let (kind, name) = match (request.params.text("id"), request.params.text("address")) {
        (Some(id), None) => ("id", id),
        (None, Some(address)) => ("address", address),
        (None, None) => return Err(Error::invalid("must specify id or address")),
        (Some(_), Some(_)) => return Err(Error::invalid("must specify either id or address")),
    };
    let mut servers = request.store()?.servers().into_iter();
    let found = servers.find(|server| name == if kind == "id" { &server.id } else { &server.link_address });
    found.ok_or_else(|| Error::invalid(format!("{kind} {name:?} was not found among the servers")))
}

pub async fn transfer_leadership(request: Request) -> Result<Reply> {
    let (store, to) = (request.store()?, named_peer(&request)?);
    let (from, term) = leader(store).ok_or_else(|| Error::unavailable("No cluster leader"))?;
    let noop = from.id == to.id;
    if let Some(mut cluster) = store.cluster().filter(|_| !noop) {
        // A server that has died keeps its lease for a while, and nobody would lead until that ended.
        health::ask(&request, &to).await.map_err(|error| {
            Error::unavailable(format!("the server at {} cannot take over: {}", to.link_address, error.message))
        })?;
        // In a task of its own, so that a caller who hangs up does not leave it half done.
        let (store, id) = (store.clone(), to.id.clone());
        let transfer = request.tasks.tracker.spawn(async move { store.transfer_leadership(term, &id).await });
        transfer.await.map_err(|error| Error::internal(&error))??;
        let seen = cluster.wait_for(|cluster| cluster.leader.as_ref().is_some_and(|leader| leader.term > term));
        drop(timeout(SETTLE_TIMEOUT, seen).await);
    }
    let [from, to] = [from, to].map(|server| PeerName { id: server.id, address: server.link_address });
    Reply::json(&LeadershipTransfer { from, to, noop, err: None })
}

async fn remove(request: &Request, server: &ServerInfo) -> Result<Reply> {
    let store = request.store()?;
    store.remove_server(&server.id).await?;
    if let Some(mut cluster) = store.cluster() {
        drop(timeout(SETTLE_TIMEOUT, cluster.wait_for(|cluster| !cluster.servers.contains(server))).await);
    }
    Ok(Reply::default())
}

pub async fn remove_peer(request: Request) -> Result<Reply> {
    remove(&request, &named_peer(&request)?).await
}

/// A server that is not a member has left already, so that succeeds, as in Nomad.
pub async fn force_leave(request: Request) -> Result<Reply> {
    let name = request.params.text("node").ok_or_else(|| Error::invalid("missing node to force leave"))?;
    let mut named = request.store()?.servers();
    named.retain(|server| name == server.id || name == server.name || name == member_name(&request, server));
    match named.as_slice() {
        [] => Ok(Reply::default()),
        [server] => remove(&request, server).await,
        several => {
            let ids = several.iter().map(|it| format!("{} at {}", it.id, it.link_address)).collect::<Vec<_>>();
            Err(Error::invalid(format!("several servers are called {name:?}; give an id: {}", ids.join(", "))))
        }
    }
}

/// Splits `host`, `host:port`, `::1` or `[::1]:port`.
fn host_and_port(address: &str) -> Result<(&str, Option<u16>)> {
    let is_bare_ip = address.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let (host, port) = match address.rsplit_once(':').filter(|_| !is_bare_ip) {
        Some((host, port)) => (host, Some(port.parse::<u16>())),
        None => (address, None),
    };
    match (host.trim_matches(['[', ']']), port.transpose()) {
        (host, Ok(port)) if !host.is_empty() => Ok((host, port)),
        _ => Err(Error::invalid(format!("{address:?} is not a host or host:port"))),
    }
}

fn addresses<'a>(request: &'a Request, if_none: &str) -> Result<Vec<&'a str>> {
    match request.params.all("address").collect::<Vec<_>>() {
        none if none.is_empty() => Err(Error::invalid(if_none)),
        many if many.len() > MAX_ADDRESSES => Err(Error::invalid(format!("give at most {MAX_ADDRESSES} addresses"))),
        all => Ok(all),
    }
}

/// The ids of the members at an address. Without a port, or with that of Nomad's gossip, the host alone counts.
async fn members_at<'a>(servers: &'a [ServerInfo], address: &str) -> Result<Vec<&'a str>> {
    let (host, port) = host_and_port(address)?;
    let found = timeout(LOOKUP_TIMEOUT, lookup_host((host, 0))).await.ok().and_then(Result::ok);
    let ips: Vec<_> = found.into_iter().flatten().map(|it: SocketAddr| it.ip()).collect();
    let is_there = |server: &&ServerInfo| {
        host_and_port(&server.link_address).is_ok_and(|(own_host, own_port)| {
            (own_host == host || own_host.parse().is_ok_and(|ip| ips.contains(&ip)))
                && [own_port, None, Some(GOSSIP_PORT)].contains(&port)
        })
    };
    Ok(servers.iter().filter(is_there).map(|server| server.id.as_str()).collect())
}

/// Servers find each other in etcd, so this only tells which of the addresses have joined.
pub async fn join(request: Request) -> Result<Reply> {
    let (addresses, servers) = (addresses(&request, "missing address to join")?, request.store()?.servers());
    let found = join_all(addresses.iter().map(|address| members_at(&servers, address))).await;
    let mut missing = Vec::new();
    for (address, members) in addresses.iter().zip(found) {
        if members?.is_empty() {
            missing.push(*address);
        }
    }
    let error = match missing.join(", ") {
        none if none.is_empty() => none,
        some => format!(
            "no server of this cluster is at {some}. A server joins by starting with the same `server.etcd` block, \
             which `tarpan node join-command -server` sets up"
        ),
    };
    Reply::json(&Joined { num_joined: addresses.len() - missing.len(), error })
}

/// The list lasts until the agent stops. The node's link stays as it is until it next dials.
pub async fn set_known(request: Request) -> Result<Reply> {
    let given = addresses(&request, "missing server address")?;
    let Role::Client { servers } = request.context.role() else { return confirm_members(&request, &given).await };
    let with_port = |address| {
        let (host, port) = host_and_port(address).map(|(host, port)| (host, port.unwrap_or(LINK_PORT)))?;
        Ok(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    };
    let addresses = given.into_iter().map(with_port).collect::<Result<Vec<_>>>()?;
    let answers = join_all(addresses.iter().map(|it| replication_of(it, request.settings(), &request.tasks))).await;
    let failure = |(address, answer): (&String, Result<_>)| Some(format!("{address}: {}", answer.err()?.message));
    let failures: Vec<_> = addresses.iter().zip(answers).filter_map(failure).collect();
    if failures.len() == addresses.len() {
        return Err(Error::invalid(format!("no server answers, so the list is unchanged ({})", failures.join("; "))));
    }
    servers.replace(addresses);
    Ok(Reply::default())
}

/// A server's list is always that of the members, so only that list can be set.
async fn confirm_members(request: &Request, given: &[&str]) -> Result<Reply> {
    let servers = request.store()?.servers();
    let found = join_all(given.iter().map(|address| members_at(&servers, address))).await;
    let found = found.into_iter().collect::<Result<Vec<_>>>()?;
    let is_named = |server: &ServerInfo| found.iter().flatten().any(|id| *id == server.id);
    if found.iter().all(|members| !members.is_empty()) && servers.iter().all(is_named) {
        return Ok(Reply::default());
    }
    let members = servers.iter().map(|server| server.link_address.as_str()).collect::<Vec<_>>().join(", ");
    Err(Error::invalid(format!("this agent is a server, and its list is always that of the members: {members}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_names_the_members_on_its_host_or_the_one_at_its_port() {
        let servers = [("a", "10.0.0.1:4647"), ("b", "10.0.0.1:5647"), ("c", "[fd00::1]:4647")]
            .map(|(id, address)| ServerInfo { id: id.into(), link_address: address.into(), ..ServerInfo::default() });
        for (address, expected) in [
            ("10.0.0.1", &["a", "b"][..]),
            ("10.0.0.1:4648", &["a", "b"]),
            ("10.0.0.1:5647", &["b"]),
            ("10.0.0.1:80", &[]),
            ("10.0.0.2", &[]),
            ("fd00:0::1", &["c"]),
            ("[fd00::1]:4647", &["c"]),
        ] {
            assert_eq!(members_at(&servers, address).await.unwrap(), expected, "{address}");
        }
        for address in ["", ":4647", "10.0.0.1:x", "10.0.0.1:70000"] {
            assert_eq!(members_at(&servers, address).await.unwrap_err().status, 400, "{address}");
        }
    }
}

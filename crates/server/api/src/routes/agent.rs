//! What the agent says about itself and the servers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hyper::StatusCode;
use serde_json::json;
use tarpan_control::Leadership;
use tarpan_model::{Labels, node::NodeStatus};
use tarpan_state::command::Transitions;
use tarpan_store::{ClusterStatus, ServerInfo, Store};
use tarpan_wire::agent::{AgentSelf, Health, LinkInfo, Member, Members, RoleHealth};
use tokio::time::timeout;

use crate::{
    Role,
    error::{Error, Result},
    leader::identity_clash,
    reply::Reply,
    request::Request,
    transport::forward::dial_any,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const VERSION: &str = env!("CARGO_PKG_VERSION");

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// What a server knows of the other servers. `None` without etcd.
fn cluster(request: &Request) -> Option<Arc<ClusterStatus>> {
    Some(request.store().ok()?.cluster()?.borrow().clone())
}

/// `None` for a client agent.
fn own_server(request: &Request) -> Option<ServerInfo> {
    let Role::Server { link_address, .. } = request.context.role() else { return None };
    Some(ServerInfo {
        format: tarpan_model::cluster::Format::CURRENT,
        id: cluster(request).map(|cluster| cluster.own_id.clone()).unwrap_or_default(),
        name: request.settings().name.clone(),
        datacenter: request.settings().datacenter.clone(),
        link_address: link_address.clone(),
        version: VERSION.into(),
    })
}

/// This server and those that it last saw holding a lease, by name.
fn known_servers(request: &Request) -> Vec<ServerInfo> {
    let mut servers = Vec::from_iter(own_server(request));
    if let Some(cluster) = cluster(request) {
        servers.extend(cluster.servers.iter().filter(|server| server.id != cluster.own_id).cloned());
    }
    servers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
    servers
}

/// On a server, the link addresses of all servers; on a client agent, the configured ones.
pub(super) fn link_addresses(request: &Request) -> Vec<String> {
    match request.context.role() {
        Role::Server { .. } => known_servers(request).into_iter().map(|server| server.link_address).collect(),
        Role::Client { servers, .. } => servers.clone(),
    }
}

/// Empty while no leader is known.
fn leader_address(request: &Request) -> String {
    let leader = match cluster(request) {
        Some(cluster) => cluster.leader.as_ref().map(|leader| leader.server.clone()),
        None => own_server(request),
    };
    leader.unwrap_or_default().link_address
}

fn member(request: &Request, server: &ServerInfo) -> Member {
    let region = &request.settings().region;
    let (host, port) = server.link_address.rsplit_once(':').unwrap_or((&server.link_address, ""));
    let host = host.trim_matches(['[', ']']);
    let is_unsure = cluster(request).is_some_and(|cluster| cluster.etcd_error.is_some() && cluster.own_id != server.id);
    let mut tags = labels([
        ("role", "nomad"),
        ("region", region),
        ("dc", &server.datacenter),
        ("build", &server.version),
        ("rpc_addr", host),
        ("port", port),
    ]);
    if !server.id.is_empty() {
        tags.insert("id".into(), server.id.clone());
    }
    Member {
        name: format!("{}.{region}", server.name),
        addr: host.into(),
        port: port.parse().unwrap_or_default(),
        status: if is_unsure { "unknown" } else { "alive" }.into(),
        tags,
    }
}

pub async fn describe(request: Request) -> Result<Reply> {
    let settings = request.settings();
    let servers = link_addresses(&request);
    let own = own_server(&request);
    let is_server = own.is_some();
    let has_secure_link = settings.tls.secures_link() || settings.tls.has_cluster_link();
    let config = [
        ("Region", json!(settings.region)),
        ("Datacenter", json!(settings.datacenter)),
        ("NodeName", json!(settings.name)),
        ("DataDir", json!(settings.data_dir.to_string_lossy())),
        ("DevMode", json!(settings.dev_mode)),
        ("AdvertiseAddrs", json!({"HTTP": settings.http_address, "RPC": own.as_ref().map(|own| &own.link_address)})),
        ("LocalURL", json!(settings.local_url)),
        ("Server", json!({"Enabled": is_server})),
        ("Client", json!({"Enabled": settings.node_id.is_some()})),
        ("ACL", json!({"Enabled": settings.access_control})),
        ("TLSConfig", json!({"EnableHTTP": settings.tls.api().is_some(), "EnableRPC": has_secure_link})),
        ("UI", json!({"Enabled": false, "ShowCLIHints": false})),
        ("Version", json!({"Version": VERSION, "VersionMetadata": "tarpan", "VersionPrerelease": ""})),
    ];
    let runtime = labels([("kernel.name", std::env::consts::OS), ("arch", std::env::consts::ARCH)]);
    let mut stats = BTreeMap::from([("runtime".to_owned(), runtime)]);
    if let Ok(state) = request.snapshot() {
        let (leader, index) = (leader_address(&request), state.index().to_string());
        let leads = request.control()?.term().is_some().to_string();
        let server = [("server", "true"), ("leader", &leads), ("leader_addr", &leader), ("applied_index", &index)];
        stats.insert("nomad".into(), labels(server));
    }
    if let Some(node) = settings.node_id {
        stats.insert("client".into(), labels([("node_id", &node.to_string()), ("known_servers", &servers.join(","))]));
    }
    let config = config.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let member = own.map(|own| member(&request, &own)).unwrap_or_default();
    Reply::json(&AgentSelf { config, member, stats })
}

/// Probes the write path with a command that changes nothing.
async fn writer_problem(store: &Store) -> Option<String> {
    match timeout(PROBE_TIMEOUT, store.submit(Transitions::default())).await {
        Ok(outcome) => outcome.err().map(|error| Error::from(error).message),
        Err(_) => Some("writes are not getting through".into()),
    }
}

/// A follower is healthy while it reaches etcd and knows of a leader.
async fn server_problem(request: &Request, store: &Store) -> Option<String> {
    match request.control().ok()?.find_leader(Duration::ZERO).await {
        Ok(Leadership::Here(_)) => writer_problem(store).await,
        Ok(Leadership::Elsewhere(_)) => identity_clash(&request.context),
        Err(error) => identity_clash(&request.context).or_else(|| Some(error.to_string())),
    }
}

pub async fn health(request: Request) -> Result<Reply> {
    let is_asked = |role| request.params.text("type").is_none() || request.params.all("type").any(|it| it == role);
    let verdict =
        |problem: Option<String>| RoleHealth { ok: problem.is_none(), message: problem.unwrap_or("ok".into()) };
    let mut health = Health::default();
    if is_asked("server") {
        health.server = match request.store() {
            Ok(store) => Some(verdict(server_problem(&request, store).await)),
            Err(error) => request.params.text("type").map(|_| verdict(Some(error.message))),
        };
    }
    if is_asked("client") {
        let problem = request.settings().node_health.as_ref().and_then(|node| node.0().problem);
        health.client = match (request.settings().node_id, request.snapshot()) {
            (None, _) => request.params.text("type").map(|_| verdict(Some("this agent runs no node".into()))),
            (Some(_), _) if problem.is_some() => Some(verdict(problem)),
            (Some(id), Ok(state)) => {
                let is_ready = state.node(id).is_some_and(|node| node.status == NodeStatus::Ready);
                Some(verdict((!is_ready).then(|| "the node is not ready".into())))
            }
            (Some(_), Err(_)) => {
                Some(verdict(dial_any(&link_addresses(&request), request.settings()).await.err().map(|it| it.message)))
            }
        };
    }
    super::certificates::add_to(&mut health, &request.settings().certificates(), std::time::SystemTime::now());
    super::quarantine::add_to(&mut health, request.settings(), request.snapshot().ok().as_deref());
    let is_healthy = health.server.iter().chain(&health.client).all(|role| role.ok);
    let status = if is_healthy { StatusCode::OK } else { StatusCode::INTERNAL_SERVER_ERROR };
    Ok(Reply { status, ..Reply::json(&health)? })
}

pub async fn members(request: Request) -> Result<Reply> {
    let settings = request.settings();
    Reply::json(&Members {
        server_name: settings.name.clone(),
        server_region: settings.region.clone(),
        server_dc: settings.datacenter.clone(),
        members: known_servers(&request).iter().map(|server| member(&request, server)).collect(),
    })
}

pub async fn servers(request: Request) -> Result<Reply> {
    Reply::json(&link_addresses(&request))
}

pub async fn leader(request: Request) -> Result<Reply> {
    Reply::json(&leader_address(&request))
}

pub async fn link(request: Request) -> Result<Reply> {
    Reply::json(&LinkInfo {
        address: leader_address(&request),
        needs_certificate: request.settings().tls.secures_link(),
    })
}

pub async fn regions(request: Request) -> Result<Reply> {
    Reply::json(&[&request.settings().region])
}

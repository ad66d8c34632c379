//! What the agent says about itself and the servers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hyper::StatusCode;
use serde_json::json;
use tarpan_control::Leadership;
use tarpan_model::{Labels, cluster::Format, node::NodeStatus, time::Nanos};
use tarpan_state::command::Transitions;
use tarpan_store::{ClusterStatus, ServerInfo, Store};
use tarpan_wire::agent::{AgentSelf, Health, LinkInfo, Member, Members, RoleHealth};
use tokio::time::timeout;

use crate::{
    Role,
    error::{Error, Result},
    leader::{contact, identity_clash},
    reply::Reply,
    request::Request,
    transport::forward::dial_any,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

/// What a server knows of the other servers. `None` without etcd.
fn cluster(request: &Request) -> Option<Arc<ClusterStatus>> {
    Some(request.store().ok()?.cluster()?.borrow().clone())
}

/// `None` for a client agent.
fn own_server(request: &Request) -> Option<ServerInfo> {
    request.store().ok().map(Store::own_server)
}

pub(super) fn known_servers(request: &Request) -> Vec<ServerInfo> {
    request.store().map(Store::servers).unwrap_or_default()
}

/// On a server, the link addresses of all servers; on a client agent, the configured ones.
pub(super) fn link_addresses(request: &Request) -> Vec<String> {
    match request.context.role() {
        Role::Server { .. } => known_servers(request).into_iter().map(|server| server.link_address).collect(),
        Role::Client { servers, .. } => servers.addresses(),
    }
}

/// Empty while no leader is known.
pub(super) fn leader_address(request: &Request) -> String {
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
        protocol_min: Format::ONE.0,
        protocol_max: server.format.0,
        protocol_cur: request.snapshot().map_or(Format::ONE, |state| state.format()).0,
    }
}

pub async fn describe(request: Request) -> Result<Reply> {
    let settings = request.settings();
    let mut config = (*settings.description).clone();
    config.insert("LocalURL".into(), json!(settings.local_url));
    config.extend(settings.logs.iter().map(|logs| ("LogLevel".into(), logs.level().into())));
    // Whether the cluster's own CA is in use shows only once the agent runs.
    let tls = config.entry("TLSConfig").or_insert_with(|| json!({}));
    tls["EnableHTTP"] = settings.tls.api().is_some().into();
    tls["EnableRPC"] = (settings.tls.secures_link() || settings.tls.has_cluster_link()).into();
    let mut stats = BTreeMap::from([("runtime".to_owned(), runtime_stats())]);
    stats.extend(server_stats(&request).into_iter().flatten().map(|(part, figures)| (part.to_owned(), figures)));
    stats.extend(node_stats(&request).map(|figures| ("client".to_owned(), figures)));
    let member = own_server(&request).map(|own| member(&request, &own)).unwrap_or_default();
    Reply::json(&AgentSelf { config, member, stats })
}

fn runtime_stats() -> Labels {
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from).to_string();
    let threads = tokio::runtime::Handle::current().metrics().num_workers().to_string();
    labels([("kernel.name", std::env::consts::OS), ("arch", arch), ("cpu_count", &cores), ("max_procs", &threads)])
}

/// What is true of the log and of the servers is under Nomad's headings for Raft and Serf, where scripts look.
fn server_stats(request: &Request) -> Option<[(&'static str, Labels); 3]> {
    let (index, leads) = (request.snapshot().ok()?.index().to_string(), request.control().ok()?.term().is_some());
    let (servers, silence) = (known_servers(request).len(), Nanos::millis(contact(request).1.cast_signed()));
    let nomad = labels([
        ("server", "true"),
        ("leader", &leads.to_string()),
        ("leader_addr", &leader_address(request)),
        ("bootstrap", &cluster(request).is_none().to_string()),
        ("known_regions", "1"),
        ("applied_index", &index),
    ]);
    let log = labels([
        ("state", if leads { "Leader" } else { "Follower" }),
        ("applied_index", &index),
        ("commit_index", &index),
        ("last_log_index", &index),
        ("num_peers", &servers.saturating_sub(1).to_string()),
        ("last_contact", &if leads { "0".to_owned() } else { silence.to_string() }),
    ]);
    Some([("nomad", nomad), ("raft", log), ("serf", labels([("members", &servers.to_string())]))])
}

fn node_stats(request: &Request) -> Option<Labels> {
    let (id, servers) = (request.settings().node_id?.to_string(), link_addresses(request).join(","));
    let mut figures = labels([("node_id", &id), ("known_servers", &servers)]);
    if let Some(report) = request.settings().node_health.as_ref().map(|node| node.0()) {
        figures.insert("num_allocations".into(), report.allocations.to_string());
        if let Some((ago, timeout)) = report.last_contact {
            let text = |time: Duration| Nanos(time.as_nanos().try_into().unwrap_or(i64::MAX)).to_string();
            figures.extend(labels([("last_heartbeat", &text(ago)), ("heartbeat_ttl", &text(timeout))]));
        }
    }
    Some(figures)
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
    super::servers::add_etcd_to(&mut health, &request);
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
        etcd: super::servers::etcd_status(&request),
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

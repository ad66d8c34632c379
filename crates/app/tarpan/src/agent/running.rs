//! Starts the parts of an agent, and stops them in the opposite order.
//!
//! Invariant: nodes stop while their server still answers, and the store stops when nothing can write to it any more.
//! Each part restarts its own workers, so the failure of a whole part ends the agent.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::{join_all, select_all};
use futures_util::{FutureExt, TryFutureExt};
use tarpan_addons::Addons;
use tarpan_api::{AuditLog, ConnectionLimiter, NodeHealth, NodeHealthReport, Role};
use tarpan_config::{Config, Endpoint, ServerConfig};
use tarpan_control::{AccessMode, Control, ControlSettings, ExtraWorkers};
use tarpan_crash::{Recorder, Suspects};
use tarpan_discovery::{dns::CatalogueSource, registry::Registries};
use tarpan_kit::{BoxError, CancellationToken, Supervisor};
use tarpan_link::{Dialer, Dialers, ServerList};
use tarpan_node::NodeConfig;
use tarpan_store::Store;
use tarpan_tls::AgentTls;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;

use super::certificates::Certificates;
use super::data_dir::DataDir;
use super::dns::Dns;
use super::enrolment::EnrolmentService;
use super::link_port::{LinkPort, serve_own_nodes};
use super::owner_socket::OwnerSocket;
use crate::cluster_tls;

/// Large enough for a fleet of nodes that all dial at once. The kernel may cap it.
const BACKLOG: u32 = 4096;
/// Long enough for a throw-away node to stop its tasks and containers.
const GRACE: Duration = Duration::from_secs(120);

/// Parts that stop together.
struct PartGroup(Supervisor<String>);

impl PartGroup {
    fn new(name: &str) -> PartGroup {
        PartGroup(Supervisor::builder(name).grace(GRACE).fatal(|_, _| Some(0)).build())
    }

    fn start<F, E>(
        &self,
        name: impl Into<String>,
        part: impl FnOnce(CancellationToken) -> F + Send + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Ok(self.0.start_once(name.into(), move |cancel| part(cancel).map_err(Into::into))?)
    }
}

pub struct Agent {
    url: String,
    tls: AgentTls,
    nodes: PartGroup,
    services: PartGroup,
    storage: PartGroup,
    registries: Registries,
    /// Its cluster ends with it, which one on etcd never does.
    throw_away: bool,
    suspects: Suspects,
    _recorder: Option<Recorder>,
    /// Last, so that it is dropped after everything that uses it.
    _data_dir: DataDir,
}

impl Agent {
    /// Returns once the API is being served. A port of 0 in `config` is replaced by the one that was bound.
    pub async fn start(config: &mut Config, nodes: Vec<NodeConfig>) -> Result<Agent> {
        tarpan_host::raise_open_file_limit();
        let data_dir = DataDir::open(&config.data_dir, config.throw_away)?;
        // A throw-away agent has no next start.
        let suspects =
            if config.throw_away { Suspects::default() } else { Suspects::in_folder(config.data_dir.join("crashes")) };
        // A full disk must not keep the agent from adopting its tasks.
        let recorder = Recorder::start(&suspects)
            .inspect_err(|error| tracing::warn!(%error, "cannot record what brings this agent down, should anything"));
        // Ports come first: a clash is the likeliest failure, and early callers wait in the kernel's queue.
        let http = listen(&mut config.http, "ports.http")?;
        let rpc = if config.server.is_some() { listen(&mut config.rpc, "ports.rpc")? } else { Vec::new() };
        let certificates = Certificates::load(config)?;
        certificates.log_findings();
        let tls = certificates.tls;
        config.api.etcd_certificates = certificates.for_etcd;
        let agent = Agent {
            url: format!("{}://{}", if tls.api().is_some() { "https" } else { "http" }, local_address(&config.http)),
            tls,
            nodes: PartGroup::new("nodes"),
            services: PartGroup::new("services"),
            storage: PartGroup::new("storage"),
            registries: super::registries::open(config.server.as_ref().map_or(&[], |server| &server.registries))?,
            throw_away: config.throw_away && config.server.as_ref().is_none_or(|server| server.etcd.is_none()),
            suspects,
            _recorder: recorder.ok(),
            _data_dir: data_dir,
        };
        match agent.start_parts(config, nodes, http, rpc).await {
            Ok(()) => Ok(agent),
            Err(error) => agent.stop().await.and(Err(error)),
        }
    }

    async fn start_parts(
        &self,
        config: &Config,
        mut nodes: Vec<NodeConfig>,
        http: Vec<TcpListener>,
        rpc: Vec<TcpListener>,
    ) -> Result<()> {
        let mut settings = tarpan_api::Settings {
            region: config.region.clone(),
            name: config.name.clone(),
            datacenter: config.datacenter.clone(),
            data_dir: config.data_dir.clone(),
            http_address: config.http.advertised(),
            local_url: self.url.clone(),
            node_id: nodes.first().map(tarpan_node::node_id).transpose()?,
            tls: self.tls.clone(),
            audit: open_audit_log(config)?,
            pages: Some(if config.ui { tarpan_ui::answer } else { tarpan_ui::refuse }),
            owner_check: (config.access.mode == AccessMode::Personal).then_some(tarpan_host::is_from_owner),
            description: Arc::new(super::description::of(config)),
            logs: Some(Arc::new(crate::logging::ProcessLog)),
            ..config.api.clone()
        };
        settings.admission.region = Some(config.region.clone());
        let node_health = nodes.first().map(|node| node.health.clone());
        settings.node_health = node_health.map(|health| {
            NodeHealth(Arc::new(move || NodeHealthReport {
                problem: health.problem(),
                quarantined: health.quarantined(),
                allocations: health.allocation_count(),
                last_contact: health.last_contact(),
            }))
        });
        let registries = self.registries.clone();
        settings.registries = Some(tarpan_api::RegistryStatus(Arc::new(move |shown| registries.status(shown))));
        let (task_api, tenants) = mpsc::channel(16);
        let (api, servers) = match &config.server {
            Some(server) => {
                settings.addons = super::addons::handle(config, server, self.url(), &settings);
                let (store, control) = self.start_control(config, server, &settings.addons).await?;
                settings.tls = cluster_tls::for_server(self.tls.clone(), config, &control);
                let (tls, audit) = (settings.tls.clone(), settings.audit.clone());
                settings.snapshots = server.snapshots.clone().map(tarpan_api::SnapshotSchedule::new);
                if let (Some(schedule), store) = (settings.snapshots.clone(), store.clone()) {
                    self.services.start("snapshots", |cancel| schedule.run(store, cancel).never_error())?;
                }
                self.start_dns(
                    config,
                    CatalogueSource::Server { store: store.clone(), control: control.clone() },
                    &mut nodes,
                )?;
                let role = Role::Server { store, control: control.clone(), link_address: config.rpc.advertised() };
                let api = tarpan_api::Context::new(settings, role)?;
                self.start_owner_socket(config, api.clone())?;
                (api.clone(), Dialers::Own(self.start_link(control, api, tls, audit, server, rpc)?))
            }
            None => {
                self.start_dns(config, CatalogueSource::Link, &mut nodes)?;
                let servers = ServerList::new(config.client.iter().flat_map(|client| client.servers.clone()).collect());
                let mut connector = self.tls.connector().cloned();
                if let Some((trust, node)) = config.trust.zip(nodes.first()) {
                    let (own, servers) = (cluster_tls::NodeTls::open(node, &config.data_dir)?, servers.clone());
                    (settings.tls, connector) =
                        (cluster_tls::for_node(self.tls.clone(), trust, &own), Some(own.for_link()));
                    settings.node_certificate = Some(own.clone());
                    self.services.start("certificate", |cancel| {
                        cancel
                            .run_until_cancelled_owned(async move { own.keep_renewed(&servers).await })
                            .map(drop)
                            .never_error()
                    })?;
                }
                let dialers = Dialers::Listed(servers.clone(), connector);
                (tarpan_api::Context::new(settings, Role::Client { servers })?, dialers)
            }
        };
        for listener in http {
            let api = api.clone();
            self.services.start(format!("API on {}", listener.local_addr()?), |cancel| {
                tarpan_api::serve(listener, api, cancel)
            })?;
        }
        let agent_calls = api.agent_call_handler();
        self.services.start("Task API", |cancel| tarpan_api::serve_tenants(tenants, api, cancel))?;
        for node in nodes {
            let (node, servers) = (
                NodeConfig {
                    region: config.region.clone(),
                    http_addr: config.http.advertised(),
                    http_tls: self.tls.api().is_some()
                        || config.trust.is_some_and(|it| it.on_api && !config.http.is_loopback()),
                    suspects: self.suspects.clone(),
                    task_api: Some(task_api.clone()),
                    agent_calls: Some(agent_calls.clone()),
                    ..node
                },
                servers.clone(),
            );
            self.nodes.start(format!("node {}", node.name), |cancel| {
                tarpan_node::run(node, tarpan_drivers::open, servers, cancel)
            })?;
        }
        Ok(())
    }

    async fn start_control(&self, config: &Config, server: &ServerConfig, addons: &Addons) -> Result<(Store, Control)> {
        let (store, writer, membership) = super::storage::open(config, server)?;
        if let Some(membership) = membership {
            self.storage.start("etcd", |cancel| membership.run(cancel))?;
        }
        self.storage.start("store", |cancel| writer.run(cancel))?;
        let (region, suspects) = (config.region.clone(), self.suspects.clone());
        let mut settings = ControlSettings { region, suspects, ..server.control.clone() };
        if settings.scheduler.state_limit == 0 {
            settings.scheduler.state_limit = super::memory::default_state_limit(server.etcd.is_some());
        }
        let control = Control::start(store.clone(), settings).await?;
        let (leader, mut workers) = (control.clone(), self.registries.workers());
        workers.push(addons.worker(control.clone()));
        let extra = ExtraWorkers { per_environment: workers, deciders: Vec::new() };
        self.services.start("leader", |cancel| async move { leader.run_with(extra, cancel).await })?;
        Ok((store, control))
    }

    /// Returns the dialer with which this agent's own nodes reach the server.
    fn start_link(
        &self,
        control: Control,
        api: tarpan_api::Context,
        tls: AgentTls,
        audit: Option<Arc<AuditLog>>,
        server: &ServerConfig,
        listeners: Vec<TcpListener>,
    ) -> Result<Dialer> {
        let (tunnels, forwarded) = mpsc::channel(16);
        self.services.start("tunnels", |cancel| tarpan_api::serve_tunnels(forwarded, api, cancel))?;
        let port = LinkPort {
            control: control.clone(),
            tunnels,
            enrolment: EnrolmentService::new(control.clone(), server),
            tls: tls.clone(),
            audit,
            limits: server.link,
            connections: ConnectionLimiter::default(),
        };
        // One commit can wake thousands of nodes' sessions, and requests and plans must not queue behind them.
        let listeners = listeners.into_iter().map(TcpListener::into_std).collect::<Result<Vec<_>, _>>()?;
        self.services.start("link", |cancel| async move {
            super::dedicated_runtime::run("link", async move {
                let listeners = listeners.into_iter().map(TcpListener::from_std).collect::<Result<Vec<_>, _>>()?;
                join_all(listeners.into_iter().map(|listener| port.clone().serve(listener, cancel.clone()))).await;
                std::io::Result::Ok(())
            })
            .await?
        })?;
        let (dialer, dials) = tarpan_link::in_process(tls.connector().cloned());
        self.services.start("own link", |cancel| serve_own_nodes(control, dials, cancel).never_error())?;
        Ok(dialer)
    }

    /// A full disk must not keep the agent from serving those who have tokens.
    fn start_owner_socket(&self, config: &Config, api: tarpan_api::Context) -> Result<()> {
        match OwnerSocket::bind(&config.data_dir) {
            Ok(socket) => self.services.start("api.sock", |cancel| socket.serve(api, cancel))?,
            Err(error) => tracing::error!(%error, "cannot listen on api.sock in {:?}", config.data_dir),
        }
        Ok(())
    }

    fn start_dns(&self, config: &Config, source: CatalogueSource, nodes: &mut [NodeConfig]) -> Result<()> {
        let dns = match &config.dns {
            Some(settings) => Dns::open(settings, source, &config.datacenter)?,
            None if nodes.is_empty() => return Ok(()),
            None => Dns::forwarder(),
        };
        nodes.iter_mut().for_each(|node| node.name_server = Some(dns.clone()));
        self.services.start("DNS", |cancel| async move { dns.0.run(cancel).await })
    }

    /// The API, as this machine reaches it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Reads the files of the `tls` block again. If that fails, the old certificates stay in use.
    pub fn reload_certificates(&self) -> Result<()> {
        if self.tls.reload()? {
            tracing::info!("read the certificates again");
        }
        Ok(())
    }

    fn groups(&self) -> [&PartGroup; 3] {
        [&self.nodes, &self.services, &self.storage]
    }

    /// Completes when a part has failed. [`Agent::stop`] then returns the reason. Cancel-safe.
    pub async fn failed(&self) {
        let _ = select_all(self.groups().map(|group| Box::pin(group.0.run(CancellationToken::new())))).await;
    }

    pub async fn stop(self) -> Result<()> {
        let mut outcome = Ok(());
        for group in self.groups() {
            // A lower group's failure is the likelier cause.
            outcome = group.0.shutdown().await.and(outcome);
        }
        if self.throw_away {
            self.registries.deregister_all().await;
        }
        Ok(outcome?)
    }
}

fn open_audit_log(config: &Config) -> Result<Option<Arc<AuditLog>>> {
    let Some(settings) = &config.audit else { return Ok(None) };
    let log =
        AuditLog::open(settings.clone()).with_context(|| format!("cannot write the audit log {:?}", settings.path))?;
    Ok(Some(log.into()))
}

fn listen(endpoint: &mut Endpoint, setting: &str) -> Result<Vec<TcpListener>> {
    let mut listeners = Vec::new();
    for &ip in &endpoint.ips {
        let address = SocketAddr::new(ip, endpoint.port);
        let listener =
            bind(address).and_then(|socket| socket.listen(BACKLOG)).with_context(|| cannot_listen(address, setting))?;
        endpoint.port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok(listeners)
}

pub(super) fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

pub(super) fn cannot_listen(address: SocketAddr, setting: &str) -> String {
    format!("cannot listen on {address}, which `bind_addr` and `{setting}` choose")
}

fn local_address(endpoint: &Endpoint) -> SocketAddr {
    let ip = match endpoint.ips.first() {
        Some(&ip) if !ip.is_unspecified() => ip,
        Some(ip) if ip.is_ipv6() => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    SocketAddr::new(ip, endpoint.port)
}

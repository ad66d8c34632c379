//! A task's resolver settings. One with a network of its own is pointed at the agent's DNS server, on its gateway.
//!
//! Invariant: a task is pointed only at a gateway where this agent listens, and never away from servers that its job
//! names.

use std::net::IpAddr;
use std::time::Duration;

use tarpan_driver_api::{AllocNetwork, Dns};
use tarpan_driver_spec::{ContainerNetwork, Networking};
use tarpan_host::{host_resolver, is_resolver_on_loopback_only};
use tarpan_model::task_state::TaskEventType;

use super::{Additions, TaskProvision};
use crate::NameServer;
use crate::env::Env;
use crate::provision::{Failure, TaskCx};

const FINGERPRINT_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct DnsSettings;

impl TaskProvision for DnsSettings {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        out.dns = cx.assignment().dns(&out.env);
        if let Some(server) = name_server(cx) {
            point_at(server, cx, out);
        }
        Ok(())
    }

    /// Listens again where an earlier agent may have pointed the task.
    async fn resume(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let Some(server) = name_server(cx) else { return Ok(()) };
        out.dns = cx.assignment().dns(&out.env);
        out.network = cx.drivers.networks().find(&cx.cell.id.to_string()).await;
        // The engine's gateway is part of its fingerprint, which is being taken meanwhile.
        let mut info = cx.machine.follow_info();
        let known = async { info.wait_for(|info| info.drivers.contains_key(&cx.task().driver)).await.is_ok() };
        let _ = tokio::time::timeout(FINGERPRINT_WAIT, known).await;
        point_at(server, cx, out);
        Ok(())
    }
}

/// One that only forwards is of use where the task cannot reach the host's servers itself.
fn name_server<'a>(cx: &'a TaskCx<'_>) -> Option<&'a dyn NameServer> {
    let server = cx.config().name_server.as_deref().filter(|_| cx.task().driver.spec().has_own_root())?;
    (server.search_domain().is_some() || is_resolver_on_loopback_only()).then_some(server)
}

fn point_at(server: &dyn NameServer, cx: &TaskCx<'_>, out: &mut Additions) {
    let container = container_network(cx, &out.env);
    let Some(gateway) = gateway(cx, out.network.as_ref(), container.as_ref()) else { return };
    // Also for a job that names its own servers, since it may name this one.
    let served = server.serve_gateway(gateway);
    let mut dns = out.dns.clone().unwrap_or_default();
    if !dns.servers.is_empty() || container.is_some_and(|container| container.has_dns_servers) {
        return;
    }
    if let Err(error) = served {
        let what = if server.search_domain().is_some() { "services" } else { "names" };
        return cx.note(TaskEventType::Setup, format!("This task cannot look up {what} by DNS: {error}"));
    }
    if dns.searches.is_empty() {
        dns.searches = host_resolver().searches;
    }
    if let Some(domain) = server.search_domain() {
        dns.searches.insert(0, domain);
    }
    out.dns = Some(Dns { servers: vec![gateway.to_string()], ..dns });
}

/// After interpolation.
fn container_network(cx: &TaskCx<'_>, env: &Env) -> Option<ContainerNetwork> {
    let task = Some(cx.task()).filter(|task| task.driver.spec().networking == Networking::Container)?;
    task.driver.container_network(&env.expand_config(&task.config).ok()?)
}

/// `None` for a task that shares the host's resolver settings, or has no way to a gateway that we know.
fn gateway(cx: &TaskCx<'_>, network: Option<&AllocNetwork>, container: Option<&ContainerNetwork>) -> Option<IpAddr> {
    let driver = cx.task().driver;
    let of_engine = || cx.machine.info().attributes.get(&format!("driver.{driver}.bridge_ip"))?.parse().ok();
    match (container, network) {
        _ if !driver.spec().has_own_root() => None,
        (Some(container), _) if container.names_default_bridge() => of_engine(),
        (Some(container), _) if container.mode.is_some() => None,
        (_, Some(network)) => Some(network.gateway).filter(|gateway| !gateway.is_loopback()),
        (Some(_), None) => of_engine(),
        (None, None) => None,
    }
}

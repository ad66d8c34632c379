//! A task's resolver settings. One with a network of its own is pointed at the agent's DNS server, on its gateway.
//!
//! Invariant: a task is pointed only at a gateway where this agent listens, and never away from servers that its job
//! names.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tarpan_driver_api::Dns;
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
        let gateway = name_server(cx).and_then(|server| point_at(server, cx, out));
        if cx.state().task(cx.number).name_server != gateway {
            cx.cell.update(|state| state.task_mut(cx.number).name_server = gateway);
        }
        Ok(())
    }

    /// Listens again where an earlier agent may have pointed the task.
    async fn resume(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        let Some(server) = name_server(cx) else { return Ok(()) };
        if server.search_domain().is_none() {
            // The host's resolvers may have changed since, but the task's have not.
            let gateway = cx.state().task(cx.number).name_server;
            if let Some(Err(error)) = gateway.map(|gateway| server.serve_gateway(gateway)) {
                note_failure(server, cx, &error);
            }
            return Ok(());
        }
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

/// `None` for a task that shares the host's resolver settings.
fn name_server<'a>(cx: &'a TaskCx<'_>) -> Option<&'a dyn NameServer> {
    cx.config().name_server.as_deref().filter(|_| cx.task().driver.spec().has_own_root())
}

/// Returns the gateway, if that has become the task's name server.
fn point_at(server: &dyn NameServer, cx: &TaskCx<'_>, out: &mut Additions) -> Option<IpAddr> {
    let container = container_network(cx, &out.env);
    let bridge = Bridge::of(out.network.as_ref().map(|network| network.gateway), container.as_ref())?;
    let mut dns = out.dns.clone().unwrap_or_default();
    let has_own_servers = !dns.servers.is_empty() || container.is_some_and(|container| container.has_dns_servers);
    if server.search_domain().is_none()
        && !(bridge.needs_hosts_servers(has_own_servers) && is_resolver_on_loopback_only())
    {
        return None;
    }
    let gateway = bridge.gateway(cx)?;
    // Also for a job that names its own servers, since it may name this one.
    let served = server.serve_gateway(gateway);
    if has_own_servers {
        return None;
    }
    served.inspect_err(|error| note_failure(server, cx, error)).ok()?;
    if dns.searches.is_empty() {
        dns.searches = host_resolver().searches;
    }
    if let Some(domain) = server.search_domain() {
        dns.searches.insert(0, domain);
    }
    out.dns = Some(Dns { servers: vec![gateway.to_string()], ..dns });
    Some(gateway)
}

fn note_failure(server: &dyn NameServer, cx: &TaskCx<'_>, error: &io::Error) {
    let what = if server.search_domain().is_some() { "services" } else { "names" };
    cx.note(TaskEventType::Setup, format!("This task cannot look up {what} by DNS: {error}"));
}

/// After interpolation.
fn container_network(cx: &TaskCx<'_>, env: &Env) -> Option<ContainerNetwork> {
    let task = Some(cx.task()).filter(|task| task.driver.spec().networking == Networking::Container)?;
    task.driver.container_network(&env.expand_config(&task.config).ok()?)
}

#[derive(Clone, Copy)]
enum Bridge {
    /// That of `bridge` mode, with its gateway.
    Own(IpAddr),
    /// The container engine's default one.
    Engine,
}

impl Bridge {
    /// From the gateway of the allocation's network. `None` for a task that has no way to a gateway that we know.
    fn of(gateway: Option<IpAddr>, container: Option<&ContainerNetwork>) -> Option<Self> {
        match (container, gateway) {
            (Some(container), _) if container.names_default_bridge() => Some(Self::Engine),
            (Some(container), _) if container.mode.is_some() => None,
            (_, Some(gateway)) => (!gateway.is_loopback()).then_some(Self::Own(gateway)),
            (Some(_), None) => Some(Self::Engine),
            (None, None) => None,
        }
    }

    /// The engine finds servers for its own bridge, and its operator may have chosen them.
    fn needs_hosts_servers(self, has_own_servers: bool) -> bool {
        matches!(self, Self::Own(_)) && !has_own_servers
    }

    fn gateway(self, cx: &TaskCx<'_>) -> Option<IpAddr> {
        match self {
            Self::Own(gateway) => Some(gateway),
            Self::Engine => {
                cx.machine.info().attributes.get(&format!("driver.{}.bridge_ip", cx.task().driver))?.parse().ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_in_bridge_mode_without_servers_depends_on_the_hosts() {
        let container = |mode: Option<&str>| ContainerNetwork {
            mode: mode.map(str::to_owned),
            ports: Vec::new(),
            port_map: Default::default(),
            has_dns_servers: false,
        };
        let (bridged, isolated) = (Some([172, 26, 64, 1].into()), Some([127, 0, 0, 1].into()));
        for (gateway, container, has_own_servers, expected) in [
            (bridged, None, false, true),
            (bridged, Some(container(None)), false, true),
            (bridged, None, true, false),
            (bridged, Some(container(Some("bridge"))), false, false),
            (bridged, Some(container(Some("host"))), false, false),
            (isolated, None, false, false),
            (None, Some(container(None)), false, false),
        ] {
            let bridge = Bridge::of(gateway, container.as_ref());
            let needs = bridge.is_some_and(|bridge| bridge.needs_hosts_servers(has_own_servers));
            assert_eq!(needs, expected, "{gateway:?} {container:?} {has_own_servers}");
        }
    }
}

//! Points a task that has a network of its own at the agent's DNS server, on its bridge's gateway.
//!
//! Invariant: a task is pointed only at a gateway where this agent listens, and never away from servers that its job
//! names.

use std::net::IpAddr;

use tarpan_drivers::{Dns, TaskSpec, host_resolver};
use tarpan_model::driver::{DockerConfig, DriverKind};
use tarpan_model::task_state::TaskEventType;

use super::runner::Runner;
use super::spec;
use crate::env::Env;

const FINGERPRINT_WAIT: std::time::Duration = std::time::Duration::from_secs(15);

impl Runner<'_> {
    pub(super) fn point_at_name_server(&self, spec: &mut TaskSpec) {
        let Some(server) = &self.node.config().name_server else { return };
        let docker = (self.driver.kind() == DriverKind::Docker).then(|| DockerConfig::parse(&spec.config).ok());
        let docker = docker.flatten();
        let Some(gateway) = self.gateway(spec, docker.as_ref()) else { return };
        // Also for a job that names its own servers, since it may name this one.
        let served = server.serve_gateway(gateway);
        let mut dns: Dns = spec.dns.clone().unwrap_or_default();
        if !dns.servers.is_empty() || docker.is_some_and(|docker| !docker.dns_servers.is_empty()) {
            return;
        }
        if let Err(error) = served {
            return self.note(TaskEventType::Setup, format!("This task cannot look up services by DNS: {error}"));
        }
        if dns.searches.is_empty() {
            dns.searches = host_resolver().searches;
        }
        dns.searches.insert(0, server.search_domain());
        spec.dns = Some(Dns { servers: vec![gateway.to_string()], ..dns });
    }

    /// Listens again where an earlier agent may have pointed the task.
    pub(super) async fn resume_name_server(&self, env: &Env) {
        if self.node.config().name_server.is_none() {
            return;
        }
        let state = self.cell.state();
        let Ok(mut spec) = spec::task(&self.node.machine.info(), &state, self.number, &self.cell.dir, env) else {
            return;
        };
        spec.network = self.node.drivers.networks().find(&spec.alloc_id).await;
        // The engine's gateway is part of its fingerprint, which is being taken meanwhile.
        let mut info = self.node.machine.follow_info();
        let known = async { info.wait_for(|info| info.drivers.contains_key(&self.driver.kind())).await.is_ok() };
        let _ = tokio::time::timeout(FINGERPRINT_WAIT, known).await;
        self.point_at_name_server(&mut spec);
    }

    /// `None` for a task that shares the host's resolver settings, or has no way to a gateway that we know.
    fn gateway(&self, spec: &TaskSpec, docker: Option<&DockerConfig>) -> Option<IpAddr> {
        match (docker.map(|docker| docker.network_mode.as_deref()), &spec.network) {
            _ if !self.driver.kind().isolates_files() => None,
            (None | Some(None), Some(network)) => Some(network.gateway).filter(|gateway| !gateway.is_loopback()),
            (Some(None | Some("bridge" | "default")), _) => {
                self.node.machine.info().attributes.get("driver.docker.bridge_ip")?.parse().ok()
            }
            (None, None) | (Some(Some(_)), _) => None,
        }
    }
}

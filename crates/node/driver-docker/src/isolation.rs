//! Puts containers on the engine's default bridge behind the node's firewall.
//!
//! The engine makes a container's port only as it starts it, so the firewall is told beforehand to close new ports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bollard::models::ContainerInspectResponse;
use ipnet::IpNet;
use serde_json::Value;
use tarpan_driver_api::{DriverError, Firewall, HostPort, TaskId, TaskSpec};
use tarpan_net::{BridgeEndpoint, NftFirewall};

use super::engine::{self, Engine, cannot};

const NETWORK: &str = "bridge";
/// A container that has ended takes its port with it, and the engine learns of that a moment later.
const TRIES: usize = 50;
const RETRY: Duration = Duration::from_millis(100);

struct Bridge {
    name: String,
    subnets: Vec<IpNet>,
}

fn is_default(mode: Option<&str>) -> bool {
    matches!(mode, Some("" | "default" | NETWORK))
}

pub fn is_on_bridge(container: &ContainerInspectResponse) -> bool {
    is_default(container.host_config.as_ref().and_then(|host| host.network_mode.as_deref()))
}

/// `None` if the engine has none.
async fn bridge(engine: &Engine) -> Result<Option<Bridge>, DriverError> {
    let network = match engine.client().await?.inspect_network(NETWORK, None).await {
        Err(error) if engine::status(&error) == Some(404) => return Ok(None),
        found => found.map_err(cannot("inspect the engine's bridge"))?,
    };
    let name = network.options.and_then(|mut options| options.remove("com.docker.network.bridge.name"));
    let ranges = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
    let subnets = ranges.into_iter().filter_map(|range| range.subnet?.parse().ok()).collect();
    Ok(Some(Bridge { name: name.unwrap_or_else(|| "docker0".to_owned()), subnets }))
}

/// Like [`Engine::run`].
pub async fn run(
    engine: &Engine,
    firewall: &NftFirewall,
    task: &TaskSpec,
    body: Value,
) -> Result<ContainerInspectResponse, DriverError> {
    let is_guarded = firewall.is_on() && is_default(body["HostConfig"]["NetworkMode"].as_str());
    let bridge = if is_guarded { bridge(engine).await? } else { None };
    let Some(Bridge { name, subnets }) = bridge else { return engine.run(task.id.as_str(), body).await };
    let run = async {
        let pending = firewall.expect_container(task.id.as_str(), &task.environment, &name, subnets).await?;
        let container = engine.run(task.id.as_str(), body).await?;
        if pending.is_some()
            && let Err(error) = register(engine, firewall, &task.id, &task.environment, &name).await
        {
            // Before its port opens.
            engine.remove(task.id.as_str()).await?;
            return Err(error);
        }
        Ok(container)
    };
    let outcome = run.await;
    firewall.refresh().await;
    outcome
}

/// For a container that an earlier agent started, which may have had no firewall.
pub async fn adopt(engine: &Engine, firewall: &NftFirewall, id: &TaskId, environment: &str) -> Result<(), DriverError> {
    if !firewall.is_on() || !engine.inspect_with_timeout(id.as_str()).await?.as_ref().is_some_and(is_on_bridge) {
        return Ok(());
    }
    if let Some(bridge) = bridge(engine).await?.filter(|bridge| firewall.covers(&bridge.name)) {
        register(engine, firewall, id, environment, &bridge.name).await?;
        firewall.refresh().await;
    }
    Ok(())
}

async fn register(
    engine: &Engine,
    firewall: &NftFirewall,
    id: &TaskId,
    environment: &str,
    bridge: &str,
) -> Result<(), DriverError> {
    let mut outcome = Ok(());
    for _ in 0..TRIES {
        let container = engine.inspect(id.as_str()).await?.filter(engine::is_running);
        let Some(container) = container else { return Ok(()) };
        let (addresses, ports) = addresses_and_ports(&container);
        for namespace in namespaces(&container) {
            let (bridge, environment) = (bridge.to_owned(), environment.to_owned());
            let endpoint =
                BridgeEndpoint { namespace, bridge, environment, addresses: addresses.clone(), ports: ports.clone() };
            outcome = firewall.register(endpoint).await;
            if outcome.is_ok() {
                return outcome;
            }
        }
        tokio::time::sleep(RETRY).await;
    }
    outcome
}

/// The engine's own file, which is missing if it has a `/run` of its own, and the main process's.
fn namespaces(container: &ContainerInspectResponse) -> impl Iterator<Item = PathBuf> + use<> {
    let engines = container.network_settings.as_ref().and_then(|settings| settings.sandbox_key.clone());
    engines.into_iter().chain(engine::pid(container).map(|pid| format!("/proc/{pid}/ns/net"))).map(PathBuf::from)
}

fn addresses_and_ports(container: &ContainerInspectResponse) -> (Vec<IpAddr>, Vec<HostPort>) {
    let settings = container.network_settings.clone().unwrap_or_default();
    let endpoint = settings.networks.and_then(|mut networks| networks.remove(NETWORK)).unwrap_or_default();
    let addresses = [endpoint.ip_address, endpoint.global_ipv6_address].into_iter().flatten();
    let addresses: Vec<IpAddr> = addresses.filter_map(|address| address.parse().ok()).collect();
    let mut ports = Vec::new();
    for (inside, bindings) in settings.ports.unwrap_or_default() {
        let inside = inside.split('/').next().and_then(|number| number.parse().ok());
        for binding in bindings.into_iter().flatten() {
            let Some(number) = binding.host_port.and_then(|number| number.parse().ok()) else { continue };
            ports.push(HostPort {
                number,
                is_on_loopback: binding.host_ip.is_some_and(|ip| ip.parse() == Ok(Ipv4Addr::LOCALHOST)),
                // From the same bridge, the engine's proxy takes the connection.
                is_listener: true,
                leads_to: addresses.first().copied().zip(inside).map(SocketAddr::from),
            });
        }
    }
    (addresses, ports)
}

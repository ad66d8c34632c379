//! Closes the cluster's own stores and ports to a hook while it runs.

use std::fmt::Debug;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, Once};

use tarpan_host::User;
use tarpan_sandbox::{ClosedPorts, HookFirewall};

use super::process::ProcessError;

/// Outside services have these too, so they are closed only at the addresses that are the cluster's.
const WEB_PORTS: [u16; 2] = [80, 443];

/// Where the cluster's stores and agents listen, apart from the API.
pub trait ClusterAddresses: Debug + Send + Sync {
    /// Each as `host:port`.
    fn list(&self) -> Pin<Box<dyn Future<Output = Vec<String>> + Send + '_>>;

    /// Whether one of them is a store. The agents' own ports check who is calling; a store may not.
    fn has_store(&self) -> bool;
}

#[derive(Debug)]
pub struct HookNetwork {
    firewall: HookFirewall,
    addresses: Box<dyn ClusterAddresses>,
    warned: Once,
}

impl HookNetwork {
    /// `None` if the agent is not root, or is configured to leave the firewall alone.
    pub fn new(folder: &Path, addresses: impl ClusterAddresses + 'static) -> Option<Arc<Self>> {
        let firewall = HookFirewall::new(folder)?;
        Some(Arc::new(Self { firewall, addresses: Box::new(addresses), warned: Once::new() }))
    }

    /// Gives the user the primary group by which the firewall identifies a hook. A hook cannot change its group.
    pub(crate) fn with_hook_group(&self, user: User) -> User {
        User { gid: self.firewall.group(), ..user }
    }

    /// Runs `hook` with the ports closed. `servers` has the `host:port` of the other servers' links.
    pub(crate) async fn with_closed_ports<T>(
        &self,
        servers: Vec<String>,
        hook: impl Future<Output = Result<T, ProcessError>>,
    ) -> Result<T, ProcessError> {
        let ports = closed_ports(self.addresses.list().await.into_iter().chain(servers).collect()).await;
        let mut hook = Box::pin(hook);
        match self.firewall.around(&ports, &mut hook).await {
            Ok(outcome) => outcome,
            Err(error) if self.addresses.has_store() => Err(ProcessError::Firewall(error)),
            Err(error) => {
                self.warned.call_once(|| tracing::warn!(%error, "cannot close the agent's own ports to hooks"));
                hook.await
            }
        }
    }
}

async fn closed_ports(addresses: Vec<String>) -> ClosedPorts {
    let mut closed = ClosedPorts::default();
    for address in addresses {
        match address.rsplit_once(':').and_then(|(_, port)| port.parse().ok()) {
            Some(port) if !WEB_PORTS.contains(&port) => closed.on_every_address.extend([port]),
            _ => closed.at.extend(tokio::net::lookup_host(address).await.into_iter().flatten()),
        }
    }
    closed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_store_on_a_web_port_does_not_close_the_web() {
        let closed = closed_ports(["192.0.2.1:443", "etcd.invalid:2379", "[::1]:4647"].map(String::from).into()).await;
        assert_eq!(format!("{:?} {:?}", closed.on_every_address, closed.at), "{2379, 4647} {192.0.2.1:443}");
    }
}

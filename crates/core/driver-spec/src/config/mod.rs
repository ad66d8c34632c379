//! What each runtime is told to start: a task's `config` block, typed.

mod docker;
mod docker_mount;
mod process;

use std::collections::BTreeMap;

pub use docker::{DockerConfig, DockerLogging, RegistryAuth, Ulimit};
pub use docker_mount::{DockerDevice, DockerMount, DockerVolume, MountKind};
pub use process::{ExecConfig, NamespaceMode, RawExecConfig};

use crate::Runtime;
use crate::reader::is_unresolved;

/// One variant for each [`Runtime`].
#[derive(Debug, Clone, PartialEq)]
pub enum DriverConfig {
    Host(RawExecConfig),
    Sandbox(ExecConfig),
    Docker(Box<DockerConfig>),
}

impl DriverConfig {
    pub fn runtime(&self) -> Runtime {
        match self {
            Self::Host(_) => Runtime::Host,
            Self::Sandbox(_) => Runtime::Sandbox,
            Self::Docker(_) => Runtime::Docker,
        }
    }

    /// `None` for a task that is no container.
    pub fn into_container_network(self) -> Option<ContainerNetwork> {
        match self {
            Self::Host(_) | Self::Sandbox(_) => None,
            Self::Docker(docker) => Some(ContainerNetwork {
                mode: docker.network_mode,
                ports: docker.ports,
                port_map: docker.port_map,
                has_dns_servers: !docker.dns_servers.is_empty(),
            }),
        }
    }
}

/// What a container's config says of its network.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContainerNetwork {
    /// Its `network_mode`. Without one it joins the allocation's network if there is one, or else the engine's bridge.
    pub mode: Option<String>,
    /// The labels of the ports that it publishes.
    pub ports: Vec<String>,
    /// Further labels, each with the port inside the container.
    pub port_map: BTreeMap<String, u16>,
    pub has_dns_servers: bool,
}

impl ContainerNetwork {
    /// Whether `mode` names the engine's default bridge.
    pub fn names_default_bridge(&self) -> bool {
        matches!(self.mode.as_deref(), Some("default" | "bridge"))
    }

    /// The port labels that it names, apart from those still to be interpolated.
    pub fn port_labels(&self) -> impl Iterator<Item = &str> {
        self.ports.iter().chain(self.port_map.keys()).map(String::as_str).filter(|label| !is_unresolved(label))
    }
}

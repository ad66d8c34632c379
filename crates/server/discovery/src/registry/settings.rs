//! The settings of a `registry` block.

use std::path::PathBuf;
use std::time::Duration;

use tarpan_model::id::Namespace;
use tarpan_text::wildcard;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegistrySettings {
    pub name: String,
    pub target: Target,
    /// Names, in which `*` stands for any text.
    pub environments: Vec<String>,
    /// Whether the services `nomad` and `nomad-client` are synced too, as part of `default`.
    pub agents: bool,
    pub resync: Duration,
}

impl RegistrySettings {
    pub fn serves(&self, environment: &Namespace) -> bool {
        self.environments.iter().any(|pattern| wildcard::matches(pattern, environment))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    CloudMap(CloudMapSettings),
    Consul(ConsulSettings),
}

impl Target {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::CloudMap(_) => "cloudmap",
            Self::Consul(_) => "consul",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CloudMapSettings {
    pub namespace: String,
    /// If unset, the region of the environment variables or the profile.
    pub region: Option<String>,
    pub endpoint: Option<String>,
    /// Whether EC2's instance metadata may be asked for credentials and the region.
    pub instance_metadata: bool,
    /// Whether a new service gets A or AAAA records beside its SRV records.
    pub address_records: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct ConsulSettings {
    /// A URL with `http` or `https`.
    pub address: String,
    pub token: Option<String>,
    /// Used instead of the system's root CAs.
    pub ca_file: Option<PathBuf>,
}

impl std::fmt::Debug for ConsulSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ConsulSettings").field("address", &self.address).finish_non_exhaustive()
    }
}

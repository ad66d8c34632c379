//! What a task's `config` block and an agent's `plugin` blocks mean to each driver.
//!
//! Invariant: admission and the node read a config with the same code, so one that passes at submission fails on a
//! node only through what interpolation puts into it. Knows nothing of processes or containers.

mod capability;
mod docker;
mod docker_mount;
mod fields;
mod plugin;
mod process;
mod signal;
#[cfg(test)]
mod tests;
pub mod wildcard;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use capability::Capabilities;
pub use docker::{DockerConfig, DockerLogging, RegistryAuth, Ulimit};
pub use docker_mount::{DockerDevice, DockerMount, DockerVolume, MountKind};
pub use fields::{ConfigError, ConfigErrors};
use fields::{Reader, Unresolved};
pub use plugin::{DeniedIds, DockerPlugin, ExecPlugin, ExecUser, Plugins, RawExecPlugin};
pub use process::{ExecConfig, NamespaceMode, RawExecConfig};
pub use signal::{Signal, UnknownSignal};

/// The drivers that Tarpan has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverKind {
    #[default]
    RawExec,
    Exec,
    Docker,
}

impl DriverKind {
    pub const ALL: [Self; 3] = [Self::RawExec, Self::Exec, Self::Docker];

    pub fn name(self) -> &'static str {
        match self {
            Self::RawExec => "raw_exec",
            Self::Exec => "exec",
            Self::Docker => "docker",
        }
    }

    /// Whether tasks have a root of their own, in which their directories are `/alloc`, `/local` and `/secrets`.
    pub fn isolates_files(self) -> bool {
        self != Self::RawExec
    }

    /// What stops a task that sets no `kill_signal`. A container's image may name another.
    pub fn default_kill_signal(self) -> Signal {
        match self {
            Self::RawExec | Self::Exec => Signal::INT,
            Self::Docker => Signal::TERM,
        }
    }
}

impl fmt::Display for DriverKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Tarpan has no driver {name:?}{hint}; its drivers are docker, exec and raw_exec")]
pub struct UnknownDriver {
    name: String,
    hint: String,
}

impl FromStr for DriverKind {
    type Err = UnknownDriver;

    fn from_str(name: &str) -> Result<Self, UnknownDriver> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.name() == name)
            .ok_or_else(|| UnknownDriver { name: name.to_owned(), hint: fields::hint(name, Self::ALL.map(Self::name)) })
    }
}

/// A task's `config`, typed.
#[derive(Debug, Clone, PartialEq)]
pub enum DriverConfig {
    RawExec(RawExecConfig),
    Exec(ExecConfig),
    Docker(Box<DockerConfig>),
}

impl DriverConfig {
    /// Reads a config as submitted. Text keeps its `${…}`; any other value that holds one reads as absent.
    pub fn check<'a>(
        driver: DriverKind,
        config: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Result<Self, ConfigErrors> {
        Reader::run(config, Unresolved::Tolerated, |fields| match driver {
            DriverKind::RawExec => Self::RawExec(RawExecConfig::read(fields)),
            DriverKind::Exec => Self::Exec(ExecConfig::read(fields)),
            DriverKind::Docker => Self::Docker(Box::new(DockerConfig::read(fields))),
        })
        .map(|(config, _)| config)
    }

    /// The port labels that the config names, apart from those still to be interpolated.
    pub fn port_labels(&self) -> Vec<&str> {
        let Self::Docker(docker) = self else { return Vec::new() };
        let labels = docker.ports.iter().chain(docker.port_map.keys());
        labels.map(String::as_str).filter(|label| !fields::is_unresolved(label)).collect()
    }
}

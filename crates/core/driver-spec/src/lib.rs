//! What each driver is, what a task's `config` block means to it, and the agent's `plugin` blocks.
//!
//! A driver is what a job names. A [`Runtime`] is what starts its tasks on a node, and may serve several drivers.
//!
//! Invariant: admission, the scheduler and the node learn about a driver from its [`DriverSpec`] alone, and read a
//! config with the same code. So a config that passes at submission fails on a node only through what interpolation
//! puts into it. Does no I/O.

mod capability;
mod config;
mod drivers;
mod kind;
mod plugin;
mod reader;
mod signal;
mod spec;
#[cfg(test)]
mod tests;

pub use capability::Capabilities;
pub use config::{
    ContainerNetwork, DockerConfig, DockerDevice, DockerLogging, DockerMount, DockerVolume, DriverConfig, ExecConfig,
    MountKind, NamespaceMode, RawExecConfig, RegistryAuth, Ulimit,
};
pub use drivers::DriverKind;
pub use kind::UnknownDriver;
pub use plugin::{DeniedIds, DockerPlugin, ExecPlugin, ExecUser, Plugins, RawExecPlugin};
pub use reader::{ConfigError, ConfigErrors};
pub use signal::{Signal, UnknownSignal};
pub use spec::{AgentEnv, DefaultUser, DriverSpec, Networking, Root, Runtime};

//! The facts about a driver on which anything outside it depends.

use crate::reader::Reader;
use crate::{DriverConfig, Signal};

#[derive(Debug, Clone, Copy)]
pub struct DriverSpec {
    /// As jobs write it.
    pub name: &'static str,
    pub runtime: Runtime,
    /// Reads a task's `config` block into what the runtime is to start.
    pub(crate) read_config: fn(&mut Reader) -> DriverConfig,
    pub root: Root,
    pub agent_env: AgentEnv,
    pub default_user: DefaultUser,
    /// What stops a task that sets no `kill_signal`. `None` leaves it to the image.
    pub default_kill_signal: Option<Signal>,
    pub networking: Networking,
    /// Its tasks may have `volume_mount` blocks.
    pub takes_mounts: bool,
}

/// What starts tasks on a node. Each has one `plugin` block, which holds for all the drivers that use it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    /// A child of the keeper, with no isolation.
    Host,
    /// A child of the keeper, in namespaces of its own.
    Sandbox,
    Docker,
}

impl Runtime {
    pub const ALL: [Self; 3] = [Self::Host, Self::Sandbox, Self::Docker];

    /// The label of its `plugin` block.
    pub fn plugin_name(self) -> &'static str {
        match self {
            Self::Host => "raw_exec",
            Self::Sandbox => "exec",
            Self::Docker => "docker",
        }
    }

    pub fn of_plugin(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|runtime| runtime.plugin_name() == name)
    }
}

/// What a task sees as `/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Root {
    Host,
    /// Its own directory, with the host's programs in it.
    TaskDir,
    Image,
}

/// Which of the agent's environment variables a task inherits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AgentEnv {
    /// All but those in `env.denylist`.
    All,
    /// Those of them that [`ExecPlugin::passes_on`](crate::ExecPlugin::passes_on).
    Allowed,
    None,
}

/// Whom a task that names no `user` runs as.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DefaultUser {
    Agent,
    /// The user that only its environment has.
    Environment,
    /// The image's. A `user` that the task names is one of the image's too, so the node cannot look it up.
    Image,
}

/// How a task joins a network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Networking {
    /// It enters the allocation's network namespace, or stays in the host's.
    Namespace,
    /// An engine connects it: to the allocation's network, to the engine's bridge, or as its config says.
    Container,
}

impl DriverSpec {
    /// Whether a task's directories are `/alloc`, `/local` and `/secrets` to it.
    pub fn has_own_root(&self) -> bool {
        self.root != Root::Host
    }

    /// Whether a task's `user` is a user of the node.
    pub fn has_host_users(&self) -> bool {
        self.default_user != DefaultUser::Image
    }

    /// Whether a task that names no user runs as its environment's.
    pub fn has_environment_users(&self) -> bool {
        self.default_user == DefaultUser::Environment
    }
}

//! Launches a process under limits and in a sandbox: cgroups, namespaces, a root of its own, and a seccomp filter.
//!
//! Nodes use it for process tasks, and servers for the hooks of add-ons. Knows nothing of jobs or drivers.

pub mod cgroup;
mod confined;
mod error;
mod hidden;
mod hook_firewall;
pub mod launch;
pub mod nft;
mod process_limits;
mod resolver;
mod resources;
mod root;
mod seccomp;
mod spec;

pub use cgroup::HookLimits;
pub use confined::{Confined, Confinement, HookSandbox, supervise_if_asked};
pub use error::{LaunchError, LaunchResult, OrCannot};
pub use hook_firewall::{ClosedPorts, HookFirewall};
pub use process_limits::ProcessLimits;
pub use resources::Resources;
pub use spec::{Mount, Privileges, ProcessContext, Program, Propagation, SYSTEM_DIRS, SandboxSpec};

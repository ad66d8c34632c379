//! Runs one of the host's programs in a sandbox.

use crate::{AgentEnv, DefaultUser, DriverConfig, DriverSpec, ExecConfig, Networking, Root, Runtime, Signal};

pub(super) const SPEC: DriverSpec = DriverSpec {
    name: "exec",
    runtime: Runtime::Sandbox,
    read_config: |config| DriverConfig::Sandbox(ExecConfig::read(config)),
    root: Root::TaskDir,
    agent_env: AgentEnv::Allowed,
    default_user: DefaultUser::Environment,
    default_kill_signal: Some(Signal::INT),
    networking: Networking::Namespace,
    takes_mounts: true,
};

//! Runs a command on the host, with no isolation.

use crate::{AgentEnv, DefaultUser, DriverConfig, DriverSpec, Networking, RawExecConfig, Root, Runtime, Signal};

pub(super) const SPEC: DriverSpec = DriverSpec {
    name: "raw_exec",
    runtime: Runtime::Host,
    read_config: |config| DriverConfig::Host(RawExecConfig::read(config)),
    root: Root::Host,
    agent_env: AgentEnv::All,
    default_user: DefaultUser::Agent,
    default_kill_signal: Some(Signal::INT),
    networking: Networking::Namespace,
    takes_mounts: false,
};

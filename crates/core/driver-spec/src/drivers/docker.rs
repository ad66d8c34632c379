//! Runs an image as a container of the Docker engine.

use crate::{AgentEnv, DefaultUser, DockerConfig, DriverConfig, DriverSpec, Networking, Root, Runtime};

pub(super) const SPEC: DriverSpec = DriverSpec {
    name: "docker",
    runtime: Runtime::Docker,
    read_config: |config| DriverConfig::Docker(Box::new(DockerConfig::read(config))),
    root: Root::Image,
    agent_env: AgentEnv::None,
    default_user: DefaultUser::Image,
    default_kill_signal: None,
    networking: Networking::Container,
    takes_mounts: true,
};

//! What an engine shares with the machine that the agent runs on.

use std::path::PathBuf;

use bollard::models::{SystemInfo, SystemInfoCgroupDriverEnum};

/// Who makes the cgroups of containers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CgroupDriver {
    Engine,
    Systemd,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct EngineHost {
    /// Where the engine keeps images and containers.
    pub dir: Option<PathBuf>,
    /// It has the kernel and the host name that the agent has.
    pub is_local: bool,
    pub groups: Option<CgroupDriver>,
}

impl EngineHost {
    pub fn of(info: &SystemInfo) -> Self {
        let kernel = rustix::system::uname();
        Self::seen_from(info, &kernel.release().to_string_lossy(), &kernel.nodename().to_string_lossy())
    }

    /// A socket does not tell where an engine is, since it may be forwarded.
    fn seen_from(info: &SystemInfo, kernel: &str, hostname: &str) -> Self {
        let is_local = info.kernel_version.as_deref() == Some(kernel) && info.name.as_deref() == Some(hostname);
        let is_rootless = info.security_options.iter().flatten().any(|option| option == "name=rootless");
        let groups = match info.cgroup_driver.filter(|_| is_local && !is_rootless) {
            Some(SystemInfoCgroupDriverEnum::CGROUPFS) => Some(CgroupDriver::Engine),
            Some(SystemInfoCgroupDriverEnum::SYSTEMD) => Some(CgroupDriver::Systemd),
            _ => None,
        };
        Self { dir: info.docker_root_dir.as_ref().map(PathBuf::from), is_local, groups }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_engine_of_this_machine_shares_its_disk_and_only_roots_its_groups() {
        let host = |name: &str, security: &str| {
            let info = json!({
                "Name": name, "KernelVersion": "6.1", "DockerRootDir": "/data", "CgroupDriver": "systemd",
                "SecurityOptions": [security],
            });
            EngineHost::seen_from(&serde_json::from_value(info).unwrap(), "6.1", "here")
        };
        let shared = |host: EngineHost| (host.is_local, host.groups);
        assert_eq!(shared(host("here", "name=cgroupns")), (true, Some(CgroupDriver::Systemd)));
        assert_eq!(shared(host("here", "name=rootless")), (true, None));
        assert_eq!(shared(host("there", "name=cgroupns")), (false, None));
    }
}

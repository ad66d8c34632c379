//! The group of one run of a hook, `tarpan-hooks/RUN`. It is separate from those of tasks, which a node counts and
//! limits.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{Cgroup, ROOT, set};
use crate::Resources;

const PARENT: &str = "tarpan-hooks";
const PERIOD_MICROS: u64 = 100_000;
/// A group that is older than this and empty has lost the process that would remove it.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// For all processes of one run together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookLimits {
    pub memory_mb: u64,
    /// Of one core.
    pub cpu_percent: u64,
    pub processes: u64,
}

impl Default for HookLimits {
    fn default() -> Self {
        Self { memory_mb: 2048, cpu_percent: 100, processes: 1024 }
    }
}

impl Cgroup {
    /// Creates the group of one run. `None` where this process can make no groups.
    pub fn for_hook(limits: HookLimits, uptime: Duration) -> io::Result<Option<Self>> {
        let Some(root) = ROOT.as_ref() else { return Ok(None) };
        root.remove_abandoned_hooks(uptime);
        let group = root.of_hook(&format!("{}-{}", uptime.as_nanos(), std::process::id()));
        if let Err(error) = group.limit(limits) {
            group.remove();
            return Err(error);
        }
        Ok(Some(group))
    }

    fn of_hook(&self, name: &str) -> Self {
        let below = |root: &PathBuf| root.join(PARENT).join(name);
        match self {
            Self::V1 { memory, cpu, pids, .. } => Self::V1 {
                memory: below(memory),
                cpu: cpu.as_ref().map(below),
                cpuacct: None,
                cpuset: None,
                pids: pids.as_ref().map(below),
            },
            Self::V2(root) => Self::V2(below(root)),
        }
    }

    fn limit(&self, HookLimits { memory_mb, cpu_percent, processes }: HookLimits) -> io::Result<()> {
        self.create(&Resources { memory_mb, ..Resources::default() }, None)?;
        let quota = cpu_percent.saturating_mul(PERIOD_MICROS / 100);
        let settings = [
            ("pids.max", processes.to_string()),
            ("cpu.max", format!("{quota} {PERIOD_MICROS}")),
            ("cpu.cfs_quota_us", quota.to_string()),
        ];
        for dir in self.dirs() {
            for (file, value) in settings.iter().filter(|(file, _)| dir.join(file).exists()) {
                set(dir, file, Some(value))?;
            }
        }
        Ok(())
    }

    /// The kernel removes no group that has a process.
    fn remove_abandoned_hooks(&self, uptime: Duration) {
        let names = fs::read_dir(self.main().join(PARENT)).into_iter().flatten().flatten();
        for name in names.filter_map(|entry| entry.file_name().into_string().ok()) {
            let made = name.split_once('-').and_then(|(nanos, _)| nanos.parse().ok()).map(Duration::from_nanos);
            if made.is_some_and(|made| made + ABANDONED_AFTER < uptime) {
                self.of_hook(&name).remove();
            }
        }
    }
}

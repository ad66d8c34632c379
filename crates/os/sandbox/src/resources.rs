//! The CPU and memory that a task may use.

use serde::{Deserialize, Serialize};

/// Zero or empty means no limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// The task's weight when CPUs are contended.
    pub cpu_mhz: u64,
    /// The speed of one of the node's cores, which turns `cpu_mhz` into a quota for `cpu_hard_limit`.
    pub core_mhz: u64,
    /// The only cores that the task may run on.
    pub cores: Vec<u16>,
    pub memory_mb: u64,
    /// When above `memory_mb`, this is the limit and `memory_mb` a reservation. `u64::MAX` lifts the limit.
    pub memory_max_mb: u64,
}

impl Resources {
    /// The hard limit and the reservation, in bytes.
    pub fn memory_bytes(&self) -> (Option<i64>, Option<i64>) {
        let bytes = |mb: u64| i64::try_from(mb).ok()?.checked_mul(1 << 20).filter(|bytes| *bytes > 0);
        match self.memory_max_mb > self.memory_mb {
            true => (bytes(self.memory_max_mb), bytes(self.memory_mb)),
            false => (bytes(self.memory_mb), None),
        }
    }

    /// The weight on cgroup v1's scale.
    pub fn cpu_shares(&self) -> Option<i64> {
        (self.cpu_mhz > 0).then(|| self.cpu_mhz.clamp(2, 262_144) as i64)
    }

    pub fn cpuset(&self) -> Option<String> {
        (!self.cores.is_empty()).then(|| self.cores.iter().map(u16::to_string).collect::<Vec<_>>().join(","))
    }
}

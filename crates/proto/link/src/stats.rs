//! Usage figures, measured when they are asked for.

use serde::{Deserialize, Serialize};
use tarpan_model::{id::TaskName, time::Timestamp};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocStats {
    pub time: Timestamp,
    /// The running tasks.
    pub tasks: Vec<TaskStats>,
}

/// Percentages are of one core.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskStats {
    pub task: TaskName,
    pub cpu_user_percent: f64,
    pub cpu_system_percent: f64,
    pub cpu_mhz: f64,
    pub throttled_periods: u64,
    pub throttled_nanos: u64,
    pub memory_bytes: u64,
    pub rss_bytes: u64,
    pub cache_bytes: u64,
    pub swap_bytes: u64,
    pub peak_bytes: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostStats {
    pub time: Timestamp,
    pub uptime_seconds: u64,
    pub cpu_mhz: f64,
    pub cores: Vec<CoreStats>,
    pub memory_total_bytes: u64,
    pub memory_available_bytes: u64,
    pub memory_free_bytes: u64,
    /// The file system that holds the allocations' directories.
    pub disk: DiskStats,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CoreStats {
    pub name: String,
    pub user_percent: f64,
    pub system_percent: f64,
    pub idle_percent: f64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskStats {
    pub device: String,
    pub mount_point: String,
    pub size_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
    pub inodes_used_percent: f64,
}

//! The CPU time and memory that a set of processes has used.

use std::time::Duration;

/// CPU figures count from the task's start; a rate is the difference of two samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceUsage {
    pub cpu_user: Duration,
    pub cpu_system: Duration,
    pub throttled_periods: u64,
    pub throttled_time: Duration,
    pub memory_bytes: u64,
    pub rss_bytes: u64,
    pub cache_bytes: u64,
    pub swap_bytes: u64,
    pub peak_bytes: Option<u64>,
}

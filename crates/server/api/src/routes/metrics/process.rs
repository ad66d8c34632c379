//! The agent's own process, under the names that Prometheus's libraries use. Values that `/proc` lacks are left out.

use std::fs;

use prometheus_client::registry::Registry;

use super::series::gauge;

pub(super) fn register(registry: &mut Registry) {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let number =
        |key: &str| status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    let resident = number("VmRSS:").map(|kib: u64| kib * 1024);
    let files = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "The agent's memory, without its tasks", resident),
        ("process_threads", "The agent's threads", number("Threads:")),
        ("process_open_fds", "The agent's open files and connections", files),
    ] {
        if let Some(value) = value {
            gauge(registry, name, help, value);
        }
    }
}

//! Reads the kernel's information about the machine. A missing value is never an error.

use std::path::Path;

use tarpan_link::DiskStats;

/// A small file, trimmed; empty if it cannot be read.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(path).map(|text| text.trim().to_owned()).unwrap_or_default()
}

/// The first value of `name` in lines such as `cpu MHz : 2593.9` or `ID=debian`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once([':', '=']));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches('"'))
}

/// One figure of `/proc/meminfo`.
pub fn memory_bytes(meminfo: &str, name: &str) -> Option<u64> {
    field(meminfo, name)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The file system that holds `path`, which has no links in it.
pub fn disk(path: &Path) -> DiskStats {
    let Ok(stats) = rustix::fs::statvfs(path) else { return DiskStats::default() };
    let mounts = read("/proc/self/mounts");
    let mounts = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?))
    });
    let holder = mounts.filter(|(_, point)| path.starts_with(point)).max_by_key(|(_, point)| point.len());
    let (device, mount_point) = holder.unwrap_or_default();
    let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
    DiskStats {
        device: device.to_owned(),
        mount_point: mount_point.to_owned(),
        size_bytes: bytes(stats.f_blocks),
        used_bytes: bytes(stats.f_blocks.saturating_sub(stats.f_bfree)),
        available_bytes: bytes(stats.f_bavail),
        inodes_used_percent: percent(stats.f_files.saturating_sub(stats.f_ffree), stats.f_files),
    }
}

/// Zero if `whole` is zero.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

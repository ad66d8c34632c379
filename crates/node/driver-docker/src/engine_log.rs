//! How an engine keeps a container's output, and the form in which it hands that out.

use bollard::models::ContainerInspectResponse;
use tarpan_driver_api::TaskSpec;

/// The engine cuts a longer line into parts, each with a timestamp.
pub const PART_BYTES: usize = 16 << 10;
/// That of the `local` driver, and of the copy that the engine keeps for drivers that cannot be read.
const DEFAULT_FILE_BYTES: i64 = 20 << 20;
/// No engine stores more than 200 MB a second.
const NANOS_PER_BYTE: i64 = 5;
/// Less would be mistaken for the ordinary delays of a busy machine.
const LEAST_MAX_LAG_NANOS: i64 = 25_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EngineLog {
    /// The `local` format of older engines leaves the newline off the last part of a long line.
    pub drops_last_newline: bool,
    /// The time in which a container could fill one of the engine's files. A reader that follows, and is further
    /// behind, is taken to the newest file without notice.
    pub max_lag_nanos: i64,
}

impl EngineLog {
    pub fn of(container: &ContainerInspectResponse) -> Self {
        let logging = container.host_config.as_ref().and_then(|host| host.log_config.clone()).unwrap_or_default();
        let file_bytes = logging.config.and_then(|config| size(config.get("max-size")?)).unwrap_or(DEFAULT_FILE_BYTES);
        Self {
            drops_last_newline: !matches!(logging.typ.as_deref(), Some("json-file" | "journald" | "k8s-file")),
            max_lag_nanos: file_bytes.saturating_mul(NANOS_PER_BYTE).max(LEAST_MAX_LAG_NANOS),
        }
    }
}

/// The size to ask for each of the engine's two files.
///
/// The engine stores up to 70 bytes beside each line, and takes a burst faster than it hands it out again, so they should
/// be large. But they count against the allocation's disk, of which they get a third.
pub fn file_bytes(task: &TaskSpec) -> u64 {
    ((task.disk_mb / 6).clamp(2, 50) << 20).max(task.logs.max_file_bytes)
}

/// Such as `2m` or `1.5GB`.
fn size(text: &str) -> Option<i64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = unit.chars().next().map_or(Some(0), |letter| "bkmgt".find(letter.to_ascii_lowercase()))?;
    Some((number.trim().parse::<f64>().ok()? * 1000_f64.powi(power as i32)) as i64)
}

/// A message's time in nanoseconds, and its text.
pub fn split_time(message: &[u8]) -> Option<(i64, &[u8])> {
    let space = message.iter().take(40).position(|byte| *byte == b' ')?;
    let time: jiff::Timestamp = std::str::from_utf8(&message[..space]).ok()?.parse().ok()?;
    Some((time.as_nanosecond().try_into().ok()?, &message[space + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_files_fit_the_allocations_disk() {
        for (disk_mb, max_file_mb, expected_mb) in
            [(300, 10, 50), (9000, 10, 50), (60, 1, 10), (10, 1, 2), (300, 80, 80)]
        {
            let mut task = TaskSpec { disk_mb, ..TaskSpec::new("alloc", "task", 0, "/".as_ref()) };
            task.logs.max_file_bytes = max_file_mb << 20;
            assert_eq!(file_bytes(&task), expected_mb << 20, "{disk_mb} {max_file_mb}");
        }
    }

    #[test]
    fn a_size_may_have_a_unit() {
        let sizes = ["512", "2m", "1.5 GB", "10k", "x"].map(size);
        assert_eq!(sizes, [Some(512), Some(2_000_000), Some(1_500_000_000), Some(10_000), None]);
    }
}

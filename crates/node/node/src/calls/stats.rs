//! Measures usage when it is asked for, from two samples a moment apart. Nothing is sampled in between.

use std::time::Duration;

use futures_util::future::join_all;
use tarpan_driver_api::Drivers;
use tarpan_link::{AllocStats, CoreStats, HostStats, TaskStats};
use tokio::time::{Instant, sleep};

use crate::alloc::AllocCell;
use crate::machine::Machine;
use crate::machine::procfs::{self, memory_bytes, percent, read};
use crate::task::RunHandle;

const GAP: Duration = Duration::from_millis(100);

/// A task that ends meanwhile is left out.
pub(super) async fn of_alloc(machine: &Machine, drivers: &dyn Drivers, cell: &AllocCell) -> AllocStats {
    let (state, core_mhz) = (cell.state(), machine.info().core_mhz);
    let measure = async |number: usize| {
        let task = RunHandle::of(drivers, &state, number)?;
        let (before, began) = (task.driver.usage(&task.id).await.ok()?, Instant::now());
        sleep(GAP).await;
        let (after, elapsed) = (task.driver.usage(&task.id).await.ok()?, began.elapsed());
        let share = |before: Duration, after: Duration| after.saturating_sub(before).div_duration_f64(elapsed);
        let (user, system) = (share(before.cpu_user, after.cpu_user), share(before.cpu_system, after.cpu_system));
        Some(TaskStats {
            task: state.assignment.task(number).name.clone(),
            cpu_user_percent: 100.0 * user,
            cpu_system_percent: 100.0 * system,
            cpu_mhz: (user + system) * core_mhz as f64,
            throttled_periods: after.throttled_periods,
            throttled_nanos: u64::try_from(after.throttled_time.as_nanos()).unwrap_or(u64::MAX),
            memory_bytes: after.memory_bytes,
            rss_bytes: after.rss_bytes,
            cache_bytes: after.cache_bytes,
            swap_bytes: after.swap_bytes,
            peak_bytes: after.peak_bytes,
        })
    };
    let tasks = join_all((0..state.progress.tasks.len()).map(&measure)).await;
    AllocStats { time: crate::clock::now(), tasks: tasks.into_iter().flatten().collect() }
}

pub(super) async fn of_host(machine: &Machine) -> HostStats {
    let before = read("/proc/stat");
    sleep(GAP).await;
    let cores = cores(&before, &read("/proc/stat"));
    let busy: f64 = cores.iter().map(|core| (core.user_percent + core.system_percent) / 100.0).sum();
    let meminfo = read("/proc/meminfo");
    let memory = |name| memory_bytes(&meminfo, name).unwrap_or(0);
    HostStats {
        time: crate::clock::now(),
        uptime_seconds: read("/proc/uptime").split('.').next().and_then(|seconds| seconds.parse().ok()).unwrap_or(0),
        cpu_mhz: busy * machine.info().core_mhz as f64,
        cores,
        memory_total_bytes: memory("MemTotal"),
        memory_available_bytes: memory("MemAvailable"),
        memory_free_bytes: memory("MemFree"),
        disk: procfs::disk(&machine.config.alloc_dir),
    }
}

/// From two readings of `/proc/stat`.
fn cores(before: &str, after: &str) -> Vec<CoreStats> {
    let lines =
        before.lines().zip(after.lines()).filter(|(line, _)| line.starts_with("cpu") && !line.starts_with("cpu "));
    let core = |(before, after): (&str, &str)| {
        let ticks =
            |line: &str| line.split_whitespace().skip(1).map(|ticks| ticks.parse().unwrap_or(0)).collect::<Vec<u64>>();
        let spent: Vec<u64> =
            ticks(after).iter().zip(ticks(before)).map(|(after, before)| after.saturating_sub(before)).collect();
        let [user, nice, system, idle, waiting, interrupts, soft_interrupts, stolen] = *spent.first_chunk()?;
        let (user, system, idle) = (user + nice, system + interrupts + soft_interrupts, idle + waiting);
        let share = |part| percent(part, user + system + idle + stolen);
        let name = after.split(' ').next()?.to_owned();
        Some(CoreStats { name, user_percent: share(user), system_percent: share(system), idle_percent: share(idle) })
    };
    lines.filter_map(core).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cores_shares_come_from_the_ticks_in_between() {
        let found = cores(
            "cpu  9 9 9 9 9 9 9 9\ncpu0 10 0 10 10 0 0 0 0 0 0\nintr 1",
            "cpu  9 9 9 9 9 9 9 9\ncpu0 14 1 11 13 0 1 0 0 0 0\nintr 2",
        );
        assert_eq!(
            found,
            [CoreStats { name: "cpu0".into(), user_percent: 50.0, system_percent: 20.0, idle_percent: 30.0 }]
        );
    }
}

//! What a node and its tasks use.

use tarpan_link::{self as link, Call};
use tarpan_wire::stats::{
    AllocStats, CpuStats, HostCpu, HostDisk, HostMemory, HostStats, MemoryStats, TaskStats, Usage,
};

use super::{Answer, alloc, call, node, task, unexpected};
use crate::{error::Result, reply::Reply, request::Request};

pub async fn alloc_stats(request: Request) -> Result<Reply> {
    let alloc = alloc(&request)?;
    let only = request.params.text("task").map(|name| task(&alloc, name)).transpose()?;
    let (Answer::AllocStats(mut stats), _) =
        call(&request, alloc.node_id, Call::AllocStats { alloc: alloc.id }).await?
    else {
        return Err(unexpected());
    };
    stats.tasks.retain(|task| only.as_ref().is_none_or(|only| task.task == *only));
    let timestamp = stats.time;
    let each = |task: &link::TaskStats| TaskStats { resource_usage: usage(std::slice::from_ref(task)), timestamp };
    let tasks = stats.tasks.iter().map(|task| (task.task.clone(), each(task))).collect();
    Reply::json(&AllocStats { resource_usage: usage(&stats.tasks), tasks, timestamp })
}

fn usage(tasks: &[link::TaskStats]) -> Usage {
    let count = |of: fn(&link::TaskStats) -> u64| tasks.iter().map(of).fold(0, u64::saturating_add);
    let sum = |of: fn(&link::TaskStats) -> f64| tasks.iter().map(of).fold(0.0, |sum, part| sum + part);
    let peak = tasks.iter().all(|task| task.peak_bytes.is_some()).then_some("Max Usage");
    Usage {
        memory_stats: MemoryStats {
            rss: count(|task| task.rss_bytes),
            cache: count(|task| task.cache_bytes),
            swap: count(|task| task.swap_bytes),
            usage: count(|task| task.memory_bytes),
            max_usage: count(|task| task.peak_bytes.unwrap_or(0)),
            measured: ["RSS", "Cache", "Swap", "Usage"].into_iter().chain(peak).map(String::from).collect(),
            ..MemoryStats::default()
        },
        cpu_stats: CpuStats {
            percent: sum(|task| task.cpu_user_percent + task.cpu_system_percent),
            system_mode: sum(|task| task.cpu_system_percent),
            user_mode: sum(|task| task.cpu_user_percent),
            total_ticks: sum(|task| task.cpu_mhz),
            throttled_periods: count(|task| task.throttled_periods),
            throttled_time: count(|task| task.throttled_nanos),
            measured: ["Percent", "System Mode", "User Mode", "Throttled Periods", "Throttled Time"]
                .map(String::from)
                .into(),
        },
    }
}

pub async fn host_stats(request: Request) -> Result<Reply> {
    let id = node(&request, None)?;
    let core_mhz = request.snapshot()?.node(id).map_or(0, |node| node.info.core_mhz) as f64;
    let (Answer::HostStats(stats), _) = call(&request, id, Call::HostStats).await? else {
        return Err(unexpected());
    };
    let core = |core: link::CoreStats| HostCpu {
        cpu: core.name,
        user: core.user_percent,
        system: core.system_percent,
        idle: core.idle_percent,
        total_percent: 100.0 - core.idle_percent,
        total_ticks: core_mhz * (100.0 - core.idle_percent) / 100.0,
    };
    let usable = stats.disk.used_bytes.saturating_add(stats.disk.available_bytes).max(1);
    let disk = HostDisk {
        device: stats.disk.device,
        mountpoint: stats.disk.mount_point,
        size: stats.disk.size_bytes,
        used: stats.disk.used_bytes,
        available: stats.disk.available_bytes,
        used_percent: 100.0 * stats.disk.used_bytes as f64 / usable as f64,
        inodes_used_percent: stats.disk.inodes_used_percent,
    };
    Reply::json(&HostStats {
        memory: HostMemory {
            total: stats.memory_total_bytes,
            available: stats.memory_available_bytes,
            used: stats.memory_total_bytes.saturating_sub(stats.memory_available_bytes),
            free: stats.memory_free_bytes,
        },
        cpu: stats.cores.into_iter().map(core).collect(),
        cpu_ticks_consumed: stats.cpu_mhz,
        disk_stats: vec![disk.clone()],
        alloc_dir_stats: disk,
        uptime: stats.uptime_seconds,
        timestamp: stats.time,
    })
}

//! The resources that an agent uses, with all its helper processes and without the tasks' own.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use tarpan_testkit::process;

use crate::agent::Agent;
use crate::jobs::TASK_PROCESS;

fn own_processes(agent: &Agent) -> impl Iterator<Item = u32> {
    process::under(agent.folder()).into_iter().filter(|&pid| process::command_line(pid) != TASK_PROCESS)
}

/// [`pss`], after a pause in which work that has begun ends.
pub fn settled_pss(agent: &Agent) -> f64 {
    std::thread::sleep(Duration::from_secs(3));
    pss(agent)
}

/// In bytes. It is the proportional set size, so a page that several processes share counts once.
pub fn pss(agent: &Agent) -> f64 {
    own_processes(agent).filter_map(|pid| bytes_in(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum()
}

/// The most that each process has had resident, in bytes.
pub fn peak_memory(agent: &Agent) -> f64 {
    own_processes(agent).filter_map(|pid| bytes_in(&format!("/proc/{pid}/status"), "VmHWM:")).sum()
}

fn bytes_in(file: &str, label: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let kib = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kib.trim().parse::<f64>().ok()? * 1024.0)
}

/// User and system time so far. Each process's is rounded down to the kernel's tick, which is usually 10 ms.
pub fn cpu_time(agent: &Agent) -> Duration {
    let ticks = |pid: u32| -> Option<u64> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().ok()).sum()
    };
    let total: u64 = own_processes(agent).filter_map(ticks).sum();
    Duration::from_secs_f64(total as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// The share of one core that it uses in the next ten seconds.
pub fn cpu_share(agent: &Agent) -> f64 {
    let (before, start) = (cpu_time(agent), Instant::now());
    std::thread::sleep(Duration::from_secs(10));
    cpu_time(agent).saturating_sub(before).div_duration_f64(start.elapsed())
}

pub fn open_files(agent: &Agent) -> usize {
    own_processes(agent).filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).map(Iterator::count).sum()
}

/// The bytes of all files in its data directory.
pub fn disk(agent: &Agent) -> f64 {
    fn size(path: &Path) -> u64 {
        match fs::symlink_metadata(path) {
            Ok(meta) if meta.is_dir() => {
                fs::read_dir(path).into_iter().flatten().flatten().map(|it| size(&it.path())).sum()
            }
            Ok(meta) => meta.len(),
            Err(_) => 0,
        }
    }
    size(&agent.folder().join("data")) as f64
}

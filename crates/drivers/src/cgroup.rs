//! One control group per process task, on cgroup version 1 or 2: its limits, its members and its figures.
//!
//! Invariant: only groups below `tarpan` are ever changed or removed.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::Access;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::{Resources, TaskId, Usage, procfs};

const PARENT: &str = "tarpan";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    V1 { memory: PathBuf, cpu: Option<PathBuf>, cpuacct: Option<PathBuf>, cpuset: Option<PathBuf> },
    V2(PathBuf),
}

/// The roots of the hierarchies, if this process may make groups that limit memory.
static ROOT: LazyLock<Option<Cgroup>> = LazyLock::new(|| {
    let root = Cgroup::find_root(&fs::read_to_string("/proc/self/mounts").ok()?)?;
    let parent = root.main().join(PARENT);
    let usable = rustix::fs::access(root.main(), Access::WRITE_OK).is_ok()
        && match &root {
            Cgroup::V1 { .. } => true,
            Cgroup::V2(_) => prepare_v2(&parent).is_ok(),
        };
    if !usable && crate::is_root() {
        tracing::warn!("cannot make cgroups below {}, so processes run without limits", parent.display());
    }
    usable.then_some(root)
});

impl Cgroup {
    fn find_root(mounts: &str) -> Option<Self> {
        let find = |kind: &str, option: &str| {
            mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, path, fs, options, ..] if fs == kind && options.split(',').any(|o| o == option) => {
                    Some(path.into())
                }
                _ => None,
            })
        };
        let v1 = |controller| find("cgroup", controller);
        match v1("memory") {
            Some(memory) => Some(Self::V1 { memory, cpu: v1("cpu"), cpuacct: v1("cpuacct"), cpuset: v1("cpuset") }),
            None => find("cgroup2", "rw").map(Self::V2),
        }
    }

    /// `v1`, `v2`, or `none` where tasks get no group.
    pub fn version() -> &'static str {
        match *ROOT {
            Some(Self::V1 { .. }) => "v1",
            Some(Self::V2(_)) => "v2",
            None => "none",
        }
    }

    /// Where a task's group is to be.
    pub fn for_task(id: &TaskId, resources: &Resources) -> Option<Self> {
        let below = |root: &PathBuf| root.join(PARENT).join(id.as_str());
        Some(match ROOT.as_ref()? {
            Self::V1 { memory, cpu, cpuacct, cpuset } => Self::V1 {
                memory: below(memory),
                cpu: cpu.as_ref().map(below),
                cpuacct: cpuacct.as_ref().map(below),
                cpuset: cpuset.as_ref().filter(|_| !resources.cores.is_empty()).map(below),
            },
            Self::V2(root) => Self::V2(below(root)),
        })
    }

    /// The task whose group a process is in, by the text of its `/proc/PID/cgroup`.
    pub fn task_in(groups: &str) -> Option<TaskId> {
        let mut paths = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let below = paths.find_map(|path| path.strip_prefix('/')?.strip_prefix(PARENT)?.strip_prefix('/'))?;
        below.split('/').next().map(|id| TaskId::from_stored(id.to_owned()))
    }

    fn main(&self) -> &Path {
        match self {
            Self::V1 { memory: dir, .. } | Self::V2(dir) => dir,
        }
    }

    fn dirs(&self) -> Vec<&PathBuf> {
        match self {
            Self::V1 { memory, cpu, cpuacct, cpuset } => {
                let mut dirs: Vec<_> = [memory].into_iter().chain(cpu).chain(cpuacct).chain(cpuset).collect();
                dirs.dedup();
                dirs
            }
            Self::V2(dir) => vec![dir],
        }
    }

    pub fn create(&self, resources: &Resources) -> io::Result<()> {
        let (limit, reservation) = resources.memory_bytes();
        match self {
            Self::V1 { memory, cpu, cpuset, .. } => {
                self.dirs().into_iter().try_for_each(|dir| fs::create_dir_all(dir).map_err(at(dir)))?;
                set(memory, "memory.limit_in_bytes", limit)?;
                // Only a kernel that accounts for swap has the file.
                let _ = set(memory, "memory.memsw.limit_in_bytes", limit);
                set(memory, "memory.soft_limit_in_bytes", reservation)?;
                if let Some(cpu) = cpu {
                    set(cpu, "cpu.shares", resources.cpu_shares())?;
                }
                if let Some((cpuset, parent)) = cpuset.as_ref().and_then(|dir| Some((dir, dir.parent()?))) {
                    // A new set has neither CPUs nor memory, and takes no process until it has both.
                    for file in ["cpuset.cpus", "cpuset.mems"] {
                        set(parent, file, Some(read(&parent.join(".."), file)))?;
                    }
                    set(cpuset, "cpuset.mems", Some(read(parent, "cpuset.mems")))?;
                    set(cpuset, "cpuset.cpus", resources.cpuset())?;
                }
            }
            Self::V2(dir) => {
                if let Some(parent) = dir.parent().filter(|parent| !parent.exists()) {
                    prepare_v2(parent)?;
                }
                fs::create_dir_all(dir).map_err(at(dir))?;
                set(dir, "memory.max", limit)?;
                let _ = set(dir, "memory.swap.max", limit.map(|_| 0));
                set(dir, "memory.low", reservation)?;
                if dir.join("cpu.weight").exists() {
                    set(dir, "cpu.weight", resources.cpu_shares().map(|shares| 1 + (shares - 2) * 9999 / 262_142))?;
                }
                set(dir, "cpuset.cpus", resources.cpuset())?;
            }
        }
        Ok(())
    }

    /// The directory to start a process in, on version 2: that avoids the wait, of many milliseconds, for a move.
    pub fn open_v2(&self) -> Option<File> {
        match self {
            Self::V1 { .. } => None,
            Self::V2(dir) => File::open(dir).ok(),
        }
    }

    /// Moves the calling process, which has one thread, into the group.
    pub fn enter(&self) -> io::Result<()> {
        // Moving only the calling thread takes no machine-wide lock.
        let file = if matches!(self, Self::V1 { .. }) { "tasks" } else { "cgroup.procs" };
        self.dirs().into_iter().try_for_each(|dir| set(dir, file, Some(0)))
    }

    /// Sends SIGKILL to every member. True if there was none.
    pub fn kill(&self) -> bool {
        let lists: Vec<_> = tree(self.main()).iter().map(|dir| read(dir, "cgroup.procs")).collect();
        let members = lists.iter().flat_map(|list| list.lines()).filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
        let members: Vec<_> = members.collect();
        if !members.is_empty() && set(self.main(), "cgroup.kill", Some(1)).is_err() {
            for pid in &members {
                let _ = kill_process(*pid, Signal::KILL);
            }
        }
        members.is_empty()
    }

    /// True if the group is gone, which it cannot be while it has members.
    pub fn remove(&self) -> bool {
        let gone = |dir: &PathBuf| fs::remove_dir(dir).is_ok() || !dir.exists();
        self.dirs().into_iter().filter(|dir| !gone(dir) && !tree(dir).iter().rev().all(gone)).count() == 0
    }

    pub fn had_oom_kill(&self) -> bool {
        let file = if matches!(self, Self::V1 { .. }) { "memory.oom_control" } else { "memory.events" };
        keyed(&read(self.main(), file), "oom_kill") > 0
    }

    pub fn usage(&self) -> Usage {
        let number = |file| read(self.main(), file).trim().parse::<u64>().ok();
        let memory = read(self.main(), "memory.stat");
        match self {
            Self::V1 { cpu, cpuacct, .. } => {
                let of = |dir: &Option<PathBuf>, file| dir.as_ref().map(|dir| read(dir, file)).unwrap_or_default();
                let (time, throttling) = (of(cpuacct, "cpuacct.stat"), of(cpu, "cpu.stat"));
                Usage {
                    cpu_user: procfs::ticks(keyed(&time, "user")),
                    cpu_system: procfs::ticks(keyed(&time, "system")),
                    throttled_periods: keyed(&throttling, "nr_throttled"),
                    throttled_time: Duration::from_nanos(keyed(&throttling, "throttled_time")),
                    memory_bytes: number("memory.usage_in_bytes").unwrap_or(0),
                    rss_bytes: keyed(&memory, "total_rss"),
                    cache_bytes: keyed(&memory, "total_cache"),
                    swap_bytes: keyed(&memory, "total_swap"),
                    peak_bytes: number("memory.max_usage_in_bytes"),
                }
            }
            Self::V2(dir) => {
                let cpu = read(dir, "cpu.stat");
                Usage {
                    cpu_user: Duration::from_micros(keyed(&cpu, "user_usec")),
                    cpu_system: Duration::from_micros(keyed(&cpu, "system_usec")),
                    throttled_periods: keyed(&cpu, "nr_throttled"),
                    throttled_time: Duration::from_micros(keyed(&cpu, "throttled_usec")),
                    memory_bytes: number("memory.current").unwrap_or(0),
                    rss_bytes: keyed(&memory, "anon"),
                    cache_bytes: keyed(&memory, "file"),
                    swap_bytes: number("memory.swap.current").unwrap_or(0),
                    peak_bytes: number("memory.peak"),
                }
            }
        }
    }
}

/// Makes the parent of the tasks' groups, and hands the controllers down to them.
fn prepare_v2(parent: &Path) -> io::Result<()> {
    fs::create_dir_all(parent).map_err(at(parent))?;
    for dir in [&parent.join(".."), parent] {
        set(dir, "cgroup.subtree_control", Some("+memory"))?;
        for controller in ["+cpu", "+cpuset"] {
            let _ = set(dir, "cgroup.subtree_control", Some(controller));
        }
    }
    Ok(())
}

/// A group and those that its task made below it, parents first.
fn tree(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![dir.to_owned()];
    let mut next = 0;
    while let Some(entries) = dirs.get(next).map(fs::read_dir) {
        let entries = entries.into_iter().flatten().flatten();
        dirs.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
        next += 1;
    }
    dirs
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

fn set(dir: &Path, file: &str, value: Option<impl Display>) -> io::Result<()> {
    let Some(value) = value else { return Ok(()) };
    let path = dir.join(file);
    File::options()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()))
        .map_err(at(&path))
}

fn read(dir: &Path, file: &str) -> String {
    fs::read_to_string(dir.join(file)).unwrap_or_default()
}

/// The number in the line `key number`, or zero.
fn keyed(text: &str, key: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_wins_where_it_holds_the_memory_controller() {
        let unified = "cgroup2 /c/unified cgroup2 rw,nosuid 0 0\n";
        assert_eq!(Cgroup::find_root(unified), Some(Cgroup::V2("/c/unified".into())));
        let hybrid =
            format!("{unified}cgroup /c/both cgroup rw,cpu,cpuacct 0 0\ncgroup /c/memory cgroup rw,memory 0 0\n");
        assert_eq!(Cgroup::find_root(&hybrid).unwrap().dirs(), ["/c/memory", "/c/both"].map(Path::new));
        assert_eq!(Cgroup::find_root("cgroup2 /c cgroup2 ro 0 0\n"), None);
    }
}

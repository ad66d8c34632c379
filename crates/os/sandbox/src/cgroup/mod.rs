//! One control group per process task, on cgroup version 1 or 2: its limits, its members and its figures.
//!
//! The group is `tarpan/@ENVIRONMENT/TASK`, and each of the three levels has a limit on processes. On version 1 only
//! the hierarchy of `pids` has the level in the middle.
//!
//! Invariant: only `tarpan`, `tarpan-hooks`, the parents of containers, and the groups below them are ever changed or
//! removed.

mod balance;
pub mod container;
mod hook;
mod parent;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use rustix::fs::{Access, AtFlags, unlinkat};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tarpan_host::{ResourceUsage, TreeWalk, WalkEntry, procfs, safe_name};

use self::balance::pass_reservations_up;
pub use self::balance::{CONTAINERS, CONTAINERS_SLICE, balance};
pub use self::hook::HookLimits;
pub use self::parent::{CpuWeight, ParentGroup};
use crate::{ProcessLimits, Resources};

const PARENT: &str = "tarpan";
/// Begins the name of an environment's group, and of no task's.
const ENVIRONMENT_MARK: char = '@';

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cgroup {
    V1 {
        memory: PathBuf,
        cpu: Option<PathBuf>,
        cpuacct: Option<PathBuf>,
        cpuset: Option<PathBuf>,
        #[serde(default)]
        pids: Option<PathBuf>,
    },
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
    if !usable && tarpan_host::is_root() {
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
            Some(memory) => {
                let [cpu, cpuacct, cpuset]: [Option<PathBuf>; 3] = ["cpu", "cpuacct", "cpuset"].map(v1);
                // Its groups lie a level deeper, so it needs a hierarchy of its own.
                let is_separate = |pids: &PathBuf| {
                    [&cpu, &cpuacct, &cpuset].into_iter().flatten().chain([&memory]).all(|other| other != pids)
                };
                let pids = v1("pids").filter(is_separate);
                Some(Self::V1 { memory, cpu, cpuacct, cpuset, pids })
            }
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

    /// Whether the groups of tasks have a limit on processes.
    pub fn limits_processes() -> bool {
        match &*ROOT {
            Some(Self::V1 { pids, .. }) => pids.is_some(),
            Some(Self::V2(root)) => root.join(PARENT).join("pids.max").exists(),
            None => false,
        }
    }

    /// The tasks whose groups have no limit on processes, as those that the keeper of an earlier release makes.
    pub fn unlimited_tasks() -> BTreeSet<String> {
        ROOT.as_ref().map(Self::unlimited_below).unwrap_or_default()
    }

    fn unlimited_below(&self) -> BTreeSet<String> {
        let groups_in = |dir: PathBuf| {
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        };
        let name = |group: &fs::DirEntry| group.file_name().to_string_lossy().into_owned();
        let is_environment = |group: &fs::DirEntry| name(group).starts_with(ENVIRONMENT_MARK);
        let tasks_below = |root: &Path| {
            let (environments, mut tasks): (Vec<_>, Vec<_>) = groups_in(root.join(PARENT)).partition(is_environment);
            tasks.extend(environments.iter().flat_map(|environment| groups_in(environment.path())));
            tasks
        };
        let mut unlimited: BTreeSet<_> = tasks_below(self.main()).iter().map(name).collect();
        for group in self.pids_dir().into_iter().flat_map(tasks_below) {
            if read(&group.path(), "pids.max").trim().parse::<u64>().is_ok() {
                unlimited.remove(&name(&group));
            }
        }
        unlimited
    }

    /// Where a task's group is to be.
    pub fn for_task(node_id: &str, environment: &str, id: &str, resources: &Resources) -> Option<Self> {
        let shared = format!("{ENVIRONMENT_MARK}{}-{}", safe_name(environment), safe_name(node_id));
        Self::at(Path::new(&shared), id, !resources.cores.is_empty())
    }

    fn at(environment: &Path, id: &str, has_cores: bool) -> Option<Self> {
        let below = |root: &PathBuf| root.join(PARENT).join(id);
        let nested = |root: &PathBuf| root.join(PARENT).join(environment).join(id);
        Some(match ROOT.as_ref()? {
            Self::V1 { memory, cpu, cpuacct, cpuset, pids } => Self::V1 {
                memory: below(memory),
                cpu: cpu.as_ref().map(below),
                cpuacct: cpuacct.as_ref().map(below),
                cpuset: cpuset.as_ref().filter(|_| has_cores).map(below),
                pids: pids.as_ref().map(nested),
            },
            Self::V2(root) => Self::V2(nested(root)),
        })
    }

    /// Removes the group of a task of which only the id is known.
    pub fn remove_by_id(id: &str) {
        let parents = ROOT.as_ref().and_then(Self::pids_dir).map(|root| root.join(PARENT));
        let groups = parents.into_iter().flat_map(fs::read_dir).flatten().flatten();
        let holders = groups.filter(|group| group.path().join(id).exists()).map(|group| group.file_name());
        for environment in holders.chain([Default::default()]) {
            let _ = Self::at(Path::new(&environment), id, true).map(|cgroup| cgroup.remove());
        }
    }

    /// The task whose group a process is in, by the text of its `/proc/PID/cgroup`.
    pub fn task_in(groups: &str) -> Option<&str> {
        let mut paths = groups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let below = paths.find_map(|path| path.strip_prefix('/')?.strip_prefix(PARENT)?.strip_prefix('/'))?;
        below.split('/').find(|name| !name.starts_with(ENVIRONMENT_MARK))
    }

    /// The directory in the hierarchy that counts processes.
    fn pids_dir(&self) -> Option<&Path> {
        match self {
            Self::V1 { pids, .. } => pids.as_deref(),
            Self::V2(dir) => Some(dir),
        }
    }

    /// The group of its environment. A task that an older version started has none.
    fn environment(&self) -> Option<&Path> {
        let is_marked =
            |dir: &&Path| dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(ENVIRONMENT_MARK));
        self.pids_dir()?.parent().filter(is_marked)
    }

    fn main(&self) -> &Path {
        match self {
            Self::V1 { memory: dir, .. } | Self::V2(dir) => dir,
        }
    }

    fn dirs(&self) -> Vec<&PathBuf> {
        match self {
            Self::V1 { memory, cpu, cpuacct, cpuset, pids } => {
                let mut dirs: Vec<_> =
                    [memory].into_iter().chain(cpu).chain(cpuacct).chain(cpuset).chain(pids).collect();
                dirs.dedup();
                dirs
            }
            Self::V2(dir) => vec![dir],
        }
    }

    pub fn create(&self, resources: &Resources, processes: Option<ProcessLimits>) -> io::Result<()> {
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
                let new_parent = dir.parent().filter(|parent| !parent.exists());
                new_parent.map_or(Ok(()), prepare_v2)?;
                let is_new = !dir.exists();
                fs::create_dir_all(dir).map_err(at(dir))?;
                if is_new && dir.join("cpu.weight").exists() {
                    set(dir, "cpu.weight", resources.cpu_shares().map(|shares| 1 + (shares - 2) * 9999 / 262_142))?;
                    if let Some(environment) = self.environment() {
                        let others = if new_parent.is_some() { 0 } else { weight(environment) };
                        set_weight(environment, others + weight(dir));
                    }
                }
                set(dir, "memory.max", limit)?;
                let _ = set(dir, "memory.swap.max", limit.map(|_| 0));
                set(dir, "memory.low", reservation)?;
                if let Some(environment) = self.environment().filter(|_| reservation.is_some()) {
                    pass_reservations_up(environment);
                }
                set(dir, "cpuset.cpus", resources.cpuset())?;
            }
        }
        balance();
        let pids_dir = self.pids_dir().filter(|dir| self.environment().is_some() && dir.join("pids.max").exists());
        if let Some((dir, ProcessLimits { task, environment, all })) = pids_dir.zip(processes) {
            for (group, limit) in dir.ancestors().zip([task, environment, all]) {
                set(group, "pids.max", Some(limit.min(all)))?;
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

    /// Its processes, with those of the groups that its task made below it.
    pub fn members(&self) -> Vec<i32> {
        let mut lists = read(self.main(), "cgroup.procs");
        if let Ok(mut walk) = TreeWalk::new(self.main()) {
            while let Some(step) = walk.next() {
                if let (Ok(WalkEntry::Enter(_)), Ok(dir)) = (step, walk.dir()) {
                    lists += &read(Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())), "cgroup.procs");
                }
            }
        }
        lists.lines().filter_map(|pid| pid.parse().ok()).collect()
    }

    /// Sends SIGKILL to every member. True if there was none.
    pub fn kill(&self) -> bool {
        // Otherwise they could fork as fast as they are killed.
        let _ = self.pids_dir().map(|dir| set(dir, "pids.max", Some(0)));
        let members = self.members();
        if !members.is_empty() && set(self.main(), "cgroup.kill", Some(1)).is_err() {
            for pid in members.iter().copied().filter_map(Pid::from_raw) {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        members.is_empty()
    }

    /// True if the group is gone, which it cannot be while it has members. The environment's group is removed with its
    /// last task.
    pub fn remove(&self) -> bool {
        let (own_weight, reservation) = match self {
            Self::V1 { .. } => (0, 0),
            Self::V2(dir) => (weight(dir), number(dir, "memory.low").unwrap_or(0)),
        };
        if self.dirs().into_iter().filter(|dir| !remove_group(dir)).count() > 0 {
            return false;
        }
        if let Some(environment) = self.environment()
            && fs::remove_dir(environment).is_err()
        {
            if own_weight > 0 {
                set_weight(environment, weight(environment).saturating_sub(own_weight));
            }
            if reservation > 0 {
                pass_reservations_up(environment);
            }
        }
        balance();
        true
    }

    pub fn had_oom_kill(&self) -> bool {
        let file = if matches!(self, Self::V1 { .. }) { "memory.oom_control" } else { "memory.events" };
        keyed(&read(self.main(), file), "oom_kill") > 0
    }

    pub fn usage(&self) -> ResourceUsage {
        let number = |file| number(self.main(), file);
        let memory = read(self.main(), "memory.stat");
        match self {
            Self::V1 { cpu, cpuacct, .. } => {
                let of = |dir: &Option<PathBuf>, file| dir.as_ref().map(|dir| read(dir, file)).unwrap_or_default();
                let (time, throttling) = (of(cpuacct, "cpuacct.stat"), of(cpu, "cpu.stat"));
                ResourceUsage {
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
                ResourceUsage {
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

/// Makes a group, and enables the controllers for its children.
fn prepare_v2(parent: &Path) -> io::Result<()> {
    fs::create_dir_all(parent).map_err(at(parent))?;
    for dir in [&parent.join(".."), parent] {
        set(dir, "cgroup.subtree_control", Some("+memory"))?;
        for controller in ["+cpu", "+cpuset", "+pids"] {
            let _ = set(dir, "cgroup.subtree_control", Some(controller));
        }
    }
    Ok(())
}

/// Zero for a group that has none.
fn weight(dir: &Path) -> u64 {
    number(dir, "cpu.weight").unwrap_or(0)
}

/// An environment's weight is the sum of its tasks' weights, so that each of them gets what it would without that
/// level.
fn set_weight(environment: &Path, weight: u64) {
    let _ = set(environment, "cpu.weight", Some(weight.clamp(1, 10_000)));
}

/// Removes a group with those that its task made below it. True if it is gone.
fn remove_group(dir: &Path) -> bool {
    let is_gone = || fs::remove_dir(dir).is_ok() || !dir.exists();
    if is_gone() {
        return true;
    }
    if let Ok(mut walk) = TreeWalk::new(dir) {
        while let Some(step) = walk.next() {
            if let (Ok(WalkEntry::Leave(name)), Ok(parent)) = (step, walk.dir()) {
                let _ = unlinkat(parent, &name, AtFlags::REMOVEDIR);
            }
        }
    }
    is_gone()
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

fn number(dir: &Path, file: &str) -> Option<u64> {
    read(dir, file).trim().parse().ok()
}

fn children(group: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(group).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn sum_of_children(group: &Path, file: &str) -> u64 {
    children(group).filter_map(|child| number(&child, file)).fold(0, u64::saturating_add)
}

/// The number in the line `key number`, or zero.
fn keyed(text: &str, key: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_known_by_its_group_with_or_without_an_environment() {
        for groups in ["0::/tarpan/@prod-n1/web-a1-0/own\n", "3:cpu:/\n2:memory:/tarpan/web-a1-0\n"] {
            assert_eq!(Cgroup::task_in(groups), Some("web-a1-0"));
        }
    }

    #[test]
    fn version_1_wins_where_it_holds_the_memory_controller() {
        let unified = "cgroup2 /c/unified cgroup2 rw,nosuid 0 0\n";
        assert_eq!(Cgroup::find_root(unified), Some(Cgroup::V2("/c/unified".into())));
        let hybrid =
            format!("{unified}cgroup /c/both cgroup rw,cpu,cpuacct 0 0\ncgroup /c/memory cgroup rw,memory 0 0\n");
        assert_eq!(Cgroup::find_root(&hybrid).unwrap().dirs(), ["/c/memory", "/c/both"].map(Path::new));
        assert_eq!(Cgroup::find_root("cgroup2 /c cgroup2 ro 0 0\n"), None);
    }

    #[test]
    fn a_task_is_limited_only_if_its_group_says_so() {
        let root = tarpan_testkit::Scratch::new();
        let group = |path: &str, limit: &str| {
            fs::create_dir_all(root.path().join(path)).unwrap();
            fs::write(root.path().join(path).join("pids.max"), limit).unwrap();
        };
        let unlimited = |root: Cgroup| root.unlimited_below().into_iter().collect::<Vec<_>>();
        group("v2/tarpan/old", "max\n");
        group("v2/tarpan/@a/by-old-keeper", "max\n");
        group("v2/tarpan/@a/new", "20\n");
        assert_eq!(unlimited(Cgroup::V2(root.path().join("v2"))), ["by-old-keeper", "old"]);
        group("memory/tarpan/old", "");
        group("memory/tarpan/new", "");
        group("pids/tarpan/@a/new", "20\n");
        let (memory, pids) = (root.path().join("memory"), Some(root.path().join("pids")));
        assert_eq!(unlimited(Cgroup::V1 { memory, cpu: None, cpuacct: None, cpuset: None, pids }), ["old"]);
    }
}

//! A group whose children a container engine makes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::{Cgroup, ROOT, at, number, prepare_v2, read, set, sum_of_children};

/// A group's weight relative to its siblings when CPUs are contended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CpuWeight {
    /// On version 1.
    Shares(u64),
    Weight(u64),
}

pub struct ParentGroup {
    root: &'static Cgroup,
    /// From the root of each hierarchy.
    path: PathBuf,
    /// In the hierarchy that counts processes.
    pids_dir: PathBuf,
}

impl ParentGroup {
    /// `None` where this process cannot limit processes.
    pub fn at(path: &Path) -> Option<Self> {
        let root = ROOT.as_ref().filter(|_| Cgroup::limits_processes())?;
        Some(Self { root, path: path.to_owned(), pids_dir: root.pids_dir()?.join(path) })
    }

    pub fn exists(&self) -> bool {
        self.pids_dir.exists()
    }

    pub fn max_processes(&self) -> Option<u64> {
        read(&self.pids_dir, "pids.max").trim().parse().ok()
    }

    /// Creates it in the hierarchy that counts processes. The engine creates it in the others.
    pub fn create(&self, max_processes: u64) -> io::Result<()> {
        if let (Cgroup::V2(_), Some(above)) = (self.root, self.pids_dir.parent()) {
            prepare_v2(above)?;
        }
        fs::create_dir_all(&self.pids_dir).map_err(at(&self.pids_dir))?;
        set(&self.pids_dir, "pids.max", Some(max_processes))
    }

    /// False where it cannot be read.
    pub fn is_empty(&self) -> bool {
        let is_file =
            |entry: io::Result<fs::DirEntry>| entry.and_then(|it| it.file_type()).is_ok_and(|it| it.is_file());
        fs::read_dir(&self.pids_dir).is_ok_and(|mut entries| entries.all(is_file))
    }

    /// The sum of its children's weights, so that each of them gets what it would without this level.
    pub fn children_weight(&self) -> Option<CpuWeight> {
        let sum = |root: &Path, file| sum_of_children(&root.join(&self.path), file);
        match self.root {
            Cgroup::V1 { cpu, .. } => Some(CpuWeight::Shares(u64::clamp(sum(cpu.as_ref()?, "cpu.shares"), 2, 262_144))),
            Cgroup::V2(root) => Some(CpuWeight::Weight(u64::clamp(sum(root, "cpu.weight"), 1, 10_000))),
        }
    }

    pub fn set_weight(&self, weight: CpuWeight) -> io::Result<()> {
        match (self.root, weight) {
            (Cgroup::V1 { cpu: Some(root), .. }, CpuWeight::Shares(shares)) => {
                set(&root.join(&self.path), "cpu.shares", Some(shares))
            }
            (Cgroup::V2(_), CpuWeight::Weight(weight)) => set(&self.pids_dir, "cpu.weight", Some(weight)),
            _ => Ok(()),
        }
    }

    /// The sum of its children's memory reservations, if that is not its own yet. Only version 2 needs it.
    pub fn wanted_reservation(&self) -> Option<u64> {
        let own = number(&self.pids_dir, "memory.low")?;
        Some(sum_of_children(&self.pids_dir, "memory.low")).filter(|sum| *sum != own)
    }

    pub fn set_reservation(&self, bytes: u64) -> io::Result<()> {
        set(&self.pids_dir, "memory.low", Some(bytes))
    }

    /// Removes it from each hierarchy in which it is empty.
    pub fn remove(&self) {
        for mount in fs::read_to_string("/proc/self/mounts").unwrap_or_default().lines() {
            if let [_, root, "cgroup" | "cgroup2", ..] = mount.split(' ').collect::<Vec<_>>()[..] {
                let _ = fs::remove_dir(Path::new(root).join(&self.path));
            }
        }
    }
}

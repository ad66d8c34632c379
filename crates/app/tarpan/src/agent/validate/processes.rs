//! What the processes of this machine hold, as far as `/proc` shows it to this user. It takes no lock to find that out.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The state of a listening TCP socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

pub(super) struct Processes {
    /// The agent that is to be restarted, if it runs.
    agent: Vec<Process>,
    others: Vec<Process>,
}

/// Each entry of its `fd` directory, with the link's target.
struct Process(Vec<(PathBuf, PathBuf)>);

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Process {
    fn read(directory: PathBuf) -> Process {
        Process(entries(directory.join("fd")).filter_map(|fd| Some((fd.clone(), fs::read_link(fd).ok()?))).collect())
    }

    fn has_locked(&self, is_wanted: impl Fn(&Path) -> bool) -> bool {
        let is_locked = |fd: &Path| {
            let info = fs::read_to_string(fd.to_string_lossy().replace("/fd/", "/fdinfo/"));
            info.is_ok_and(|info| info.contains("FLOCK"))
        };
        self.0.iter().any(|(fd, target)| is_wanted(target) && is_locked(fd))
    }
}

impl Processes {
    /// `lock` is the file that the agent to be restarted holds.
    pub fn read(lock: &Path) -> Processes {
        let lock = lock.canonicalize().ok();
        let is_agent = |process: &Process| process.0.iter().any(|(_, target)| Some(target) == lock.as_ref());
        let (agent, others) = entries("/proc").map(Process::read).partition(is_agent);
        Processes { agent, others }
    }

    /// Whether another process has locked a directory, or a file right in it, as agents do with theirs.
    pub fn is_locked_by_another(&self, directory: &Path) -> bool {
        let Ok(directory) = directory.canonicalize() else { return false };
        let is_there = |path: &Path| path == directory || path.parent() == Some(&directory) && path.is_file();
        self.others.iter().any(|process| process.has_locked(is_there))
    }

    /// The TCP ports on which the agent listens.
    pub fn agents_ports(&self) -> BTreeSet<u16> {
        let held: BTreeSet<&Path> = self.agent.iter().flat_map(|it| &it.0).map(|(_, target)| &**target).collect();
        let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
        let port = |row: &str| {
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
            held.contains(Path::new(&format!("socket:[{inode}]"))).then_some(port)
        };
        tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
    }
}

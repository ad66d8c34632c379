//! Simulates power loss: replays a program's system calls to find what a disk would hold at each point of the run.
//!
//! Invariant: only a real `fsync` or `fdatasync` of a file makes its bytes durable, and only one of a folder makes
//! its entries durable. A test that uses this needs `Program("strace")`.
//!
//! ```ignore
//! let recording = Recording::of(scratch.path());
//! run(&mut recording.wrap(&command));
//! recording.replay(|cut| {
//!     let after = Scratch::new();
//!     cut.write_synced(after.path());
//!     // Whatever `cut.sent` has acknowledged must be found there.
//! });
//! ```

mod disk;
mod trace;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;

use self::disk::Disk;
use self::trace::Syscall;
use crate::{Scratch, program};

/// What programs do to the files under one folder.
pub struct Recording {
    before: Disk,
    log: PathBuf,
    _scratch: Scratch,
}

/// A moment at which the power fails: just before a sync, or at the end of the run.
pub struct PowerCut<'a> {
    /// Counts from 0.
    pub number: usize,
    /// What was about to be synced, relative to the folder. `None` at the end of the run.
    pub before_sync_of: Option<&'a Path>,
    /// Every write so far to a socket, a pipe or a file elsewhere: what the programs have acknowledged.
    pub sent: &'a [Vec<u8>],
    disk: &'a Disk,
}

impl Recording {
    /// What `folder` holds now counts as synced. Its path must be free of links.
    pub fn of(folder: &Path) -> Recording {
        let scratch = Scratch::new();
        Recording { before: Disk::read(folder), log: scratch.write("calls", ""), _scratch: scratch }
    }

    /// The same command under `strace`, with its children. Commands that run one after another add to one recording.
    pub fn wrap(&self, command: &Command) -> Command {
        let mut traced = Command::new(program("strace"));
        traced.args(trace::FLAGS).arg("-o").arg(&self.log).arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => traced.env(name, value),
                None => traced.env_remove(name),
            };
        }
        if let Some(folder) = command.get_current_dir() {
            traced.current_dir(folder);
        }
        traced
    }

    /// Calls `check` for every cut, in order.
    pub fn replay(&self, mut check: impl FnMut(&PowerCut)) {
        let (mut disk, mut sent, mut number) = (self.before.clone(), Vec::new(), 0);
        let mut log = BufReader::new(File::open(&self.log).expect("open the recording"));
        let mut line = String::new();
        // An unterminated last line means that `strace` was killed while writing it.
        while log.read_line(&mut line).is_ok() && line.ends_with('\n') {
            match trace::parse(&line) {
                Some(Syscall::Write { path, bytes, .. }) if disk.inside(&path).is_none() => sent.push(bytes),
                Some(call) => {
                    if let Syscall::Sync(path) = &call
                        && let Some(synced) = disk.inside(path)
                    {
                        check(&PowerCut { number, before_sync_of: Some(synced), sent: &sent, disk: &disk });
                        number += 1;
                    }
                    disk.apply(call);
                }
                None => {}
            }
            line.clear();
        }
        check(&PowerCut { number, before_sync_of: None, sent: &sent, disk: &disk });
    }
}

impl PowerCut<'_> {
    /// Fills an empty folder with only what was synced.
    pub fn write_synced(&self, folder: &Path) {
        self.disk.write(folder, &mut |_| 0);
    }

    /// The same, with a random part of the rest: each change to a folder, and the start of what was added to a file.
    pub fn write_synced_and_some(&self, folder: &Path, seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        self.disk.write(folder, &mut |most| [0, most, rng.usize(..=most)][rng.usize(..3)]);
    }

    /// What the running program would read from a file, by its path relative to the folder.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<&[u8]> {
        self.disk.contents(path.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{needs, run};

    #[test]
    fn only_what_was_synced_is_kept() {
        needs!(Program("strace"));
        let scratch = Scratch::new();
        scratch.write("old", "0");
        let recording = Recording::of(scratch.path());
        let script = "printf 1 >new; sync .; sync new; printf 2 >>new; mv new old; printf told; sync old; sync .";
        run(&mut recording.wrap(Command::new("sh").args(["-c", script]).current_dir(scratch.path()))).success();
        let mut seen = Vec::new();
        recording.replay(|cut| {
            let after = Scratch::new();
            cut.write_synced(after.path());
            let [old, new] = ["old", "new"].map(|it| std::fs::read_to_string(after.join(it)).unwrap_or("-".into()));
            seen.push(format!("{old},{new},{}", String::from_utf8(cut.sent.concat()).unwrap()));
        });
        assert_eq!(seen, ["0,-,", "0,,", "0,1,told", "0,12,told", "12,-,told"]);
    }
}

//! Writes one stream of a task to files `<task>.<stream>.N`, of bounded size and number.
//!
//! Invariant: tasks can write to the log directory, so no link or special file in it, or in its place, is written to.
//! And since one thread writes the logs of all tasks, the directory is read only at the first opening, and only up to
//! `MAX_ENTRIES` entries.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, statat, unlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{LogSettings, TaskSpec};

pub const STREAMS: [&str; 2] = ["stdout", "stderr"];
/// How many entries of the log directory are looked at.
const MAX_ENTRIES: usize = 50_000;
/// How many files that an earlier run kept in excess are removed at one opening.
const MAX_PRUNED: usize = 256;
/// A line of up to this length, or a quarter of a file, is never divided between two files.
const WHOLE_LINE_BYTES: u64 = 64 << 10;

/// Where a task's output goes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogTarget {
    pub dir: PathBuf,
    pub task: String,
    pub settings: LogSettings,
}

impl LogTarget {
    pub fn of(task: &TaskSpec) -> Option<Self> {
        (!task.logs.disabled).then(|| Self {
            dir: task.dirs.logs(),
            task: task.name.replace('/', "_"),
            settings: task.logs,
        })
    }
}

/// A place in a stream: a file's number, and a length of that file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    index: u64,
    size: u64,
}

pub struct RotatingLog {
    dir: PathBuf,
    prefix: String,
    settings: LogSettings,
    file: Option<File>,
    position: Position,
    mid_line: bool,
    /// The directory has been read, so `position` names the newest file.
    knows_newest: bool,
}

impl RotatingLog {
    /// Appends to the newest file, if there is one.
    pub fn open(target: &LogTarget, stream: &str) -> io::Result<Self> {
        let mut log = Self::unopened(target, stream);
        log.open_newest()?;
        Ok(log)
    }

    /// Leaves opening, and its errors, to the first write.
    pub fn unopened(target: &LogTarget, stream: &str) -> Self {
        let (dir, prefix) = (target.dir.clone(), format!("{}.{stream}.", target.task));
        Self {
            dir,
            prefix,
            settings: target.settings,
            file: None,
            position: Position::default(),
            mid_line: false,
            knows_newest: false,
        }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// How much has been written since `earlier`.
    pub fn bytes_since(&self, earlier: Position) -> io::Result<u64> {
        let dir = self.open_dir()?;
        let files = self.indexes(&dir)?.into_iter().filter(|index| *index >= earlier.index);
        let sizes = files.filter_map(|index| statat(&dir, self.name(index), AtFlags::SYMLINK_NOFOLLOW).ok());
        Ok(sizes.fold(0_u64, |sum, stat| sum.saturating_add(stat.st_size as u64)).saturating_sub(earlier.size))
    }

    /// Ends a full file at the end of a line where it can.
    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        if self.file.is_none() {
            self.open_newest()?;
        }
        loop {
            let (now, later) = bytes.split_at(self.length_for_this_file(bytes));
            if let (Some(mut file), Some(last)) = (self.file.as_ref(), now.last()) {
                file.write_all(now).inspect_err(|_| self.file = None)?;
                self.position.size += now.len() as u64;
                self.mid_line = *last != b'\n';
            }
            if later.is_empty() {
                return Ok(());
            }
            bytes = later;
            self.rotate()?;
        }
    }

    /// How many of `bytes` go into the open file. The rest begin the next.
    fn length_for_this_file(&self, bytes: &[u8]) -> usize {
        let limit = self.settings.max_file_bytes.max(1);
        let space = limit.saturating_sub(self.position.size);
        let fits = &bytes[..bytes.len().min(usize::try_from(space).unwrap_or(usize::MAX))];
        let last_line = match fits.iter().rposition(|byte| *byte == b'\n') {
            Some(newline) => newline + 1,
            // Another file would not keep this line whole either.
            None if self.mid_line || self.position.size == 0 => return fits.len(),
            None => 0,
        };
        // The length of a line whose end has yet to come is not known, so it begins only where a long one would fit.
        let has_room = space - last_line as u64 >= WHOLE_LINE_BYTES.min(limit / 4);
        if fits.len() == bytes.len() && has_room { fits.len() } else { last_line }
    }

    fn name(&self, index: u64) -> String {
        format!("{}{index}", self.prefix)
    }

    fn open_dir(&self) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::open(&self.dir, flags, Mode::empty())?)
    }

    fn indexes(&self, dir: &OwnedFd) -> io::Result<Vec<u64>> {
        let index = |name: &str| name.strip_prefix(&self.prefix)?.parse::<u32>().ok().map(u64::from);
        Ok(Dir::read_from(dir)?
            .take(MAX_ENTRIES)
            .flatten()
            .filter_map(|entry| index(entry.file_name().to_str().ok()?))
            .collect())
    }

    fn open_newest(&mut self) -> io::Result<()> {
        let dir = self.open_dir()?;
        let is_first = !self.knows_newest;
        if is_first {
            let indexes = self.indexes(&dir)?;
            (self.position.index, self.knows_newest) = (indexes.iter().copied().max().unwrap_or(0), true);
            self.remove(&dir, indexes.into_iter().filter(|index| *index < self.oldest_kept()).take(MAX_PRUNED));
        }
        self.open_from(&dir, self.position.index)?;
        if let (true, Some(file), Some(end)) = (is_first, &self.file, self.position.size.checked_sub(1)) {
            let mut last = [0];
            self.mid_line = file.read_exact_at(&mut last, end).is_ok() && last != *b"\n";
        }
        Ok(())
    }

    fn oldest_kept(&self) -> u64 {
        (self.position.index + 1).saturating_sub(self.settings.max_files.max(1).into())
    }

    fn remove(&self, dir: &OwnedFd, indexes: impl Iterator<Item = u64>) {
        for index in indexes {
            let _ = unlinkat(dir, self.name(index), AtFlags::empty());
        }
    }

    /// Opens the first file from `first` on that is, or can be, a plain one, and removes those that are then too old.
    fn open_from(&mut self, dir: &OwnedFd, first: u64) -> io::Result<()> {
        let flags =
            OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        for index in first..first + 16 {
            let file = match openat(dir, self.name(index), flags | OFlags::NOCTTY, Mode::from_raw_mode(0o644)) {
                Err(Errno::LOOP | Errno::NXIO | Errno::ISDIR) => continue,
                opened => File::from(opened?),
            };
            let metadata = file.metadata()?;
            if metadata.is_file() {
                let oldest = self.oldest_kept();
                (self.file, self.position) = (Some(file), Position { index, size: metadata.len() });
                self.mid_line &= metadata.len() > 0;
                self.remove(dir, oldest..self.oldest_kept());
                return Ok(());
            }
        }
        Err(io::Error::other("links or special files are in the place of the log files"))
    }

    fn rotate(&mut self) -> io::Result<()> {
        self.file = None;
        let dir = self.open_dir()?;
        self.open_from(&dir, self.position.index + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tarpan_testkit::Scratch;

    use super::*;

    fn target(scratch: &Scratch, max_files: u32) -> LogTarget {
        fs::create_dir(scratch.join("logs")).unwrap();
        let settings = LogSettings { max_files, max_file_bytes: 8, disabled: false };
        LogTarget { dir: scratch.join("logs"), task: "t".into(), settings }
    }

    #[test]
    fn files_end_with_lines_and_old_ones_go() {
        let scratch = Scratch::new();
        let target = target(&scratch, 3);
        let mut log = RotatingLog::open(&target, "stdout").unwrap();
        log.write(b"one\ntwo\nthree\n").unwrap();
        let earlier = log.position();
        let mut log = RotatingLog::open(&target, "stdout").unwrap();
        log.write(b"0123456789\n").unwrap();
        let read = |index| fs::read_to_string(target.dir.join(format!("t.stdout.{index}"))).unwrap_or("gone".into());
        assert_eq!([0, 1, 2, 3].map(read), ["gone", "three\n", "01234567", "89\n"]);
        assert_eq!(log.bytes_since(earlier).unwrap(), 11);
    }

    #[test]
    fn a_line_stays_whole_however_the_reads_fall() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (limit, longest) = [(400, 100), (4096, 97), (1 << 20, 64 << 10)][seed as usize % 3];
            let mut text = Vec::new();
            while text.len() < 3 * limit {
                let length = if random.bool() { longest } else { random.usize(1..=longest) };
                text.extend_from_slice(&vec![random.alphabetic() as u8; length - 1]);
                text.push(b'\n');
            }
            let scratch = Scratch::new();
            let mut target = target(&scratch, 99);
            target.settings.max_file_bytes = limit as u64;
            let (mut log, mut rest) = (RotatingLog::open(&target, "stdout").unwrap(), &text[..]);
            while !rest.is_empty() {
                let most = [3, longest, 3 * longest][random.usize(..3)];
                let (read, later) = rest.split_at(random.usize(1..=most).min(rest.len()));
                log.write(read).unwrap();
                rest = later;
                // As when another keeper or agent takes over.
                if random.u8(..4) == 0 {
                    log = RotatingLog::unopened(&target, "stdout");
                }
            }
            let files: Vec<_> =
                (0..).map_while(|at| fs::read(target.dir.join(format!("t.stdout.{at}"))).ok()).collect();
            assert!(files.concat() == text, "seed {seed}");
            assert!(files.iter().all(|file| file.len() <= limit && file.ends_with(b"\n")), "seed {seed}");
            assert!(files.iter().rev().skip(1).all(|file| file.len() > limit * 3 / 4), "seed {seed}");
        }
    }

    #[test]
    fn the_directory_is_read_only_at_the_opening() {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let scratch = Scratch::new();
        let target = target(&scratch, 2);
        (0..5).for_each(|index| drop(scratch.write(format!("logs/t.stdout.{index}"), "")));
        let mut log = RotatingLog::open(&target, "stdout").unwrap();
        let readings = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&readings, &target.dir, WatchFlags::ACCESS).unwrap();
        log.write(&[b'x'; 80]).unwrap();
        // As after a write that failed.
        log.file = None;
        log.write(b"x").unwrap();
        assert_eq!(rustix::io::read(&readings, &mut [0; 4096]), Err(Errno::AGAIN));
        assert_eq!(fs::read_dir(&target.dir).unwrap().count(), 2);
    }

    #[test]
    fn links_are_not_followed() {
        let scratch = Scratch::new();
        let target = target(&scratch, 9);
        let outside = scratch.write("outside/file", "");
        std::os::unix::fs::symlink(&outside, target.dir.join("t.stdout.0")).unwrap();
        let mut log = RotatingLog::open(&target, "stdout").unwrap();
        log.write(b"1234567\n").unwrap();
        assert_eq!(fs::read(target.dir.join("t.stdout.1")).unwrap(), b"1234567\n");
        tarpan_host::remove_tree(&target.dir).unwrap();
        std::os::unix::fs::symlink(scratch.join("outside"), &target.dir).unwrap();
        log.write(b"more\n").unwrap_err();
        assert_eq!(fs::read(outside).unwrap(), b"");
        assert_eq!(fs::read_dir(scratch.join("outside")).unwrap().count(), 1);
    }
}

//! The scheduled snapshots of one cluster in a folder. Every call blocks.
//!
//! Invariant: their order is that of their serial numbers, never of a clock, and no other file is ever removed. So
//! neither a clock step nor a server that has begun another cluster by mistake causes a good snapshot to be removed.

use std::{
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
};

use tarpan_files::{AtomicFile, create_private_directory};
use tarpan_model::{id::ClusterId, time::Timestamp};

const SUFFIX: &str = ".snap";
const TIME: &str = "%Y%m%dT%H%M%S%z";

#[derive(Clone)]
pub(super) struct Folder {
    pub path: PathBuf,
    pub cluster: ClusterId,
    /// Servers may share a folder, so each has a temporary file of its own.
    pub server: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stored {
    serial: u64,
    taken: Timestamp,
    path: PathBuf,
}

impl Folder {
    fn prefix(&self) -> String {
        format!("tarpan-{:.8}-", self.cluster.to_string())
    }

    /// Oldest first.
    fn list(&self) -> io::Result<Vec<Stored>> {
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let prefix = self.prefix();
        let read = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (serial, time) = name.to_str()?.strip_prefix(&prefix)?.strip_suffix(SUFFIX)?.split_once('-')?;
            let taken = jiff::Timestamp::strptime(TIME, time.replace('Z', "+0000")).ok()?.into();
            Some(Stored { serial: serial.parse().ok()?, taken, path: entry.path() })
        };
        let mut all: Vec<_> = entries.into_iter().filter_map(read).collect();
        all.sort();
        Ok(all)
    }

    /// The wall time at which the newest snapshot was taken.
    pub fn newest(&self) -> io::Result<Option<Timestamp>> {
        Ok(self.list()?.pop().map(|newest| newest.taken))
    }

    /// Returns once the file is durable.
    pub fn add(&self, bytes: &[u8], taken: Timestamp) -> io::Result<PathBuf> {
        create_private_directory(&self.path)?;
        let serial = self.list()?.last().map_or(1, |newest| newest.serial.saturating_add(1));
        let time = taken.to_jiff().strftime(TIME).to_string().replace("+0000", "Z");
        let path = self.path.join(format!("{}{serial:06}-{time}{SUFFIX}", self.prefix()));
        let temporary = self.path.join(format!(".unfinished{}", self.server));
        AtomicFile::new(&path).temporary_path(temporary).write(bytes)?;
        Ok(path)
    }

    pub fn keep_newest(&self, count: usize) -> io::Result<()> {
        self.list()?.iter().rev().skip(count).try_for_each(|old| match fs::remove_file(&old.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        })
    }
}

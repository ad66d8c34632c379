//! The audit log's file, and its rotation.
//!
//! Invariant: a line is in the file whole, or else in the agent's own log. The file is opened for each line, so
//! another program may move it away.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tarpan_model::time::Timestamp;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditSettings {
    pub path: PathBuf,
    pub mode: u32,
    /// Refuse every change while the file cannot be written.
    pub enforced: bool,
    /// For each of these three, zero is no limit.
    pub rotate_bytes: u64,
    pub rotate_after: Duration,
    pub rotated_files: usize,
}

#[derive(Debug)]
pub struct AuditLog {
    settings: AuditSettings,
    /// When the current file was started. The lock is held while a line is written.
    started_at: Mutex<SystemTime>,
    is_broken: AtomicBool,
}

impl AuditLog {
    pub fn open(settings: AuditSettings) -> io::Result<Self> {
        settings.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let started_at = open(&settings)?.metadata()?.created().unwrap_or_else(|_| SystemTime::now());
        Ok(Self { settings, started_at: Mutex::new(started_at), is_broken: AtomicBool::new(false) })
    }

    pub(super) fn blocks_changes(&self) -> bool {
        self.settings.enforced && self.is_broken.load(Ordering::Relaxed)
    }

    pub(super) fn append(&self, line: &str) {
        let written = self.write(&mut self.started_at.lock(), format!("{line}\n").as_bytes());
        self.is_broken.store(written.is_err(), Ordering::Relaxed);
        if let Err(error) = written {
            tracing::error!(path = ?self.settings.path, %error, line, "cannot write to the audit log");
        }
    }

    fn write(&self, started_at: &mut SystemTime, line: &[u8]) -> io::Result<()> {
        let AuditSettings { rotate_bytes, rotate_after, .. } = self.settings;
        let mut file = open(&self.settings)?;
        let mut size = file.metadata()?.len();
        let is_full = rotate_bytes > 0 && size + line.len() as u64 > rotate_bytes;
        let is_old = !rotate_after.is_zero() && started_at.elapsed().is_ok_and(|age| age >= rotate_after);
        if size > 0 && (is_full || is_old) {
            self.rotate()?;
            (file, size) = (open(&self.settings)?, 0);
        }
        if size == 0 {
            *started_at = SystemTime::now();
        }
        // A partial line would corrupt the next one too.
        file.write_all(line).inspect_err(|_| drop(file.set_len(size)))
    }

    /// A rotated file's name ends with the time of its rotation, in nanoseconds.
    fn rotate(&self) -> io::Result<()> {
        let AuditSettings { path, rotated_files, .. } = &self.settings;
        let prefix = format!("{}.", path.file_name().unwrap_or_default().to_string_lossy());
        let named = |time: i64| path.with_file_name(format!("{prefix}{time:019}"));
        fs::rename(path, named(Timestamp::now().0))?;
        let Some(folder) = path.parent().filter(|_| *rotated_files > 0) else { return Ok(()) };
        let time_of = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(&prefix).filter(|digits| digits.len() == 19)?.parse().ok()
        };
        let mut times: Vec<i64> = fs::read_dir(folder)?.flatten().filter_map(time_of).collect();
        times.sort_unstable();
        times.into_iter().rev().skip(*rotated_files).try_for_each(|time| fs::remove_file(named(time)))
    }
}

fn open(settings: &AuditSettings) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(settings.mode).open(&settings.path)
}

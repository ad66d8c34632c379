//! What the keeper leaves on disk for its successor: a file per task, with a line for its start and one for its exit.
//!
//! Invariant: a task runs its program only after its first line is written. That line is not synced, since what it
//! describes does not outlive the machine either.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tarpan_driver_api::logs::{LogTarget, STREAMS};
use tarpan_driver_api::{TaskExit, TaskId};
use tarpan_driver_spec::DriverKind;
use tarpan_sandbox::ProcessContext;

use super::protocol::encode;

pub const DIR: &str = "tasks";
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct TaskRecord {
    pub format: u32,
    pub id: TaskId,
    pub driver: DriverKind,
    pub boot_id: String,
    pub pid: i32,
    pub start_time: u64,
    pub started_at: SystemTime,
    pub sandboxed: bool,
    pub context: ProcessContext,
    pub logs: Option<LogTarget>,
}

/// A file of the task's: its `record`, or the FIFO of one of its streams.
pub fn path(id: &TaskId, kind: &str) -> PathBuf {
    Path::new(DIR).join(format!("{id}.{kind}"))
}

pub fn remove(id: &TaskId) {
    for kind in STREAMS.into_iter().chain(["record"]) {
        let _ = fs::remove_file(path(id, kind));
    }
}

/// The records in a keeper's directory, for another process to look at.
pub fn peek_all(dir: &Path) -> impl Iterator<Item = TaskRecord> {
    let files = fs::read_dir(dir.join(DIR)).into_iter().flatten().flatten().map(|entry| entry.path());
    let records = files.filter(|file| file.extension().is_some_and(|kind| kind == "record"));
    records.filter_map(|file| serde_json::from_str(fs::read_to_string(file).ok()?.lines().next()?).ok())
}

impl TaskRecord {
    pub fn write(&self) -> io::Result<()> {
        fs::write(path(&self.id, "record"), encode(self)?)
    }

    /// `dir` is the keeper's directory.
    pub fn write_exit(&self, dir: &Path, exit: &TaskExit, sync: bool) -> io::Result<()> {
        let mut file = File::options().append(true).open(dir.join(path(&self.id, "record")))?;
        file.write_all(&encode(exit)?)?;
        if sync { file.sync_all() } else { Ok(()) }
    }

    /// Removes records that were cut short, whose tasks never ran. One of a newer format is an error.
    pub fn load_all() -> io::Result<Vec<(Self, Option<TaskExit>)>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(DIR)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(id) = name.to_str().and_then(|name| name.strip_suffix(".record")) else { continue };
            let text = fs::read(entry.path())?;
            let mut lines = text.split(|byte| *byte == b'\n');
            let first: serde_json::Value = serde_json::from_slice(lines.next().unwrap_or_default()).unwrap_or_default();
            if first["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
                return Err(io::Error::other(format!("task {id} was started by a newer version of Tarpan")));
            }
            match serde_json::from_value(first) {
                Ok(record) => records.push((record, lines.find_map(|line| serde_json::from_slice(line).ok()))),
                Err(_) => remove(&TaskId::from_stored(id.to_owned())),
            }
        }
        Ok(records)
    }
}

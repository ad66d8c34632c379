//! A template's file when the disk or the node's records fail.
//!
//! Invariant: neither disturbs a task that runs.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use tarpan_model::task_state::TaskEventType;
use tarpan_template::Budget;

use super::text::{MAX_FILE_BYTES, read};
use super::{Content, Digest, Rendered, TaskTemplates, digest};
use crate::files::{Ownership, Place};

const RETRY: Duration = Duration::from_secs(1);

impl TaskTemplates {
    /// While the disk refuses, a running task keeps the file that it has, and this waits.
    pub(super) async fn write_file(&self, position: usize, content: Content) -> io::Result<()> {
        let Content { bytes, mut turn } = content;
        let (entry, spec, text) = (&self.entries[position], self.spec(position), Arc::new(bytes));
        let (mode, owner) = (entry.mode, Ownership { uid: spec.uid, gid: spec.gid });
        let mut is_told = false;
        loop {
            let (place, text) = (entry.place.clone(), text.clone());
            let (users, plan, number) = (self.setting.cx.users(), self.plan.clone(), self.number);
            let write = move || place.write(&text, mode, users.translate(plan.task(number), owner)?);
            let error = match self.cell.disk.run(write).await {
                Err(error) if is_of_the_disk(&error) && self.cell.state().task(self.number).is_running() => error,
                outcome => return outcome,
            };
            drop(turn.take());
            if !std::mem::replace(&mut is_told, true) {
                let message =
                    format!("Template {:?} keeps its old text until it can be written: {error}", spec.dest_path);
                self.cell.update(|state| state.task_mut(self.number).note(TaskEventType::Template, message));
                self.setting.cx.machine.fitness.suspect_disk();
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn is_of_the_disk(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem)
        || matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// What a running task has been shown, by its file alone.
pub(super) fn found_in(place: &Place, budget: &mut Budget) -> io::Result<Rendered> {
    read(place, MAX_FILE_BYTES, budget).map(|text| Rendered { data: Digest::default(), text: digest(&text) })
}

//! Writes a template's file despite disk errors, and recovers its record when that is lost.
//!
//! Invariant: neither failure affects a running task.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use tarpan_model::task_state::TaskEventType;
use tarpan_template::Budget;

use super::text::{MAX_FILE_BYTES, read};
use super::{Content, Digest, Rendered, TaskTemplates, digest};
use crate::files::{Ownership, TaskPath};

const RETRY: Duration = Duration::from_secs(1);

impl TaskTemplates {
    /// While the disk is not writable, a running task keeps its old file and this retries.
    pub(super) async fn write_file(&self, position: usize, content: Content) -> io::Result<()> {
        let Content { bytes, mut turn } = content;
        let (entry, spec, text) = (&self.entries[position], self.spec(position), Arc::new(bytes));
        let (mode, owner) = (entry.mode, Ownership { uid: spec.uid, gid: spec.gid });
        let put = if self.context.mounted.contains(&entry.task_path) { TaskPath::overwrite } else { TaskPath::write };
        let mut is_noted = false;
        loop {
            let (task_path, text) = (entry.task_path.clone(), text.clone());
            let (users, assignment, number) = (self.context.cx.users(), self.assignment.clone(), self.number);
            let write = move || put(&task_path, &text, mode, users.translate(assignment.task(number), owner)?);
            let error = match self.cell.disk.run(write).await {
                Err(error) if is_disk_error(&error) && self.cell.state().task(self.number).is_running() => error,
                outcome => return outcome,
            };
            drop(turn.take());
            if !std::mem::replace(&mut is_noted, true) {
                let message =
                    format!("Template {:?} keeps its old text until it can be written: {error}", spec.dest_path);
                self.cell.update(|state| state.task_mut(self.number).note(TaskEventType::Template, message));
                self.context.cx.machine.conditions.recheck_disk();
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn is_disk_error(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem)
        || matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::MFILE | Errno::NFILE | Errno::NOMEM))
}

/// Rebuilds the record of a running task's template from its file alone.
pub(super) fn rendered_from_file(task_path: &TaskPath, budget: &mut Budget) -> io::Result<Rendered> {
    read(task_path, MAX_FILE_BYTES, budget).map(|text| Rendered { data: Digest::default(), text: digest(&text) })
}

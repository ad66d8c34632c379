//! Changes the files of an allocation that an earlier release started to be owned by its environment's user.
//!
//! Invariant: this happens only while all its tasks are stopped. An allocation that mounts a volume keeps its user,
//! because the agent must not change the owner of the volume's files.

use tarpan_files::run_blocking;

use super::{Additions, TaskProvision};
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct FileOwnership;

impl TaskProvision for FileOwnership {
    type State = ();

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        cx.task().driver.spec().has_environment_users()
            && cx.assignment().tasks().all(|task| task.volume_mounts.is_empty())
    }

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), _: &mut Additions) -> Result<(), Failure> {
        if cx.state().tasks().any(|(other, record)| other.name != cx.task().name && record.is_running()) {
            return Ok(());
        }
        let users = cx.users();
        if cx.cell.disk.run(move || Ok(users.has_taken_over())).await.unwrap_or(false) {
            return Ok(());
        }
        let (users, dir) = (cx.users(), cx.cell.dir.clone());
        run_blocking(move || users.take_over(&dir)).await.flatten().map_err(Failure::cannot("give the task its files"))
    }
}

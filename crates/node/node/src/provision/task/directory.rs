//! A task's own directory, with its secrets in memory.

use super::{Additions, TaskProvision};

use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Directory;

impl TaskProvision for Directory {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), _: &mut Additions) -> Result<(), Failure> {
        let (dir, users) = (cx.cell.dir.clone(), cx.users());
        let (name, secrets_mb) = (cx.task().name.clone(), cx.task().resources.secrets_mb);
        let prepared = cx.cell.disk.run(move || {
            // Directories are not synced, so they can be lost in a power cut that the journal survives.
            if !dir.task(&name).exists() {
                users.make_directories()?;
            }
            dir.ready_task(&name, secrets_mb)
        });
        prepared.await.map_err(Failure::cannot("ready the task's directory"))
    }

    async fn release(&self, cx: &TaskCx<'_>) -> Result<(), Failure> {
        let dropped = cx.cell.dir.drop_secrets(&cx.cell.disk, &cx.task().name).await;
        dropped.map_err(Failure::cannot("destroy an allocation's secrets"))
    }
}

//! The allocation's directory. It outlasts the release, for its logs, until the allocation is collected.

use super::{AllocAdditions, AllocProvision};
use crate::provision::{AllocCx, Failure};

#[derive(Default)]
pub(super) struct Directory;

impl AllocProvision for Directory {
    async fn prepare(&self, cx: &AllocCx, _: &mut AllocAdditions) -> Result<(), Failure> {
        let users = cx.users();
        let made = cx.cell.disk.run(move || users.make_directories()).await;
        made.map_err(Failure::cannot("make the allocation's directory"))
    }

    async fn resume(&self, cx: &AllocCx) {
        close_to_other_users(cx).await;
    }

    /// One that has filled the disk goes before the last report, since the servers may need that disk to store it.
    async fn release(&self, cx: &AllocCx) -> Result<(), Failure> {
        if !cx.state().progress.overran_disk {
            return Ok(());
        }
        cx.cell.dir.remove().await.map_err(Failure::cannot("remove all of an allocation that filled the disk"))
    }
}

/// For a directory that an earlier release has left open to all. What fails here does not harm the allocation.
pub(crate) async fn close_to_other_users(cx: &AllocCx) {
    let state = cx.state();
    // Nothing in the job of a quarantined allocation may be looked at.
    if state.is_quarantined() || !cx.cell.dir.is_open_to_all() {
        return;
    }
    let users = cx.users();
    if let Err(error) = cx.cell.disk.run(move || users.restrict_access(&state)).await {
        tracing::warn!(alloc = %cx.cell.id, %error, "an allocation's directory stays open to all users until it is replaced");
    }
}

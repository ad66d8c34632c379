//! The allocation's directory. It is kept after the release, for its logs, until the allocation is collected.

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

    /// A directory that has filled the disk is removed before the last report, since the servers may need that disk to
    /// store the report.
    async fn release(&self, cx: &AllocCx) -> Result<(), Failure> {
        if !cx.state().progress.overran_disk {
            return Ok(());
        }
        cx.cell.dir.remove().await.map_err(Failure::cannot("remove all of an allocation that filled the disk"))
    }
}

/// Restricts a directory that an earlier release left open to all users. A failure does not affect the allocation.
pub(crate) async fn close_to_other_users(cx: &AllocCx) {
    let state = cx.state();
    // A quarantined allocation's job must not be read.
    if state.is_quarantined() || !cx.cell.dir.is_open_to_all() {
        return;
    }
    let users = cx.users();
    if let Err(error) = cx.cell.disk.run(move || users.restrict_access(&state)).await {
        tracing::warn!(
            alloc = %cx.cell.id, %error,
            "an allocation's directory stays open to all users until it is replaced"
        );
    }
}

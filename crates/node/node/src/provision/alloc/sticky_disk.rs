//! Passes a sticky disk from one allocation to the next on this node.
//!
//! Invariant: a directory with sticky data is kept until a successor has taken the data, or the servers say that none
//! will come.

use std::cmp::Reverse;
use std::io;

use tarpan_files::run_blocking;
use tarpan_model::alloc::{ClientStatus, DesiredStatus};

use super::{AllocAdditions, AllocProvision};
use crate::alloc::{AllocState, Stage};
use crate::provision::{AllocCx, Failure};

#[derive(Default)]
pub(super) struct StickyDisk;

impl AllocProvision for StickyDisk {
    fn wanted(&self, cx: &AllocCx) -> bool {
        cx.state().wants_disk()
    }

    async fn prepare(&self, cx: &AllocCx, _: &mut AllocAdditions) -> Result<(), Failure> {
        take_over(cx).await.map_err(Failure::cannot("take over the sticky disk"))
    }
}

impl AllocState {
    /// Whether this allocation has yet to take over what `earlier` may hold.
    pub fn inherits_from(&self, earlier: &Self) -> bool {
        let (ours, theirs) = (&self.assignment, &earlier.assignment);
        let same_disk = ours.disk_id() == theirs.disk_id() && theirs.create_index < ours.create_index;
        (same_disk || ours.lineage().previous == Some(theirs.id)) && self.wants_disk() && !earlier.progress.gave_disk
    }

    pub fn wants_disk(&self) -> bool {
        self.progress.stage == Stage::Waiting
            && self.assignment.lineage().previous.is_some()
            && self.assignment.has_sticky_disk()
    }

    /// Whether a successor may still need its data, even if none is on this node yet.
    pub fn keeps_disk(&self) -> bool {
        let assignment = &self.assignment;
        let is_done = assignment.job.kind.is_batch()
            && assignment.desired == DesiredStatus::Run
            && self.status() == ClientStatus::Complete;
        let awaits_replacement = assignment.has_sticky_disk() && assignment.holds_slot() && !is_done;
        (awaits_replacement || assignment.passes_disk_on()) && !self.progress.gave_disk
    }
}

/// Moves the data into the allocation's new directory. May be dropped and repeated.
async fn take_over(cx: &AllocCx) -> io::Result<()> {
    let (cell, state) = (&cx.cell, cx.state());
    let mut predecessors = cx.all_allocations();
    predecessors.retain(|other| {
        let other = other.state();
        state.inherits_from(&other) && other.is_released()
    });
    predecessors.sort_by_cached_key(|predecessor| Reverse(predecessor.state().assignment.create_index));
    let (dir, tasks) = (cell.dir.clone(), state.assignment.task_names());
    let sources: Vec<_> = predecessors.iter().map(|predecessor| predecessor.dir.clone()).collect();
    let users = cx.users();
    let sources =
        run_blocking(move || sources.iter().try_for_each(|source| users.take_over(source)).map(|()| sources)).await??;
    cell.disk.run(move || sources.iter().try_for_each(|source| dir.inherit(source, &tasks))).await?;
    cell.update(|state| state.progress.took_disk = true);
    for predecessor in predecessors {
        predecessor.update(|state| state.progress.gave_disk = true);
    }
    Ok(())
}

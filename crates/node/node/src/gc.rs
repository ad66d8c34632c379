//! Removes the directories of finished allocations, oldest first, when there are too many or the disk fills.
//!
//! Invariant: one is removed only after the servers know how it ended, and not while a successor may come for its data.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::NodeConfig;
use crate::alloc::AllocCell;
use crate::allocations::Allocations;
use crate::machine::procfs;

/// Oldest first.
pub(crate) fn collectable(allocations: &Allocations) -> Vec<Arc<AllocCell>> {
    let mut cells = allocations.all();
    let successors: Vec<_> = cells.iter().map(|cell| cell.state()).filter(|state| state.wants_disk()).collect();
    cells.retain(|cell| {
        let state = cell.state();
        cell.is_finished() && !state.keeps_disk() && !successors.iter().any(|successor| successor.inherits_from(&state))
    });
    cells.sort_by_cached_key(|cell| cell.state().progress.tasks.iter().filter_map(|task| task.state.finished_at).max());
    cells
}

pub(crate) async fn run(config: &NodeConfig, allocations: &Allocations) {
    let limits = config.gc;
    let mut disk_due = None;
    loop {
        let finished = allocations.finished.notified();
        let look_at_disk = match disk_due {
            Some(due) => timeout_at(due, finished).await.is_err(),
            None => {
                finished.await;
                false
            }
        };
        let cells = collectable(allocations);
        let mut left = cells.len();
        for cell in cells {
            if left <= limits.max_allocs && !(look_at_disk && is_disk_full(config)) {
                break;
            }
            allocations.collect(&cell).await;
            left -= 1;
        }
        let next = || Instant::now().checked_add(limits.interval);
        disk_due = disk_due.filter(|_| !look_at_disk).or_else(next).filter(|_| left > 0);
    }
}

fn is_disk_full(config: &NodeConfig) -> bool {
    let (disk, limits) = (procfs::disk(&config.alloc_dir), config.gc);
    let used = procfs::percent(disk.used_bytes, disk.used_bytes.saturating_add(disk.available_bytes));
    used > limits.disk_usage_percent || disk.inodes_used_percent > limits.inode_usage_percent
}

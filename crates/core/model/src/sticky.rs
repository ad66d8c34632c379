//! Sticky disks, which a replacement on the same node takes over.
//!
//! A disk is named after the allocation that made it. A replacement may be replaced before it has taken the disk, so
//! the data can be with any earlier allocation that has the same name for its disk.

use crate::{
    alloc::{AllocRecord, Allocation},
    id::AllocId,
};

impl AllocRecord {
    /// The same for all allocations that pass one disk along.
    pub fn disk_id(&self) -> AllocId {
        self.lineage().disk.unwrap_or(self.id)
    }

    /// Its replacement is on the same node, and is to take its disk over.
    pub fn passes_disk_on(&self) -> bool {
        self.lineage().next.is_some() && self.lineage().next_takes_disk
    }

    /// Its node has said that the data is no longer with an earlier allocation.
    pub fn has_taken_disk(&self) -> bool {
        self.observed.took_disk || self.observed.tasks.iter().any(|task| task.started_at.is_some())
    }
}

impl Allocation {
    pub fn has_sticky_disk(&self) -> bool {
        self.task_group().is_some_and(|group| group.ephemeral_disk.sticky || group.ephemeral_disk.migrate)
    }
}

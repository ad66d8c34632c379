//! Counts what allocations have on one disk.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tarpan_driver_api::{Drivers, Storage};
use tarpan_host::{DiskCapacity, SizeCounter, TreeSize};
use tarpan_model::id::AllocId;
use tokio::time::Instant;

use super::space::{DiskUsage, Growth, Space};
use crate::NodeConfig;
use crate::alloc::{AllocCell, AllocState};
use crate::allocations::Allocations;
use crate::artifact;
use crate::machine::Machine;

/// After this time, a tree that is slow to count stops delaying a decision that does not depend on it.
const SLOW_COUNT: Duration = Duration::from_secs(5);
pub(super) const COUNT_LIMIT: Duration = Duration::from_secs(120);
const DRIVER_TIMEOUT: Duration = Duration::from_secs(30);
const DRIVER_CALLS_AT_ONCE: usize = 8;
/// The magic numbers of btrfs and ZFS.
const FREE_LATE: [u32; 2] = [0x9123_683e, 0x2fc1_2fc1];

/// A file system, identified by a directory on it.
pub(super) struct Filesystem {
    dir: PathBuf,
    pub device: u64,
    pub holds_allocations: bool,
    has_refused_task: bool,
}

impl Filesystem {
    pub fn all(config: &NodeConfig, drivers: &dyn Drivers) -> Vec<Self> {
        let drivers = config.drivers.iter().map(|kind| drivers.get(*kind));
        let of_drivers = drivers.filter_map(|driver| Some((driver.storage_dir()?, false, driver.is_short_of_space())));
        let mut filesystems = Vec::<Self>::new();
        for (dir, holds_allocations, has_refused_task) in
            once((config.alloc_dir.clone(), true, false)).chain(of_drivers)
        {
            let Ok(device) = dir.metadata().map(|dir| dir.dev()) else { continue };
            match filesystems.iter_mut().find(|filesystem| filesystem.device == device) {
                Some(filesystem) => filesystem.has_refused_task |= has_refused_task,
                None => filesystems.push(Self { dir, device, holds_allocations, has_refused_task }),
            }
        }
        filesystems
    }

    pub fn space(&self) -> Space {
        let [bytes, inodes] = DiskCapacity::of_disk(&self.dir);
        Space { bytes, inodes, has_refused_task: self.has_refused_task }
    }

    /// Whether what is removed shows as free only after its next commit.
    pub fn frees_late(&self) -> bool {
        rustix::fs::statfs(&self.dir).is_ok_and(|stats| FREE_LATE.contains(&(stats.f_type as u32)))
    }
}

/// The space of a disk at one time.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub space: Space,
    pub at: Instant,
}

impl Sample {
    pub fn of(filesystem: &Filesystem) -> Self {
        Self { space: filesystem.space(), at: Instant::now() }
    }

    pub fn growth_since(&self, before: &Self) -> Growth {
        self.space.growth_since(&before.space, self.at - before.at)
    }
}

/// What is known of a disk since it became short.
#[derive(Default)]
pub(super) struct History {
    /// The sizes of the allocations that the last count completed.
    pub last_count: Option<(Sample, BTreeMap<AllocId, TreeSize>)>,
    /// The sticky disks that an eviction has spared.
    pub evicted: BTreeSet<AllocId>,
    /// Those that held files of unknown size when they were last counted.
    pub hiding: BTreeSet<AllocId>,
    /// One wait has been made for the space of collected allocations to show as free. There is no second, so that they
    /// cannot postpone an eviction for ever.
    pub has_awaited_commit: bool,
}

/// What a count reads.
#[derive(Clone, Copy)]
pub(super) struct Counter<'a> {
    pub machine: &'a Machine,
    pub drivers: &'a dyn Drivers,
    pub allocations: &'a Allocations,
}

/// Counts the allocations round-robin. A slow count ends early once `is_enough` returns true.
pub(super) async fn count(
    Counter { machine, drivers, allocations }: Counter<'_>,
    filesystem: &Filesystem,
    cells: &[Arc<AllocCell>],
    history: &mut History,
    is_enough: impl Fn(&[DiskUsage]) -> bool,
) -> Option<Vec<DiskUsage>> {
    let asking: Vec<_> = cells.iter().map(|cell| storage(machine, drivers, cell, filesystem.device)).collect();
    let outside: Vec<Storage> = stream::iter(asking).buffered(DRIVER_CALLS_AT_ONCE).collect().await;
    let mut hides_still = BTreeSet::new();
    for (cell, outside) in cells.iter().zip(&outside) {
        if !outside.hides_files {
            history.hiding.remove(&cell.id);
        } else if !history.hiding.insert(cell.id) {
            hides_still.insert(cell.id);
        }
    }
    let mut downloads = artifact::downloads(&machine.config);
    let count_of = |(cell, outside): (&Arc<AllocCell>, &Storage)| {
        let mut roots = outside.dirs.clone();
        if filesystem.holds_allocations {
            roots.extend(downloads.remove(&cell.id).unwrap_or_default());
            roots.push(cell.dir.path().to_owned());
        }
        SizeCounter::new(roots)
    };
    let (mut counts, began): (Vec<_>, _) = (cells.iter().zip(&outside).map(count_of).collect(), Instant::now());
    loop {
        for count in std::mem::take(&mut counts) {
            counts.push(if count.is_done() { count } else { count.advance().await.ok()? });
        }
        let is_over = counts.iter().all(SizeCounter::is_done) || began.elapsed() >= COUNT_LIMIT;
        if !is_over && began.elapsed() < SLOW_COUNT {
            continue;
        }
        let now = Sample::of(filesystem);
        let successors: Vec<_> =
            allocations.all().iter().map(|cell| cell.state()).filter(|state| state.wants_disk()).collect();
        let usage = |((cell, count), outside): ((&Arc<AllocCell>, &SizeCounter), &Storage)| {
            let state = cell.state();
            let used = TreeSize { bytes: count.so_far().bytes.saturating_add(outside.bytes), ..count.so_far() };
            let last_count = history.last_count.as_ref();
            let growth =
                last_count.and_then(|(then, sizes)| Some(now.growth_since(then).part(*sizes.get(&cell.id)?, used)));
            DiskUsage {
                environment: state.assignment.job.namespace.clone(),
                used,
                is_counted: count.is_done(),
                size_mb: size_mb(&state, &successors),
                growth: growth.unwrap_or_default(),
                was_evicted: history.evicted.contains(&state.assignment.disk_id()),
                hides_files: hides_still.contains(&cell.id),
            }
        };
        let usages: Vec<_> = cells.iter().zip(&counts).zip(&outside).map(usage).collect();
        if is_over || !now.space.is_short() || is_enough(&usages) {
            return Some(usages);
        }
    }
}

/// Its `ephemeral_disk`, or that of a successor which waits for its data, if that is larger.
fn size_mb(state: &AllocState, successors: &[Arc<AllocState>]) -> u64 {
    let size = |state: &AllocState| u64::from(state.assignment.group().ephemeral_disk.size_mb);
    let waiting = successors.iter().filter(|successor| successor.inherits_from(state));
    waiting.map(|successor| size(successor)).fold(size(state), u64::max)
}

/// The storage that the drivers hold for an allocation. What a driver does not report in time is left out.
async fn storage(machine: &Machine, drivers: &dyn Drivers, cell: &AllocCell, device: u64) -> Storage {
    let (state, deadline, mut all) = (cell.state(), Instant::now() + DRIVER_TIMEOUT, Storage::default());
    for number in 0..state.progress.tasks.len() {
        let kind = state.assignment.task(number).driver;
        if state.task(number).is_running() && !machine.conditions.is_driver_down(kind) {
            let (driver, id) = (drivers.get(kind), state.run_id(number));
            let Ok(storage) = tokio::time::timeout_at(deadline, driver.storage(&id, device)).await else { break };
            all.add(storage.unwrap_or_default());
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::alloc::{Stage, fixture};

    #[test]
    fn sticky_data_is_judged_by_the_size_of_the_successor_that_waits_for_it() {
        let sticky = |size: u32| {
            fixture::alloc(json!({"EphemeralDisk": {"Sticky": true, "SizeMB": size}, "Tasks": [{"Name": "db"}]}))
        };
        let holder = fixture::state_of(sticky(300));
        let successor = |size, previous| {
            let mut alloc = sticky(size);
            alloc.record.id = AllocId::MAX;
            alloc.record.lineage_mut().previous = Some(previous);
            let mut state = fixture::state_of(alloc);
            state.progress.stage = Stage::Waiting;
            [Arc::new(state)]
        };
        assert_eq!(size_mb(&holder, &successor(5000, holder.assignment.id)), 5000);
        assert_eq!(size_mb(&holder, &successor(10, holder.assignment.id)), 300);
        assert_eq!(size_mb(&holder, &successor(5000, AllocId::MIN)), 300);
    }
}

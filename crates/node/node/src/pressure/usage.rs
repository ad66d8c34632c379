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

use super::space::{Growth, Space, Usage};
use crate::NodeConfig;
use crate::alloc::{AllocState, Cell};
use crate::allocations::Allocations;
use crate::artifact;
use crate::machine::Machine;

/// After this, a tree that is slow to count no longer puts off a choice that does not depend on it.
const COUNT_PATIENCE: Duration = Duration::from_secs(5);
pub(super) const COUNT_LIMIT: Duration = Duration::from_secs(120);
const DRIVER_PATIENCE: Duration = Duration::from_secs(30);
const DRIVER_CALLS_AT_ONCE: usize = 8;
/// The magic numbers of btrfs and ZFS.
const FREE_LATE: [u32; 2] = [0x9123_683e, 0x2fc1_2fc1];

/// A file system, known by a directory on it.
pub(super) struct Volume {
    dir: PathBuf,
    pub device: u64,
    pub holds_allocations: bool,
    is_wanted: bool,
}

impl Volume {
    pub fn all(config: &NodeConfig, drivers: &dyn Drivers) -> Vec<Self> {
        let drivers = config.drivers.iter().map(|kind| drivers.get(*kind));
        let of_drivers = drivers.filter_map(|driver| Some((driver.storage_dir()?, false, driver.is_short_of_space())));
        let mut volumes = Vec::<Self>::new();
        for (dir, holds_allocations, is_wanted) in once((config.alloc_dir.clone(), true, false)).chain(of_drivers) {
            let Ok(device) = dir.metadata().map(|dir| dir.dev()) else { continue };
            match volumes.iter_mut().find(|volume| volume.device == device) {
                Some(volume) => volume.is_wanted |= is_wanted,
                None => volumes.push(Self { dir, device, holds_allocations, is_wanted }),
            }
        }
        volumes
    }

    pub fn space(&self) -> Space {
        let [bytes, inodes] = DiskCapacity::of_disk(&self.dir);
        Space { bytes, inodes, is_wanted: self.is_wanted }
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
    pub fn of(volume: &Volume) -> Self {
        Self { space: volume.space(), at: Instant::now() }
    }

    pub fn growth_since(&self, before: &Self) -> Growth {
        self.space.growth_since(&before.space, self.at - before.at)
    }
}

/// What is known of a disk since it became short.
#[derive(Default)]
pub(super) struct History {
    /// The allocations that the last count got to the end of.
    pub last_count: Option<(Sample, BTreeMap<AllocId, TreeSize>)>,
    /// The sticky disks that an eviction has spared.
    pub evicted: BTreeSet<AllocId>,
    /// Those that held files of unknown size when they were last counted.
    pub hiding: BTreeSet<AllocId>,
    /// Finished allocations have been given time to show as free. More of them must not put off an eviction for ever.
    pub has_awaited_commit: bool,
}

/// What a count reads.
#[derive(Clone, Copy)]
pub(super) struct Counter<'a> {
    pub machine: &'a Machine,
    pub drivers: &'a dyn Drivers,
    pub allocations: &'a Allocations,
}

/// Counts the allocations in turns. A slow count ends early once `is_enough` says so.
pub(super) async fn count(
    Counter { machine, drivers, allocations }: Counter<'_>,
    volume: &Volume,
    cells: &[Arc<Cell>],
    history: &mut History,
    is_enough: impl Fn(&[Usage]) -> bool,
) -> Option<Vec<Usage>> {
    let asking: Vec<_> = cells.iter().map(|cell| storage(machine, drivers, cell, volume.device)).collect();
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
    let count_of = |(cell, outside): (&Arc<Cell>, &Storage)| {
        let mut roots = outside.dirs.clone();
        if volume.holds_allocations {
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
        if !is_over && began.elapsed() < COUNT_PATIENCE {
            continue;
        }
        let now = Sample::of(volume);
        let successors: Vec<_> =
            allocations.all().iter().map(|cell| cell.state()).filter(|state| state.wants_disk()).collect();
        let usage = |((cell, count), outside): ((&Arc<Cell>, &SizeCounter), &Storage)| {
            let state = cell.state();
            let used = TreeSize { bytes: count.so_far().bytes.saturating_add(outside.bytes), ..count.so_far() };
            let last_count = history.last_count.as_ref();
            let growth =
                last_count.and_then(|(then, sizes)| Some(now.growth_since(then).part(*sizes.get(&cell.id)?, used)));
            Usage {
                environment: state.plan.job.namespace.clone(),
                used,
                is_counted: count.is_done(),
                size_mb: size_mb(&state, &successors),
                growth: growth.unwrap_or_default(),
                was_evicted: history.evicted.contains(&state.plan.disk_id()),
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
    let size = |state: &AllocState| u64::from(state.plan.group().ephemeral_disk.size_mb);
    let heirs = successors.iter().filter(|successor| successor.inherits_from(state));
    heirs.map(|heir| size(heir)).fold(size(state), u64::max)
}

/// What a driver cannot tell in time is left out.
async fn storage(machine: &Machine, drivers: &dyn Drivers, cell: &Cell, device: u64) -> Storage {
    let (state, deadline, mut all) = (cell.state(), Instant::now() + DRIVER_PATIENCE, Storage::default());
    for number in 0..state.progress.tasks.len() {
        let kind = state.plan.task(number).driver;
        if state.task(number).is_running() && !machine.fitness.is_driver_down(kind) {
            let (driver, id) = (drivers.get(kind), state.run_id(number));
            let Ok(told) = tokio::time::timeout_at(deadline, driver.storage(&id, device)).await else { break };
            all.add(told.unwrap_or_default());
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
        assert_eq!(size_mb(&holder, &successor(5000, holder.plan.id)), 5000);
        assert_eq!(size_mb(&holder, &successor(10, holder.plan.id)), 300);
        assert_eq!(size_mb(&holder, &successor(5000, AllocId::MIN)), 300);
    }
}

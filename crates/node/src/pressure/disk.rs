//! Watches the disks that allocations write to, and frees one that is running out.
//!
//! Invariant: nothing is measured while a disk has room, and nothing is removed unless some allocation is over its size.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tarpan_drivers::{SizeCount, Storage, TreeSize};
use tokio::time::{Instant, timeout};

use super::space::{Space, Supply, Usage};
use crate::agent::Node;
use crate::alloc::{Cell, Stage};
use crate::{artifact, gc};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After a count that found nobody to blame. It is longer after a long count, up to [`COUNT_LIMIT`].
const PAUSE_AFTER_COUNT: Duration = Duration::from_secs(5);
/// After this, a tree that is slow to count no longer puts off the choice among those that are known to be too large.
const COUNT_PATIENCE: Duration = Duration::from_secs(5);
const COUNT_LIMIT: Duration = Duration::from_secs(120);
const DRIVER_PATIENCE: Duration = Duration::from_secs(30);
const DRIVER_CALLS_AT_ONCE: usize = 8;
/// An allocation that takes longer to end does not put off the next choice.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// A file system, known by a directory on it.
struct Volume {
    dir: PathBuf,
    device: u64,
    holds_allocations: bool,
}

impl Volume {
    fn all(node: &Node) -> Vec<Self> {
        let of_drivers = node.config().drivers.iter().filter_map(|kind| node.drivers.get(*kind).storage_dir());
        let dirs = [(node.config().alloc_dir.clone(), true)].into_iter().chain(of_drivers.map(|dir| (dir, false)));
        let found = dirs.filter_map(|(dir, holds_allocations)| {
            Some(Self { device: dir.metadata().ok()?.dev(), dir, holds_allocations })
        });
        let mut volumes: Vec<_> = found.collect();
        volumes.dedup_by_key(|volume| volume.device);
        volumes
    }

    /// What is kept for root does not count as free.
    fn space(&self) -> Space {
        let Ok(stats) = rustix::fs::statvfs(&self.dir) else { return Space::default() };
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Space {
            bytes: Supply { free: bytes(stats.f_bavail), total: bytes(stats.f_blocks) },
            inodes: Supply { free: stats.f_favail, total: stats.f_files },
        }
    }
}

pub(crate) async fn watch_space(node: Arc<Node>) {
    let mut conditions = node.machine.fitness.conditions.subscribe();
    loop {
        let mut pause = Duration::MAX;
        for volume in Volume::all(&node) {
            pause = pause.min(look_at(&node, &volume).await);
        }
        node.roster.until_busy().await;
        // A write that has failed is a reason to look at once.
        let _ = timeout(pause.clamp(SHORTEST_PAUSE, COUNT_LIMIT), conditions.changed()).await;
    }
}

/// Gives the time until the next look.
async fn look_at(node: &Node, volume: &Volume) -> Duration {
    loop {
        if let Some(safe_for) = volume.space().safe_for() {
            return safe_for.min(LONGEST_PAUSE);
        }
        let began = Instant::now();
        if !relieve(node, volume).await {
            return PAUSE_AFTER_COUNT.max(10 * began.elapsed());
        }
    }
}

/// False if nobody is to blame.
async fn relieve(node: &Node, volume: &Volume) -> bool {
    let mut cells = node.roster.all();
    cells.retain(|cell| {
        let progress = &cell.state().progress;
        progress.stage != Stage::Waiting && !progress.overran_disk
    });
    let Some((victim, _)) = find_victim(node, volume, &cells).await else { return false };
    let finished = if volume.holds_allocations { gc::collectable(node) } else { Vec::new() };
    if finished.iter().any(|cell| cell.id == victim.id) {
        node.roster.collect(&victim).await;
        return true;
    }
    for cell in finished {
        if !volume.space().is_short() {
            return true;
        }
        node.roster.collect(&cell).await;
    }
    // Counted again, since time has passed, and a directory that was renamed during a count can be in it twice.
    let Some((victim, why)) = find_victim(node, volume, &[victim]).await else { return false };
    tracing::warn!(alloc = %victim.id, "{why}");
    victim.update(|state| {
        super::fail(state, &why);
        // Its data is for no successor.
        (state.progress.overran_disk, state.progress.gave_disk) = (true, true);
    });
    // Its release removes the directory, unless that was under way or over.
    if timeout(STOP_PATIENCE, victim.until(|state| state.is_released())).await.is_ok()
        && let Err(error) = victim.dir.remove().await
    {
        tracing::warn!(alloc = %victim.id, %error, "cannot remove all of an allocation that filled the disk");
    }
    true
}

/// Counts the allocations in turns, and gives the one that is furthest over its size, with the reason in words.
async fn find_victim(node: &Node, volume: &Volume, cells: &[Arc<Cell>]) -> Option<(Arc<Cell>, String)> {
    if !volume.space().is_short() {
        return None;
    }
    let asking: Vec<_> = cells.iter().map(|cell| storage(node, cell, volume.device)).collect();
    let outside: Vec<Storage> = stream::iter(asking).buffered(DRIVER_CALLS_AT_ONCE).collect().await;
    let mut downloads = artifact::downloads(node.config());
    let count_of = |(cell, outside): (&Arc<Cell>, &Storage)| {
        let mut roots = outside.dirs.clone();
        if volume.holds_allocations {
            roots.extend(downloads.remove(&cell.id).unwrap_or_default());
            roots.push(cell.dir.path().to_owned());
        }
        SizeCount::new(roots)
    };
    let (mut counts, began): (Vec<_>, _) = (cells.iter().zip(&outside).map(count_of).collect(), Instant::now());
    loop {
        for count in std::mem::take(&mut counts) {
            counts.push(if count.is_done() { count } else { count.advance().await.ok()? });
        }
        let is_over = counts.iter().all(SizeCount::is_done) || began.elapsed() >= COUNT_LIMIT;
        if !is_over && began.elapsed() < COUNT_PATIENCE {
            continue;
        }
        let usage = |((cell, count), outside): ((&Arc<Cell>, &SizeCount), &Storage)| Usage {
            used: TreeSize { bytes: count.so_far().bytes.saturating_add(outside.bytes), ..count.so_far() },
            size_mb: cell.state().plan.group().ephemeral_disk.size_mb.into(),
        };
        let (usages, space): (Vec<_>, _) =
            (cells.iter().zip(&counts).zip(&outside).map(usage).collect(), volume.space());
        let victim = space.victim(&usages).map(|at| (cells[at].clone(), space.explain(usages[at])));
        if victim.is_some() || is_over || !space.is_short() {
            return victim;
        }
    }
}

/// What a driver cannot tell in time is left out.
async fn storage(node: &Node, cell: &Cell, device: u64) -> Storage {
    let (state, deadline, mut all) = (cell.state(), Instant::now() + DRIVER_PATIENCE, Storage::default());
    for number in 0..state.progress.tasks.len() {
        let kind = state.plan.task(number).driver;
        if state.task(number).is_running() && !node.machine.fitness.is_driver_down(kind) {
            let (driver, id) = (node.drivers.get(kind), state.run_id(number));
            let Ok(told) = tokio::time::timeout_at(deadline, driver.storage(&id, device)).await else { break };
            let Storage { dirs, bytes } = told.unwrap_or_default();
            all.dirs.extend(dirs);
            all.bytes = all.bytes.saturating_add(bytes);
        }
    }
    all
}

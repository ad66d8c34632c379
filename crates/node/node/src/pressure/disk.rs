//! Watches the disks that allocations write to, and frees space on one that they are about to fill.
//!
//! Invariant: nothing is counted while a disk has room or its usage is steady, and nothing is removed unless an
//! allocation is at fault. Sticky data survives a first eviction.

use std::collections::BTreeMap;
use std::time::Duration;

use tarpan_driver_api::Drivers;
use tarpan_model::task_state::TaskEventType;
use tokio::time::{Instant, timeout};

use super::space::DiskUsage;
use super::usage::{COUNT_LIMIT, Counter, Filesystem, History, Sample, count};
use crate::alloc::{AllocCell, Stage};
use crate::allocations::Allocations;
use crate::gc;
use crate::machine::Machine;

const PAUSE: Duration = Duration::from_secs(1);
/// After a count of a full disk that found no allocation at fault. It is longer after a long count, up to
/// [`COUNT_LIMIT`].
const PAUSE_AFTER_COUNT: Duration = Duration::from_secs(5);
/// For the space to show as free. btrfs commits every 30 seconds.
const PAUSE_AFTER_REMOVAL: Duration = Duration::from_secs(2);
const PAUSE_FOR_COMMIT: Duration = Duration::from_secs(35);
/// An allocation that takes longer to stop does not delay the next eviction.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// A disk that is short of its reserve.
struct ShortDisk {
    last_sample: Sample,
    next_count: Instant,
    history: History,
}

pub(crate) async fn watch_space(machine: &Machine, drivers: &dyn Drivers, allocations: &Allocations) {
    let counter = Counter { machine, drivers, allocations };
    let (mut updates, mut short) = (machine.conditions.subscribe(), BTreeMap::new());
    loop {
        for filesystem in Filesystem::all(&machine.config, drivers) {
            let now = Sample::of(&filesystem);
            if !now.space.is_short() {
                short.remove(&filesystem.device);
                continue;
            }
            let new = || ShortDisk { last_sample: now, next_count: now.at, history: History::default() };
            Box::pin(check_filesystem(counter, &filesystem, now, short.entry(filesystem.device).or_insert_with(new)))
                .await;
        }
        // Keep checking while an evicted allocation leaves the disk full, even if nothing runs.
        if short.values().all(|disk| disk.history.evicted.is_empty() || !disk.last_sample.space.is_nearly_full()) {
            allocations.until_busy().await;
        }
        // A failed write triggers a check at once.
        let _ = timeout(PAUSE, updates.changed()).await;
    }
}

async fn check_filesystem(counter: Counter<'_>, filesystem: &Filesystem, now: Sample, disk: &mut ShortDisk) {
    let is_filling = now.space.is_filling(now.growth_since(&disk.last_sample));
    disk.last_sample = now;
    if now.at < disk.next_count || !(is_filling || now.space.is_nearly_full() || now.space.has_refused_task) {
        return;
    }
    let has_removed = free_space(counter, filesystem, &mut disk.history).await;
    let spent = now.at.elapsed();
    let pause = match (has_removed, is_filling) {
        (true, _) if filesystem.frees_late() => PAUSE_FOR_COMMIT,
        (true, _) => PAUSE_AFTER_REMOVAL,
        (false, true) => spent.max(PAUSE / 2),
        (false, false) => PAUSE_AFTER_COUNT.max(10 * spent),
    };
    disk.next_count = Instant::now() + pause.min(COUNT_LIMIT);
}

/// False if no allocation is at fault.
async fn free_space(counter: Counter<'_>, filesystem: &Filesystem, history: &mut History) -> bool {
    let allocations = counter.allocations;
    let mut cells = allocations.all();
    history.evicted.retain(|disk| cells.iter().any(|cell| cell.state().assignment.disk_id() == *disk));
    history.hiding.retain(|id| cells.iter().any(|cell| cell.id == *id));
    cells.retain(|cell| {
        let progress = &cell.state().progress;
        progress.stage != Stage::Waiting && !progress.overran_disk
    });
    let has_victim = |usages: &[DiskUsage]| filesystem.space().victim(usages).is_some();
    let Some(mut usages) = count(counter, filesystem, &cells, history, has_victim).await else { return false };
    let Some(suspect) = filesystem.space().victim(&usages) else {
        let counted = cells.iter().zip(&usages).filter(|(_, usage)| usage.is_counted);
        history.last_count =
            Some((Sample::of(filesystem), counted.map(|(cell, usage)| (cell.id, usage.used)).collect()));
        return false;
    };
    let finished = if filesystem.holds_allocations { gc::collectable(allocations) } else { Vec::new() };
    let cell = &cells[suspect.at];
    if finished.iter().any(|finished| finished.id == cell.id) {
        allocations.collect(cell).await;
        return true;
    }
    let awaits_commit = !finished.is_empty() && filesystem.frees_late();
    for cell in finished {
        if !filesystem.space().is_short() {
            return true;
        }
        allocations.collect(&cell).await;
    }
    if awaits_commit && !std::mem::replace(&mut history.has_awaited_commit, true) {
        return true;
    }
    // Counted again, since time has passed, and a directory that was renamed during a count can be in it twice.
    let first = usages[suspect.at].used;
    let is_as_large = |again: &[DiskUsage]| again[0].used.bytes >= first.bytes && again[0].used.files >= first.files;
    let again = count(counter, filesystem, std::slice::from_ref(cell), history, is_as_large).await;
    let Some(again) = again.and_then(|mut again| again.pop()) else { return false };
    usages[suspect.at] = again;
    let space = filesystem.space();
    let Some(victim) = space.victim(&usages).filter(|victim| victim.at == suspect.at) else { return false };
    if victim.is_for_hidden_files {
        stop(cell, &space.explain(victim, &usages), true).await;
        return true;
    }
    let state = cell.state();
    let is_sticky = state.assignment.has_sticky_disk() && !state.progress.gave_disk;
    // Removing the sticky data would free nothing on another file system.
    let keeps_data = is_sticky && !(victim.loses_sticky_data && filesystem.holds_allocations);
    if keeps_data && filesystem.holds_allocations {
        history.evicted.insert(state.assignment.disk_id());
    }
    history.has_awaited_commit = false;
    let outcome = match (is_sticky, keeps_data) {
        (false, _) => "Its files are removed",
        (true, true) => "Its sticky data is kept, and its other files are removed",
        (true, false) => "Stopping it was not enough, so its sticky data is removed",
    };
    evict(cell, &format!("{}. {outcome}", space.explain(victim, &usages)), keeps_data).await;
    true
}

/// False if it does not stop within [`STOP_TIMEOUT`].
async fn stop(cell: &AllocCell, why: &str, keeps_data: bool) -> bool {
    tracing::warn!(alloc = %cell.id, "{why}");
    cell.update(|state| {
        if !super::fail(state, why) {
            state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Killing, why));
        }
        if !keeps_data {
            (state.progress.overran_disk, state.progress.gave_disk) = (true, true);
        }
    });
    timeout(STOP_TIMEOUT, cell.until(|state| state.is_released())).await.is_ok()
}

async fn evict(cell: &AllocCell, why: &str, keeps_data: bool) {
    if !stop(cell, why, keeps_data).await {
        return;
    }
    // Its release removes the whole directory, but may have been under way or finished already.
    let removed = if keeps_data { cell.dir.remove_all_but_sticky().await } else { cell.dir.remove().await };
    if let Err(error) = removed {
        tracing::warn!(alloc = %cell.id, %error, "cannot remove all of an allocation that filled the disk");
    }
}

//! Detects when the node's directories stop being writable, and when they recover.
//!
//! Invariant: the node takes new work again only once every allocation's state is saved.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use tokio::time::{sleep, timeout};

use super::Machine;
use crate::allocations::Allocations;
use crate::health::ProblemSource;

const INTERVAL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
/// Room enough to start a task.
const PROBE_BYTES: usize = 64 << 10;

pub(crate) async fn watch_disk(machine: &Arc<Machine>, allocations: &Allocations) {
    let (conditions, config) = (&machine.conditions, &machine.config);
    let mut is_recheck_due = false;
    loop {
        let looks_full = [&config.state_dir, &config.alloc_dir].into_iter().any(|dir| has_room(dir).is_err());
        if is_recheck_due || looks_full || conditions.is_disk_down() {
            let problem = find_problem(machine, allocations).await;
            publish(machine, problem);
            sleep(RETRY).await;
        }
        is_recheck_due =
            conditions.is_disk_down() || timeout(INTERVAL, conditions.disk_recheck.notified()).await.is_ok();
    }
}

/// Call after a failure. Returns whether the disk is down.
pub(crate) async fn examine_disk(machine: &Arc<Machine>, allocations: &Allocations) -> bool {
    if !machine.conditions.is_disk_down()
        && let Some(why) = find_problem(machine, allocations).await
    {
        publish(machine, Some(why));
        machine.conditions.recheck_disk();
    }
    machine.conditions.is_disk_down()
}

async fn find_problem(machine: &Arc<Machine>, allocations: &Allocations) -> Option<String> {
    let (machine, cells) = (machine.clone(), allocations.all());
    // No environment has an empty name, so this takes no environment's turn.
    let syncs = machine.syncs.of("".into());
    let probing = syncs.run(move || {
        let named = |dir: &Path, error| io::Error::other(format!("cannot write to {}: {error}", dir.display()));
        let (state_dir, alloc_dir) = (&machine.config.state_dir, &machine.config.alloc_dir);
        // Save the journals before probing, since they need the remaining space most.
        let saved = cells.iter().map(|cell| cell.save()).fold(Ok(()), Result::and);
        saved.map_err(|error| named(state_dir, error))?;
        [state_dir, alloc_dir].into_iter().try_for_each(|dir| probe(dir).map_err(|error| named(dir, error)))
    });
    probing.await.err().map(|error| error.to_string())
}

fn publish(machine: &Machine, problem: Option<String>) {
    let was_down = machine.conditions.is_disk_down();
    machine.change_info(|info| info.unfit.clone_from(&problem));
    machine
        .config
        .health
        .set(ProblemSource::Disk, problem.as_ref().map(|why| format!("the node takes no new work: {why}")));
    machine.conditions.set_disk(problem.as_deref());
    match (was_down, problem) {
        (false, Some(why)) => tracing::error!(error = why, "the node takes no new work until its disk takes writes"),
        (true, None) => tracing::info!("the disk takes writes again, and the node new work"),
        (false, None) | (true, Some(_)) => {}
    }
    if !machine.conditions.is_disk_down() {
        // Sweep the runs that were kept because their ends could not be saved.
        machine.config.drivers.iter().for_each(|kind| machine.conditions.recheck_driver(*kind));
    }
}

/// The blocks reserved for root do not count, since tasks of other users cannot use them.
fn has_room(dir: &Path) -> io::Result<()> {
    let Ok(disk) = rustix::fs::statvfs(dir) else { return Ok(()) };
    let is_full = (disk.f_blocks > 0 && disk.f_bavail == 0) || (disk.f_files > 0 && disk.f_favail == 0);
    if is_full { Err(Errno::NOSPC.into()) } else { Ok(()) }
}

fn probe(dir: &Path) -> io::Result<()> {
    has_room(dir)?;
    let path = dir.join(".probe");
    let mut file = File::create(&path)?;
    // Another probe may have removed it.
    let _ = fs::remove_file(path);
    file.write_all(&vec![1; PROBE_BYTES])?;
    file.sync_data()
}

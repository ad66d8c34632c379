//! Chooses the allocations to evict from a node, to make room for one of a much higher priority.
//!
//! Invariant: no victim could be spared, and none is taken while evicting those of a lower priority would do.

use tarpan_model::{job::Job, resources::Amount};

use super::{ProposedUsage, proposed::steps_to_move, request::ResourceRequest};
use crate::{fleet::NodeHandle, reconcile::Alloc};

/// A job evicts only allocations whose priority is at least this far below its own.
const PRIORITY_GAP: u32 = 10;

/// `None` if evicting all that `job` may evict would not be enough.
pub(super) fn victims<'a>(
    job: &Job,
    request: &ResourceRequest<'_>,
    proposed: &ProposedUsage<'a>,
    handle: NodeHandle,
) -> Option<Vec<Alloc<'a>>> {
    let fleet = proposed.fleet;
    let highest = job.priority.checked_sub(PRIORITY_GAP)?;
    fleet.lowest_priority(handle, request.meter).filter(|lowest| *lowest <= highest)?;
    let node = &fleet[handle].node.info;
    let is_own = |alloc: Alloc<'_>| alloc.job_key.id == job.id && alloc.job_key.namespace == job.namespace;
    let on_node = fleet.view().allocs_on(node.id).take_while(|_| request.meter.spend(2));
    let mut victims: Vec<_> =
        on_node.filter(|it| it.job.priority <= highest && proposed.holds(it) && !is_own(it)).collect();

    request.meter.spend(victims.iter().map(|alloc| 3 * steps_to_move(alloc)).sum()).then_some(())?;
    let mut usage = proposed.usage(handle).clone();
    let missing = usage.amount + request.amount_on(node) - node.capacity();
    victims.iter().for_each(|alloc| usage.remove(&alloc.reservation));
    request.fits(node, &usage).ok()?;
    // Spare whatever can be spared: the most important first, and among equals those least like what is missing.
    victims.sort_by_cached_key(|it| std::cmp::Reverse((it.job.priority, distance(it.reservation.amount, missing))));
    victims.retain(|alloc| {
        usage.add(&alloc.reservation);
        let needed = request.fits(node, &usage).is_err();
        if needed {
            usage.remove(&alloc.reservation);
        }
        needed
    });
    Some(victims)
}

/// In thousandths of what is missing, summed over the resources that are.
fn distance(held: Amount, missing: Amount) -> u64 {
    let pairs = [(held.cpu, missing.cpu), (held.memory_mb, missing.memory_mb), (held.disk_mb, missing.disk_mb)];
    let parts = pairs
        .into_iter()
        .filter_map(|(held, missing)| held.abs_diff(missing).saturating_mul(1000).checked_div(missing));
    parts.fold(0, u64::saturating_add)
}

//! Delays a new allocation until its predecessors on this node have released their resources.
//!
//! The servers reassign an allocation's ports and cores as soon as they ask it to stop, before it has stopped.

use std::sync::Arc;

use tarpan_model::alloc::AllocRecord;
use tarpan_model::task_state::TaskEventType;

use super::AllocCell;
use crate::allocations::Allocations;

/// Whether `new` replaces or preempts `old`, or was given something that `old` held.
fn follows(new: &AllocRecord, old: &AllocRecord) -> bool {
    let (ours, theirs) = (&new.reservation, &old.reservation);
    let mut ports = ours.ports.iter().flat_map(|port| theirs.ports.iter().map(move |other| (port, other)));
    let same_port = ports.any(|(a, b)| {
        let same_address = a.host_ip == b.host_ip || a.host_ip.is_unspecified() || b.host_ip.is_unspecified();
        a.value == b.value && same_address && !a.shared && !b.shared
    });
    let same_core = ours.cores.iter().any(|held| theirs.cores.iter().any(|other| held.core == other.core));
    same_port || same_core || new.lineage().previous == Some(old.id) || new.lineage().preempted.contains(&old.id)
}

/// A predecessor's stop may arrive after the new allocation, so one that still runs is waited for too. This cannot
/// deadlock: the servers want at most one of two such allocations, and the other stops waiting when its stop arrives.
pub(super) async fn wait(allocations: &Allocations, cell: &AllocCell) {
    let own = cell.state();
    let is_ahead = |other: &Arc<AllocCell>| {
        let state = other.state();
        other.id != cell.id
            && !state.is_released()
            && (follows(&own.assignment, &state.assignment) || own.inherits_from(&state))
    };
    for other in allocations.all().into_iter().filter(is_ahead) {
        cell.update(|state| {
            let message = format!("Waiting for allocation {} to stop", other.id.short());
            state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Setup, &message));
        });
        let listener = other.listen();
        // The stream ends only when the allocation is destroyed, which is after its release.
        while listener.recv().await.is_some_and(|state| !state.is_released()) {}
    }
}

#[cfg(test)]
mod tests {
    use tarpan_model::id::AllocId;
    use tarpan_model::resources::{ReservedCore, ReservedPort};

    use super::*;

    fn holding(id: u128, ip: &str, value: u16, core: u16) -> AllocRecord {
        let mut record = AllocRecord { id: AllocId::from_u128(id), ..AllocRecord::default() };
        let port = ReservedPort { label: "p".into(), host_ip: ip.parse().unwrap(), value, to: None, shared: false };
        record.reservation.ports.push(port);
        record.reservation.cores.push(ReservedCore { task: "t".into(), core });
        record
    }

    #[test]
    fn an_allocation_follows_those_whose_place_ports_or_cores_it_has() {
        let old = holding(1, "10.0.0.1", 80, 0);
        assert!(follows(&holding(2, "10.0.0.1", 80, 1), &old));
        assert!(follows(&holding(2, "0.0.0.0", 80, 1), &old));
        assert!(follows(&holding(2, "10.0.0.1", 81, 0), &old));
        let mut apart = holding(2, "10.0.0.2", 80, 1);
        assert!(!follows(&apart, &old));
        apart.lineage_mut().preempted.push(old.id);
        assert!(follows(&apart, &old));
    }
}

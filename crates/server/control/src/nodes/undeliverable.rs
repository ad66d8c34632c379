//! Allocations that are too large to send to their node, and how a server fails them.

use tarpan_model::{
    alloc::{AllocReport, Allocation, ClientStatus, Observed},
    task_state::{TaskEvent, TaskEventType, TaskPhase, TaskState},
    time::Timestamp,
};

/// For an allocation with its job.
pub(super) const MAX_BYTES: usize = 60 << 20;
/// For the memory that an environment's jobs take on one node. The scheduler bounds what updates in place add.
pub(super) const MAX_WEIGHT: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum TooLarge {
    #[error("The job is larger than the {} MiB that can be sent to a node", MAX_BYTES >> 20)]
    ForMessage,
    #[error("The jobs of this environment would take more than {} MiB of the node's memory", MAX_WEIGHT >> 20)]
    ForNode,
}

/// Fails an allocation that cannot be sent, in the place of its node.
pub(super) fn undeliverable(alloc: &Allocation, why: TooLarge, now: Timestamp) -> AllocReport {
    let event = TaskEvent {
        kind: TaskEventType::SetupFailure,
        time: now,
        message: why.to_string(),
        fails_task: true,
        ..TaskEvent::default()
    };
    let tasks = alloc.task_group().into_iter().flat_map(|group| &group.tasks).map(|task| TaskState {
        name: task.name.clone(),
        phase: TaskPhase::Dead,
        failed: true,
        finished_at: Some(now),
        events: vec![event.clone()],
        ..TaskState::default()
    });
    let observed = Observed { status: ClientStatus::Failed, tasks: tasks.collect(), ..Observed::default() };
    AllocReport { id: alloc.id, observed, ..AllocReport::default() }
}

/// A server failed it and took it from its node, which has no files of it.
pub(super) fn was_refused(alloc: &Allocation) -> bool {
    let events = alloc.observed.tasks.iter().flat_map(|task| &task.events);
    let mut failures = events.filter(|event| event.kind == TaskEventType::SetupFailure);
    failures.any(|event| event.message == TooLarge::ForNode.to_string())
}

//! Gives each allocation a worker: those in the journals at the start, and those that a server sends.
//!
//! Invariant: an allocation that has finished here, or that the servers consider finished, is never started.

use std::sync::Arc;

use tarpan_crash::{Work, WorkSpan, instrument};
use tarpan_driver_api::Drivers;
use tarpan_kit::{Exit, Supervisor};
use tarpan_model::alloc::{Allocation, ClientStatus};
use tarpan_model::id::AllocId;
use tarpan_model::task_state::TaskEventType;

use super::runner::AllocRunner;
use super::{AllocCell, AllocState, Assignment, Journal, recovery};
use crate::allocations::Allocations;
use crate::machine::Machine;
use crate::provision::alloc::{node_address, published_ports};
use crate::provision::{AllocCx, Provisions};
use crate::uplink::Uplink;
use crate::{NodeError, artifact};

/// What one push from a server changes.
pub(crate) struct AssignmentChanges {
    /// Each with whether it was sent before on this connection.
    pub allocs: Vec<(Allocation, bool)>,
    pub forgotten: Vec<AllocId>,
}

pub(crate) struct Workers {
    supervisor: Supervisor<AllocId>,
    provisions: Arc<Provisions>,
    machine: Arc<Machine>,
    drivers: Arc<dyn Drivers>,
    allocations: Arc<Allocations>,
    uplink: Arc<Uplink>,
}

impl Workers {
    pub fn new(
        machine: Arc<Machine>,
        drivers: Arc<dyn Drivers>,
        allocations: Arc<Allocations>,
        uplink: Arc<Uplink>,
    ) -> Self {
        let (supervisor, provisions) = (Supervisor::new("allocations"), Arc::default());
        Self { supervisor, provisions, machine, drivers, allocations, uplink }
    }

    /// Restores the allocations of the previous agent.
    pub fn restore(&self) -> Result<(), NodeError> {
        let (states, lost) = Journal::load_all(&self.machine)?;
        self.allocations.lost.found(lost);
        artifact::clear_staging(&self.machine.config);
        // All are listed before any runs, so that each finds its predecessors.
        let cells: Vec<_> = states.into_iter().map(|(state, journal)| self.add(state, journal)).collect();
        cells.iter().for_each(|cell| published_ports::restore(self.drivers.firewall(), &cell.state()));
        cells.into_iter().for_each(|cell| self.start(cell));
        Ok(())
    }

    pub fn apply(&self, AssignmentChanges { allocs, forgotten }: AssignmentChanges) {
        for cell in forgotten.into_iter().filter_map(|id| self.allocations.get(id)) {
            cell.update(|state| state.progress.forgotten = true);
        }
        for (alloc, seen_before) in allocs {
            let id = alloc.id;
            let _step = WorkSpan::enter(Work::Allocation(id));
            let reported = self.allocations.get(id).is_none().then(|| alloc.observed.clone());
            let earlier_report = reported.filter(|it| self.allocations.lost.contains(id) || recovery::has_started(it));
            match (Assignment::new(alloc), self.allocations.get(id)) {
                (Err(error), _) => tracing::error!(alloc = %id, %error, "cannot run an allocation"),
                (Ok(assignment), Some(cell)) => cell.update(|state| update_in_place(state, assignment)),
                // It has been collected here, or it ended before it reached this node.
                (Ok(assignment), None)
                    if seen_before || (assignment.status().is_terminal() && earlier_report.is_none()) => {}
                (Ok(assignment), None) => {
                    self.start(self.add_new(recovery::state(assignment, earlier_report, crate::clock::now())))
                }
            }
        }
    }

    /// Stops the workers. Their tasks keep running.
    pub async fn shut_down(&self) {
        if let Err(error) = self.supervisor.shutdown().await {
            tracing::warn!(%error, "the allocations' workers did not stop cleanly");
        }
    }

    fn add_new(&self, state: AllocState) -> Arc<AllocCell> {
        let is_early =
            state.assignment.job.kind.is_batch() && !state.progress.tasks.iter().any(|task| task.is_state_lost);
        let journal = Journal::of(&self.machine, state.assignment.id, is_early);
        self.add(state, journal)
    }

    fn add(&self, state: AllocState, journal: Journal) -> Arc<AllocCell> {
        let _step = WorkSpan::enter(Work::Allocation(state.assignment.id));
        let make = |state| AllocCell::new(self.machine.clone(), state, journal);
        let cell = Arc::new(self.allocations.quarantine.make_cell(&self.machine.config, state, make));
        self.allocations.insert(cell.clone());
        cell
    }

    fn start(&self, cell: Arc<AllocCell>) {
        let (id, allocations, uplink) = (cell.id, self.allocations.clone(), self.uplink.clone());
        let cx = AllocCx::new(cell, self.machine.clone(), self.drivers.clone(), allocations.clone(), uplink.clone());
        let runner = Arc::new(AllocRunner { cx, provisions: self.provisions.clone(), allocations, uplink });
        // Refused only while the agent stops. The next one is sent the allocation again.
        let _ = self.supervisor.start(id, move |cancel| {
            let runner = runner.clone();
            async move {
                let running = instrument(Work::Allocation(id), || runner.run());
                Ok(cancel.run_until_cancelled(running).await.map_or(Exit::Stopped, |()| Exit::Finished))
            }
        });
    }
}

fn update_in_place(state: &mut AllocState, mut assignment: Assignment) {
    state.confirmed = true;
    if assignment.status() == ClientStatus::Unknown && state.assignment.status() != ClientStatus::Unknown {
        state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Reconnected, "Client reconnected"));
    }
    if assignment.task_names() != state.assignment.task_names() {
        // A version with other tasks cannot be applied in place. The rest of the update still applies, above all a
        // stop.
        let mut alloc = Allocation::clone(&assignment);
        alloc.set_job(state.assignment.job.clone());
        let Ok(same_job) = Assignment::new(alloc) else { return };
        assignment = same_job;
    }
    node_address::note_moved_ports(state, &assignment);
    state.assignment = Arc::new(assignment);
}

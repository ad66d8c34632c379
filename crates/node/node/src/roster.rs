//! The allocations that this node has, each with its worker.
//!
//! Invariant: an allocation that has finished here, or that the servers hold to be finished, is never started.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_crash::{Work, WorkSpan, instrument};
use tarpan_drivers::TaskId;
use tarpan_kit::{Exit, Supervisor};
use tarpan_model::alloc::{Allocation, ClientStatus};
use tarpan_model::id::AllocId;
use tarpan_model::task_state::TaskEventType;
use tarpan_model::time::Timestamp;
use tokio::sync::Notify;

use crate::agent::Node;
use crate::alloc::{self, AllocState, Cell, Journal, Plan, Quarantine};
use crate::mislaid::Mislaid;
use crate::{NodeConfig, NodeError, artifact};

pub(crate) struct Roster {
    cells: Mutex<BTreeMap<AllocId, Arc<Cell>>>,
    workers: Supervisor<AllocId>,
    /// An allocation has finished, and the servers know.
    pub finished: Notify,
    pub mislaid: Mislaid,
    pub quarantine: Quarantine,
    removed: Notify,
    arrived: Notify,
}

/// What one push from a server changes.
pub(crate) struct Changes {
    /// Each with whether this connection has carried it before.
    pub allocs: Vec<(Allocation, bool)>,
    pub forgotten: Vec<AllocId>,
}

impl Roster {
    pub fn new(config: &NodeConfig) -> Self {
        Self {
            cells: Mutex::default(),
            workers: Supervisor::new("allocations"),
            finished: Notify::new(),
            mislaid: Mislaid::default(),
            quarantine: Quarantine::new(config),
            removed: Notify::new(),
            arrived: Notify::new(),
        }
    }

    pub fn get(&self, id: AllocId) -> Option<Arc<Cell>> {
        self.cells.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Cell>> {
        self.cells.lock().values().cloned().collect()
    }

    /// Takes out the runs that the drivers should have, or may have soon.
    pub fn drop_claimed(&self, runs: &mut Vec<TaskId>) {
        // First, since an allocation gets its cell before it stops being mislaid.
        runs.retain(|run| !self.mislaid.claims(run));
        let mut current = BTreeSet::new();
        for (state, is_saved) in self.all().iter().map(|cell| cell.state_and_whether_saved()) {
            // Until the journal says how a run ended, only its driver does.
            if !is_saved || state.progress.tasks.iter().any(|task| task.is_mislaid) {
                let alloc = state.plan.id.to_string();
                runs.retain(|run| !run.is_of(&alloc));
            }
            let alive = (0..state.progress.tasks.len()).filter(|number| !state.task(*number).is_dead());
            current.extend(alive.map(|number| state.run_id(number)));
        }
        runs.retain(|run| !current.contains(run));
    }

    pub fn remove(&self, id: AllocId) {
        self.cells.lock().remove(&id);
        self.removed.notify_waiters();
    }

    /// Has a finished allocation's directory removed, and waits until it is.
    pub async fn collect(&self, cell: &Cell) {
        cell.update(|state| state.discard = true);
        self.until(|cells| !cells.contains_key(&cell.id)).await;
    }

    /// Waits until some allocation has not finished. Cancel-safe.
    pub async fn until_busy(&self) {
        loop {
            let arrived = self.arrived.notified();
            if self.all().iter().any(|cell| !cell.state().is_released()) {
                return;
            }
            arrived.await;
        }
    }

    /// Stops everything in haste, and waits until nothing is left.
    pub async fn abandon_all(&self) {
        for cell in self.all() {
            cell.update(|state| (state.progress.forgotten, state.progress.abandoned) = (true, true));
        }
        self.until(BTreeMap::is_empty).await;
    }

    async fn until(&self, done: impl Fn(&BTreeMap<AllocId, Arc<Cell>>) -> bool) {
        loop {
            let removed = self.removed.notified();
            if done(&self.cells.lock()) {
                return;
            }
            removed.await;
        }
    }

    /// Ends the workers. Their tasks go on.
    pub async fn shut_down(&self) {
        if let Err(error) = self.workers.shutdown().await {
            tracing::warn!(%error, "the allocations' workers did not stop cleanly");
        }
    }
}

/// Takes up the allocations of the agent before this one.
pub(crate) fn restore(node: &Arc<Node>) -> Result<(), NodeError> {
    let (states, mislaid) = Journal::load_all(&node.machine)?;
    node.roster.mislaid.found(mislaid);
    artifact::clear_staging(node.config());
    // All are listed before any runs, so that each finds its predecessors.
    let cells: Vec<_> = states.into_iter().map(|(state, journal)| enlist_with(node, state, journal)).collect();
    cells.iter().for_each(|cell| crate::firewall::recall(node, &cell.state()));
    cells.into_iter().for_each(|cell| launch(node, cell));
    Ok(())
}

pub(crate) fn apply(node: &Arc<Node>, Changes { allocs, forgotten }: Changes) {
    for cell in forgotten.into_iter().filter_map(|id| node.roster.get(id)) {
        cell.update(|state| state.progress.forgotten = true);
    }
    for (alloc, seen_before) in allocs {
        let id = alloc.id;
        let _step = WorkSpan::enter(Work::Allocation(id));
        let reported = node.roster.get(id).is_none().then(|| alloc.observed.clone());
        let traces = reported.filter(|it| node.roster.mislaid.contains(id) || alloc::salvage::has_begun(it));
        match (Plan::new(alloc), node.roster.get(id)) {
            (Err(error), _) => tracing::error!(alloc = %id, %error, "cannot run an allocation"),
            (Ok(plan), Some(cell)) => cell.update(|state| replan(state, plan)),
            // It has been collected here, or it ended before this node could hear of it.
            (Ok(plan), None) if seen_before || (plan.status().is_terminal() && traces.is_none()) => {}
            (Ok(plan), None) => launch(node, enlist(node, alloc::salvage::state(plan, traces, Timestamp::now()))),
        }
    }
}

fn replan(state: &mut AllocState, mut plan: Plan) {
    state.confirmed = true;
    if plan.status() == ClientStatus::Unknown && state.plan.status() != ClientStatus::Unknown {
        state.progress.tasks.iter_mut().for_each(|task| task.note(TaskEventType::Reconnected, "Client reconnected"));
    }
    if plan.task_names() != state.plan.task_names() {
        // Such a version cannot be taken in place. All else that the servers say still counts, above all a stop.
        let mut alloc = Allocation::clone(&plan);
        alloc.set_job(state.plan.job.clone());
        let Ok(same_job) = Plan::new(alloc) else { return };
        plan = same_job;
    }
    alloc::readdress::note(state, &plan);
    state.plan = Arc::new(plan);
}

fn enlist(node: &Node, state: AllocState) -> Arc<Cell> {
    let is_early = state.plan.job.kind.is_batch() && !state.progress.tasks.iter().any(|task| task.is_mislaid);
    let journal = Journal::of(&node.machine, state.plan.id, is_early);
    enlist_with(node, state, journal)
}

fn enlist_with(node: &Node, state: AllocState, journal: Journal) -> Arc<Cell> {
    let _step = WorkSpan::enter(Work::Allocation(state.plan.id));
    let make = |state| Cell::new(node.machine.clone(), state, journal);
    let cell = Arc::new(node.roster.quarantine.screen(node.config(), state, make));
    node.roster.cells.lock().insert(cell.id, cell.clone());
    node.roster.arrived.notify_waiters();
    cell
}

fn launch(node: &Arc<Node>, cell: Arc<Cell>) {
    let shared = node.clone();
    // Refused only while the agent stops. The next one is sent the allocation again.
    let _ = node.roster.workers.start(cell.id, move |cancel| {
        let (node, cell) = (shared.clone(), cell.clone());
        async move {
            let running = instrument(Work::Allocation(cell.id), || alloc::run(node, cell));
            Ok(cancel.run_until_cancelled(running).await.map_or(Exit::Stopped, |()| Exit::Finished))
        }
    });
}

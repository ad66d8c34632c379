//! The context that a provision is given.
//!
//! Invariant: through it a provision can neither start nor remove an allocation, nor control the link.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tarpan_driver_api::Drivers;
use tarpan_driver_spec::DriverKind;
use tarpan_link::{Answer, Query};
use tarpan_model::id::TaskName;
use tarpan_model::job::Task;
use tarpan_model::task_state::TaskEventType;
use tokio::time::timeout;

use crate::NodeConfig;
use crate::alloc::{AllocCell, AllocState, Assignment, Users};
use crate::allocations::Allocations;
use crate::files::TaskPath;
use crate::machine::{self, Machine};
use crate::uplink::{QueryWatch, Uplink};

/// How long a stop waits for the servers to take services out of the catalogue.
const WITHDRAWAL_WAIT: Duration = Duration::from_secs(2);

/// One allocation, and the machine that it runs on.
#[derive(Clone)]
pub(crate) struct AllocCx {
    pub cell: Arc<AllocCell>,
    pub machine: Arc<Machine>,
    pub drivers: Arc<dyn Drivers>,
    allocations: Arc<Allocations>,
    uplink: Arc<Uplink>,
}

impl AllocCx {
    pub fn new(
        cell: Arc<AllocCell>,
        machine: Arc<Machine>,
        drivers: Arc<dyn Drivers>,
        allocations: Arc<Allocations>,
        uplink: Arc<Uplink>,
    ) -> Self {
        Self { cell, machine, drivers, allocations, uplink }
    }

    pub fn state(&self) -> Arc<AllocState> {
        self.cell.state()
    }

    pub fn config(&self) -> &NodeConfig {
        &self.machine.config
    }

    pub fn users(&self) -> Users {
        Users::of(&self.machine, &self.cell)
    }

    /// The node's allocations, this one included.
    pub fn all_allocations(&self) -> Vec<Arc<AllocCell>> {
        self.allocations.all()
    }

    /// Call after a failure. Returns whether the disk is down.
    pub async fn examine_disk(&self) -> bool {
        machine::examine_disk(&self.machine, &self.allocations).await
    }

    /// Call after a failure. Returns whether the driver is down.
    pub async fn examine_driver(&self, kind: DriverKind) -> bool {
        machine::examine_driver(&self.machine, &*self.drivers, kind).await
    }

    /// Follows a query on the servers, with the task's permissions. `deliver` gets each answer, and must not block.
    pub fn watch(&self, task: TaskName, query: Query, deliver: impl Fn(Answer) + Send + Sync + 'static) -> QueryWatch {
        self.uplink.watches.add(self.cell.id, task, query, deliver)
    }

    /// Returns when no server has been heard from for `limit`. Cancel-safe.
    pub async fn until_disconnected_for(&self, limit: Duration) {
        self.uplink.down_for(limit).await;
    }

    /// Returns when no server is available to give a restart its turn. Cancel-safe.
    pub async fn until_uncoordinated(&self, splay: impl Fn() -> Duration) {
        self.uplink.until_uncoordinated(splay).await;
    }

    /// Waits until the servers have stored the present state, in which stopping tasks have no services.
    pub async fn until_services_withdrawn(&self) {
        let state = self.state();
        let has_services = !state.assignment.group().services.is_empty()
            || state.assignment.tasks().any(|task| !task.services.is_empty());
        if has_services && !state.progress.forgotten && self.uplink.is_up() {
            let mut stored = self.cell.stored.subscribe();
            let _ = timeout(WITHDRAWAL_WAIT, stored.wait_for(|stored| *stored >= state.serial)).await;
        }
    }
}

/// One task of an allocation, with the job version that was current when this was created.
pub(crate) struct TaskCx<'a> {
    alloc: &'a AllocCx,
    assignment: Arc<Assignment>,
    pub number: usize,
}

impl<'a> TaskCx<'a> {
    pub fn new(alloc: &'a AllocCx, number: usize) -> Self {
        Self { alloc, assignment: alloc.state().assignment.clone(), number }
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub fn task(&self) -> &Task {
        self.assignment.task(self.number)
    }

    /// The present state with [`Self::assignment`], for what must not mix two versions of the job.
    pub fn state_of_this_version(&self) -> Arc<AllocState> {
        let mut state = self.state();
        if !Arc::ptr_eq(&state.assignment, &self.assignment) {
            Arc::make_mut(&mut state).assignment = self.assignment.clone();
        }
        state
    }

    /// Adds an event to the task.
    pub fn note(&self, kind: TaskEventType, message: impl Into<String>) {
        self.cell.update(|state| state.task_mut(self.number).note(kind, message));
    }

    /// Resolves a path from the job. It cannot lead out of the task's directory and the shared one.
    pub fn task_path(&self, path: &str) -> io::Result<TaskPath> {
        self.cell.dir.task_path(&self.task().name, self.task().driver.spec().has_own_root(), path)
    }
}

impl Deref for TaskCx<'_> {
    type Target = AllocCx;

    fn deref(&self) -> &AllocCx {
        self.alloc
    }
}

//! A snapshot of one allocation.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarpan_driver_api::TaskId;
use tarpan_model::alloc::{AllocReport, ClientStatus, HealthVerdict, Observed};
use tarpan_model::clock::Anchor;
use tarpan_model::id::{DeploymentId, TaskName};
use tarpan_model::job::Task;
use tarpan_model::service::ServiceInstance;
use tarpan_model::time::{Nanos, Timestamp};

use super::Assignment;
use crate::restarts::{self, Restarts};
use crate::services::Registrations;
use crate::task::TaskRecord;

#[derive(Debug, Clone)]
pub(crate) struct AllocState {
    /// Rises with each change.
    pub serial: u64,
    pub assignment: Arc<Assignment>,
    pub progress: Progress,
    /// A server has sent the assignment since the machine last booted. Until then nothing starts.
    pub confirmed: bool,
    pub registrations: Registrations,
    /// Its directory is to be removed once it has finished.
    pub discard: bool,
    /// The machine's uptime at the last change that this agent made.
    pub changed_at: Option<Nanos>,
}

/// What the node has done so far. It is saved by field name, so a new field needs a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    pub stage: Stage,
    /// Once set, it has no services, and only poststop tasks start.
    #[serde(rename = "ending")]
    pub shutdown_cause: Option<ShutdownCause>,
    /// Nothing more starts, and shutdown delays are skipped.
    pub abandoned: bool,
    /// The servers no longer know it.
    pub forgotten: bool,
    /// Rises when all tasks are to run again from the beginning.
    pub round: u32,
    /// Indexed by task number.
    pub tasks: Vec<TaskRecord>,
    pub services: Vec<ServiceInstance>,
    pub address: Option<IpAddr>,
    #[serde(rename = "trial")]
    pub health_tracking: Option<HealthTracking>,
    /// The addresses of its ports before the node's address changed. Cleared once the tasks have moved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_ports: Vec<SocketAddr>,
    /// It has taken over the sticky data of its predecessors.
    pub took_disk: bool,
    /// A successor has taken over its sticky data, or an eviction has discarded that.
    pub gave_disk: bool,
    /// It exceeded its size on a nearly full disk, so its files are removed as soon as its tasks have ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overran_disk: bool,
    pub restarts: Restarts,
    /// The wall clock that all these timestamps refer to.
    pub anchor: Anchor,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// It waits for predecessors, or its directory and network are being made.
    #[default]
    Waiting,
    Running,
    /// Its services have left the catalogue and the group's delay has passed.
    Killing,
    /// It holds nothing but its directory.
    Released,
}

/// Why an allocation shuts down.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ShutdownCause {
    Stopped,
    /// `stop_on_client_after` has run out.
    Disconnected,
    TaskFailed(TaskName),
    LeaderDead,
    MainTasksDead,
}

/// Health tracking for one deployment, or outside any.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HealthTracking {
    pub deployment: Option<DeploymentId>,
    pub began: Timestamp,
    /// Added to the deadline, for the time in which no agent was running to start or check anything.
    #[serde(rename = "excused")]
    pub deadline_extension: Nanos,
    pub verdict: Option<HealthVerdict>,
}

impl AllocState {
    pub fn new(assignment: Assignment, now: Timestamp) -> Self {
        let tasks = assignment.tasks().map(|task| TaskRecord::received(task.name.clone(), now)).collect();
        Self::resumed(assignment, Progress { tasks, ..Progress::default() }, true)
    }

    /// `progress` has one record for each task of the assignment.
    pub fn resumed(assignment: Assignment, progress: Progress, confirmed: bool) -> Self {
        Self {
            serial: 1,
            assignment: Arc::new(assignment),
            progress,
            confirmed,
            registrations: Registrations::default(),
            discard: false,
            changed_at: None,
        }
    }

    pub fn tasks(&self) -> impl Iterator<Item = (&Task, &TaskRecord)> {
        self.assignment.tasks().zip(&self.progress.tasks)
    }

    pub fn task(&self, number: usize) -> &TaskRecord {
        &self.progress.tasks[number]
    }

    pub fn task_mut(&mut self, number: usize) -> &mut TaskRecord {
        &mut self.progress.tasks[number]
    }

    /// The driver's id for a task's current run, or its next one.
    pub fn run_id(&self, number: usize) -> TaskId {
        TaskId::new(&self.assignment.id.to_string(), &self.assignment.task(number).name, self.task(number).run)
    }

    pub fn is_shutting_down(&self) -> bool {
        self.progress.shutdown_cause.is_some()
    }

    pub fn is_quarantined(&self) -> bool {
        self.progress.tasks.iter().any(|task| task.state.quarantined)
    }

    pub fn is_released(&self) -> bool {
        self.progress.stage == Stage::Released
    }

    /// An allocation is finished only once it is released, so the servers may reassign all its resources.
    pub fn status(&self) -> ClientStatus {
        let mut tasks = self.progress.tasks.iter().map(|task| &task.state);
        match self.is_released() {
            true if tasks.any(|task| task.failed) => ClientStatus::Failed,
            true => ClientStatus::Complete,
            false if self.progress.tasks.iter().any(TaskRecord::is_running) => ClientStatus::Running,
            // It does not go back to pending between two tasks of its life cycle.
            false if self.progress.tasks.iter().any(|task| task.is_dead() && task.started) => ClientStatus::Running,
            false => ClientStatus::Pending,
        }
    }

    pub fn report(&self) -> AllocReport {
        let progress = &self.progress;
        AllocReport {
            id: self.assignment.id,
            observed: Observed {
                status: self.status(),
                tasks: progress.tasks.iter().map(|task| task.state.clone()).collect(),
                services: progress.services.clone(),
                address: progress.address,
                took_disk: progress.took_disk,
                restart: restarts::report(self),
                dependencies: restarts::report_dependencies(self),
            },
            health: progress.health_tracking.and_then(|tracking| tracking.verdict),
            deployment_id: progress.health_tracking.and_then(|tracking| tracking.deployment),
        }
    }
}

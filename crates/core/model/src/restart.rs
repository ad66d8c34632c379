//! Restarts that templates cause, which the allocations of a group take in turns.
//!
//! A node asks in its report, the servers answer in the allocation's record, and the node reports how it went.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    Index,
    alloc::AllocRecord,
    id::{AllocId, ServiceName, TaskName},
    job::{Job, TaskGroup},
    service::ServiceInstance,
    time::Timestamp,
};

words!(RestartPhase {
    Waiting = "waiting",
    UnderWay = "under way",
    Failed = "failed",
});

/// What a node says of an allocation from the change of a template until it is healthy again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestartReport {
    pub phase: RestartPhase,
    /// Only while it waits.
    pub request: RestartTurnRequest,
    /// A template that restarts it lists one of its own services, so it stays in the catalogue.
    pub lists_itself: bool,
    /// Why it has failed, as a sentence.
    pub failure: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestartTurnRequest {
    /// Random, so that the answer to one request never counts for the next.
    pub id: u32,
    /// Rises when a template changes again during the wait.
    pub changes: u32,
}

/// The servers' answer to a request: go ahead, or hold back because restarts are halted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestartTurn {
    pub request: RestartTurnRequest,
    pub granted: bool,
}

impl RestartTurn {
    pub fn grants(self, request: RestartTurnRequest) -> bool {
        self.granted && self.request.id == request.id
    }

    /// A hold is only for the data that was there when it was made.
    pub fn holds(self, request: RestartTurnRequest) -> bool {
        !self.granted && self.request == request
    }
}

/// The failure that has stopped a group's restarts. It is kept with the job, since it outlasts the allocation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RestartHalt {
    pub alloc: AllocId,
    pub failure: String,
    pub index: Index,
    pub time: Timestamp,
}

/// Reported by an allocation that both offers services and restarts when others change, and so may be in a cycle.
///
/// Services that restart each other would do so for ever, since each leaves the catalogue to restart. Within a cycle,
/// restart templates therefore go on seeing the instances that are withdrawn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceDependencies {
    /// The services that each task's restart templates list.
    pub upstreams: BTreeMap<TaskName, BTreeSet<ServiceName>>,
    /// The instances that have left for a restart and are not healthy again yet, as they were before.
    pub withdrawn: Vec<ServiceInstance>,
}

impl Job {
    /// How many allocations of the group may restart at once. `None` if they need not take turns.
    pub fn restart_limit(&self, group: &TaskGroup) -> Option<usize> {
        let has_several = self.kind.is_per_node() || group.count > 1;
        group.rollout().filter(|_| has_several && !self.kind.is_batch()).map(|update| update.max_parallel as usize)
    }
}

impl AllocRecord {
    pub fn restart_phase(&self) -> Option<RestartPhase> {
        self.observed.restart.as_ref().map(|restart| restart.phase)
    }

    /// The request that it has not been given a turn for.
    pub fn waiting_restart(&self) -> Option<&RestartReport> {
        let restart = self.observed.restart.as_deref().filter(|restart| restart.phase == RestartPhase::Waiting)?;
        (!self.restart_turn.is_some_and(|turn| turn.grants(restart.request))).then_some(restart)
    }

    /// It has a turn, or has not recovered from a restart that failed.
    pub fn is_down_for_restart(&self) -> bool {
        self.has_restart_turn() || self.restart_phase() == Some(RestartPhase::Failed)
    }

    pub fn has_restart_turn(&self) -> bool {
        match self.restart_phase() {
            Some(RestartPhase::UnderWay) => true,
            Some(RestartPhase::Waiting) => self.waiting_restart().is_none(),
            Some(RestartPhase::Failed) | None => false,
        }
    }
}

//! Small allocations for tests, written as the JSON of a task group.

use std::sync::Arc;

use serde_json::{Value, json};
use tarpan_model::alloc::Allocation;
use tarpan_model::id::AllocId;
use tarpan_model::task_state::TaskPhase;
use tarpan_model::time::Timestamp;

use super::{AllocState, Assignment, Stage};
use crate::NodeConfig;
use crate::env::Env;
use crate::machine::Machine;
use crate::task::ActiveRun;

pub fn machine() -> (tempfile::TempDir, Machine) {
    let dir = tempfile::tempdir().unwrap();
    let machine = Machine::open(NodeConfig::new(dir.path())).unwrap();
    (dir, machine)
}

pub fn alloc(mut group: Value) -> Allocation {
    group["Name"] = "group".into();
    let job = serde_json::from_value(json!({"ID": "job", "Name": "job", "TaskGroups": [group]})).unwrap();
    Allocation::new(AllocId::from_u128(7), Arc::new(job), "group".into(), 0)
}

/// Set up, with no task started.
pub fn state_of(alloc: Allocation) -> AllocState {
    let mut state = AllocState::new(Assignment::new(alloc).unwrap(), Timestamp(0));
    state.progress.stage = Stage::Running;
    state
}

pub fn state(group: Value) -> AllocState {
    state_of(alloc(group))
}

pub fn start(state: &mut AllocState, task: &str, at: Timestamp) {
    let task = state.task_mut(state.assignment.number_of(task).unwrap());
    (task.state.phase, task.state.started_at, task.started) = (TaskPhase::Running, Some(at), true);
    task.active_run = Some(Arc::new(ActiveRun { env: Env::default(), network: None }));
}

pub fn finish(state: &mut AllocState, task: &str, failed: bool) {
    let task = state.task_mut(state.assignment.number_of(task).unwrap());
    (task.state.phase, task.state.failed) = (TaskPhase::Dead, failed);
}

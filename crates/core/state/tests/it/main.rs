//! Commands against an in-memory state. What needs the scheduler too is simulated in the control crate.

mod addons;
mod clock;
mod effects;
mod job_limits;
mod jobs;
mod launches;
mod limit;
mod restarts;
mod restrictions;
mod sync_status;
mod tables;
mod trust;
mod variables;

use tarpan_model::{
    id::JobKey,
    job::{Job, TaskGroup},
    time::Timestamp,
};
use tarpan_state::ScratchState;

fn cluster() -> ScratchState {
    ScratchState::new(Timestamp::from_unix_seconds(1_000_000), 1)
}

fn key(id: &str) -> JobKey {
    JobKey::new("default", id)
}

fn job(id: &str, count: u32) -> Job {
    let task_groups = vec![TaskGroup { name: "app".into(), count, ..TaskGroup::default() }];
    Job { namespace: "default".into(), id: id.into(), node_pool: "default".into(), task_groups, ..Job::default() }
}

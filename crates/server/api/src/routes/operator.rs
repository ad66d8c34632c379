//! The scheduler's settings, and cluster maintenance.

use serde_json::Value;
use tarpan_state::{Snapshot, command::SetSchedulerConfig};
use tarpan_wire::operator::{SchedulerConfig, SchedulerSettings, SchedulerUpdated};

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, field},
};

pub fn scheduler(_: &Request, state: &Snapshot) -> Result<Reply> {
    let config = state.scheduler_config();
    Reply::json(&SchedulerSettings { scheduler_config: config.into(), index: config.modify_index })
}

pub async fn set_scheduler(request: Request) -> Result<Reply> {
    if field(&request.json()?, "MemoryOversubscriptionEnabled") == Some(&Value::Bool(false)) {
        return Err(Error::invalid("MemoryOversubscriptionEnabled cannot be false: a task's memory_max always counts"));
    }
    let (config, cas) = (request.body::<SchedulerConfig>()?.into(), request.params.parsed("cas")?);
    let (updated, index) = request.submit(SetSchedulerConfig { config, cas }).await?;
    Reply::written(&SchedulerUpdated { updated, index }, index)
}

/// Answers once everything that has ended is gone.
pub async fn collect(request: Request) -> Result<Reply> {
    request.control()?.collect_garbage().await?;
    Reply::done(request.snapshot()?.index())
}

/// Summaries are derived from the allocations, so they are already what this asks for.
pub async fn reconcile_summaries(request: Request) -> Result<Reply> {
    Reply::done(request.snapshot()?.index())
}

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
    Reply::json(&SchedulerSettings { scheduler_config: state.scheduler_config().into() }).map(Reply::repeating_headers)
}

pub async fn set_scheduler(request: Request) -> Result<Reply> {
    let mut config: SchedulerConfig = request.settings_in_body()?;
    // Turning it off by oversight would have tasks killed for memory that their jobs allow them.
    if field(&request.json()?, "MemoryOversubscriptionEnabled").is_none_or(Value::is_null) {
        config.memory_oversubscription_enabled = request.snapshot()?.scheduler_config().memory_oversubscription;
    }
    let (config, cas) = (config.into(), request.params.parsed("cas")?);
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

pub async fn check_vault_upgrade(_: Request) -> Result<Reply> {
    let why = "this checks a move away from Nomad's older way of getting Vault tokens, which Tarpan has never had";
    Err(Error::new(hyper::StatusCode::NOT_IMPLEMENTED, why))
}

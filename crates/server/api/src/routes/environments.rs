//! The routes of environments: namespaces with their lifecycle, quota and workers.

use std::sync::Arc;

use serde_json::Value;
use tarpan_control::Control;
use tarpan_model::{
    environment::{Environment, Life},
    time::Timestamp,
};
use tarpan_state::{
    Snapshot, StateSize,
    command::{DestroyEnvironment, PutEnvironment, Teardown, TeardownStep},
};
use tarpan_wire::{
    Time,
    environment::{self as wire, Amounts, EnvironmentRequest, Worker},
    field_names,
};

use crate::{
    error::{Error, Result},
    listing::{Listing, NamespaceScope},
    reply::Reply,
    request::{Request, field},
};

fn show(control: &Control, state: &Snapshot, environment: &Environment) -> wire::Environment {
    let workers = control.workers(&environment.name).into_iter().map(|report| Worker {
        name: report.key,
        state: report.state.to_string(),
        restarts: report.restarts,
        last_error: report.last_error.map(|error| error.to_string()).unwrap_or_default(),
    });
    let progress = match state.teardown(environment, Timestamp::now()) {
        _ if environment.life == Life::Dead => "stopping its workers".into(),
        Teardown::NotDue { .. } | Teardown::Next(TeardownStep::Expire) => String::new(),
        Teardown::Next(TeardownStep::StopJobs) => "stopping its jobs".into(),
        Teardown::Next(TeardownStep::RemoveRecords) => "removing its records".into(),
        Teardown::Waiting { reason, .. } => reason,
    };
    let StateSize { bytes, limit } = state.state_size(&environment.name);
    wire::Environment {
        name: environment.name.clone(),
        description: environment.description.clone(),
        meta: environment.meta.clone(),
        life: environment.life,
        suspended: environment.suspended,
        ttl: environment.ttl,
        expires_at: environment.expires_at.map(Time),
        quota: environment.quota.into(),
        usage: state.environment_usage(&environment.name).into(),
        max_state_mb: environment.max_state_mb,
        state: wire::StoredState { bytes, limit_bytes: if limit == u64::MAX { 0 } else { limit } },
        workers: workers.collect(),
        progress,
        left_behind: environment.left_behind.clone(),
        create_index: environment.create_index,
        modify_index: environment.modify_index,
    }
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (control, rows) = (request.control()?, state.environments().filter(|it| it.name.starts_with(request.prefix())));
    Listing::new(request, &NamespaceScope::all(request), rows).show(&|row: &Arc<Environment>| show(control, state, row))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    let environment = state.environment(request.name()).ok_or_else(|| Error::not_found("environment"))?;
    Reply::json(&show(request.control()?, state, environment))
}

/// A misspelt limit would be no limit. Every field that a read returns is accepted.
fn refuse_unknown(object: &Value, known: &[&str]) -> Result<()> {
    let mut keys = object.as_object().into_iter().flat_map(|object| object.keys());
    match keys.find(|key| !known.iter().any(|name| name.eq_ignore_ascii_case(key))) {
        Some(key) => Err(Error::invalid(format!("{key:?} is not one of {}", known.join(", ")))),
        None => Ok(()),
    }
}

pub async fn put(request: Request) -> Result<Reply> {
    let json = request.json()?;
    refuse_unknown(&json, field_names::<wire::Environment>())?;
    field(&json, "Quota").map_or(Ok(()), |quota| refuse_unknown(quota, field_names::<Amounts>()))?;
    let EnvironmentRequest { name, description, meta, suspended, ttl, quota, max_state_mb } = request.body()?;
    let is_emptied = field(&json, "Description").is_some_and(|text| text == "");
    let put = PutEnvironment {
        name: request.name_agreeing_with(&name)?.into(),
        exists: request.params.switch("exists")?,
        description: description.or(is_emptied.then(String::new)),
        meta,
        ttl: ttl.map(|ttl| ttl.0),
        cpu: quota.cpu,
        memory_mb: quota.memory_mb,
        allocs: quota.allocs,
        max_state_mb,
        restrictions: None,
        suspended,
    };
    let (environment, index) = request.submit(put).await?;
    Reply::written(&show(request.control()?, &*request.snapshot()?, &environment), index)
}

/// Answers once the teardown has been requested, not once it is done.
pub async fn destroy(request: Request) -> Result<Reply> {
    let destroy = DestroyEnvironment { name: request.name().into(), force: request.params.flag("force")? };
    let (environment, index) = request.submit(destroy).await?;
    Reply::written(&show(request.control()?, &*request.snapshot()?, &environment), index)
}

//! A server's scheduler workers, as Nomad lists them. The leader has one, the planner, and a follower has none.

use hyper::StatusCode;
use serde_json::{Value, json};
use tarpan_model::time::Timestamp;
use tarpan_state::EvalQueue;
use tarpan_wire::Time;

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

const JOB_TYPES: [&str; 4] = ["service", "batch", "system", "sysbatch"];
/// Nomad's scheduler for garbage collection. Here the leader collects without one.
const CORE: &str = "_core";

fn server_id(request: &Request) -> String {
    format!("{}.{}", request.settings().name, request.settings().region)
}

fn planner_started(request: &Request) -> Result<Option<Timestamp>> {
    Ok(request.control().map_err(|error| Error::invalid(error.message))?.own_workers_started())
}

pub async fn list(request: Request) -> Result<Reply> {
    let (started, state) = (planner_started(&request)?, request.snapshot()?);
    let is_busy = state.environments().any(|it| state.queue(&it.name, EvalQueue::Ready).next().is_some());
    let (status, workload) = match (state.scheduler_config().paused, is_busy) {
        (true, _) => ("Paused", "Paused"),
        (false, true) => ("Started", "Scheduling"),
        (false, false) => ("Started", "WaitingToDequeue"),
    };
    let planner = started.map(|started| {
        json!({
            "id": "planner", "enabled_schedulers": JOB_TYPES, "started": Time(started),
            "status": status, "workload_status": workload,
        })
    });
    Reply::json(&json!({"server_id": server_id(&request), "schedulers": Vec::from_iter(planner)}))
}

pub async fn config(request: Request) -> Result<Reply> {
    planner_started(&request)?;
    Reply::json(&json!({"server_id": server_id(&request), "num_schedulers": 1, "enabled_schedulers": JOB_TYPES}))
}

/// Takes only the configuration that there is.
pub async fn configure(request: Request) -> Result<Reply> {
    let body = request.json()?;
    let types: Vec<&Value> = body["enabled_schedulers"].as_array().into_iter().flatten().collect();
    let has_all = JOB_TYPES.iter().all(|kind| types.iter().any(|it| *it == kind));
    let has_no_other = types.iter().all(|it| *it == CORE || JOB_TYPES.iter().any(|kind| *it == kind));
    if body["num_schedulers"] == 1 && has_all && has_no_other {
        return config(request).await;
    }
    let why = "there is always one planner, for every type of job; to pause it, set PauseEvalBroker in \
               /v1/operator/scheduler/configuration";
    Err(Error::new(StatusCode::NOT_IMPLEMENTED, why))
}

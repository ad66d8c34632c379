//! Replaces 20 allocations two at a time, each of which must be healthy for 100 ms: ten waves, so one second at least.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::Sizes;
use crate::agent::{Agent, Subject};
use crate::jobs::sleepers;
use crate::report::Figure;

const COUNT: u32 = 20;
const MAX_PARALLEL: u32 = 2;
const MIN_HEALTHY: Duration = Duration::from_millis(100);

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let agent = Agent::start(subject)?;
    deploy(&agent, 0)?;
    let time = deploy(&agent, 1)?;
    let floor = MIN_HEALTHY * (COUNT / MAX_PARALLEL);
    Ok(vec![
        Figure::time(format!("Rolling update of {COUNT}, {MAX_PARALLEL} at a time"), time),
        Figure::times(format!("The same, over its floor of {floor:?}"), time.div_duration_f64(floor)),
    ])
}

/// Submits a version with a new command, and returns the time until its deployment has succeeded.
fn deploy(agent: &Agent, version: u64) -> Result<Duration> {
    let mut job = sleepers("rolling", COUNT, &format!(": version {version}"));
    job["TaskGroups"][0]["Update"] = json!({
        "MaxParallel": MAX_PARALLEL,
        "MinHealthyTime": MIN_HEALTHY.as_nanos() as u64,
        "HealthCheck": "task_states",
    });
    let start = Instant::now();
    agent.submit(&job)?;
    agent.watch("/v1/job/rolling/deployment", |deployment| {
        ensure!(deployment["Status"] != "failed", "the deployment failed: {}", deployment["StatusDescription"]);
        Ok(deployment["JobVersion"] == version && deployment["Status"] == "successful")
    })?;
    Ok(start.elapsed())
}

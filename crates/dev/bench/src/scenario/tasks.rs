//! Runs one job of many tasks: how soon they all run, and what the agent and its helpers take while they sleep.

use std::time::Duration;

use anyhow::Result;

use super::Sizes;
use crate::agent::{Agent, Subject, entries};
use crate::report::Figure;
use crate::starts::time_to_start;
use crate::usage::{cpu_share, settled_pss};

pub fn run(subject: &Subject, sizes: &Sizes) -> Result<Vec<Figure>> {
    let (agent, count) = (Agent::start(subject)?, sizes.tasks);
    let idle = settled_pss(&agent);
    let time = time_to_start(&agent, "many", count)?;
    agent.watch("/v1/allocations", |allocs| Ok(entries(allocs).iter().all(|it| it["ClientStatus"] == "running")))?;
    // Each is judged healthy once, ten seconds after its start. That is part of starting, so wait it out.
    std::thread::sleep(Duration::from_secs(10));
    Ok(vec![
        Figure::time(format!("{count} tasks running on one node"), time),
        Figure::bytes("Own memory per task (PSS)", (settled_pss(&agent) - idle) / f64::from(count)),
        Figure::share("CPU while those tasks sleep, of one core", cpu_share(&agent)),
    ])
}

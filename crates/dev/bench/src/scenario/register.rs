//! Registers many different jobs with a count of 0. The CPU includes that of their evaluations, to the last.

use anyhow::{Result, ensure};

use super::Sizes;
use crate::agent::{Agent, Subject, entries};
use crate::jobs::placeholders;
use crate::load::{Client, Submission, block_on, register_all};
use crate::report::Figure;
use crate::usage::cpu_time;

pub const CLIENTS: usize = 32;
pub const JOBS: u32 = 10_000;

pub fn jobs() -> Vec<Submission> {
    (0..JOBS).map(|n| Submission::of(&placeholders(&format!("job-{n}"), 0))).collect()
}

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let (server, jobs) = (Agent::server(subject, "")?, jobs());
    let before = cpu_time(&server);
    let time = block_on(async {
        let (time, evaluations) = register_all(&server.address, CLIENTS, &jobs).await?;
        let mut follower = Client::connect(&server.address).await?;
        for evaluation in evaluations.iter().rev().take(CLIENTS) {
            follower.await_evaluation(evaluation).await?;
        }
        Ok(time)
    })?;
    let cpu = cpu_time(&server) - before;
    let stored = entries(&server.get("/v1/jobs?prefix=job-")?).len();
    ensure!(stored == jobs.len(), "{stored} of {JOBS} jobs are stored");
    Ok(vec![
        Figure::rate(format!("Durable job registrations, {CLIENTS} clients"), JOBS, time),
        Figure::time("CPU for each registration", cpu / JOBS),
    ])
}

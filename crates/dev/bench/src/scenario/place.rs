//! Places 100 jobs of 100 allocations on simulated nodes, from the first submit to the last commit.

use std::convert::identity;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Sizes, median};
use crate::agent::{Subject, entries};
use crate::fleet::{Cluster, Fleet};
use crate::jobs::{placeholders, spread_over_racks};
use crate::load::{Client, Submission, block_on, place_all};
use crate::report::Figure;
use crate::usage::settled_pss;

const JOBS: u32 = 100;
const ALLOCS_PER_JOB: u32 = 100;
pub const ALLOCS: u32 = JOBS * ALLOCS_PER_JOB;
/// Nomad's silent nodes report no task states, so with those the two answers would not be alike.
const LIST: &str = "/v1/allocations?task_states=false";

pub fn time_to_fill(cluster: &Cluster, shape: fn(Value) -> Value) -> Result<Duration> {
    let jobs: Vec<_> =
        (0..JOBS).map(|n| Submission::of(&shape(placeholders(&format!("job-{n}"), ALLOCS_PER_JOB)))).collect();
    let time = block_on(place_all(&cluster.server.address, &jobs))?;
    cluster.confirm(ALLOCS)?;
    Ok(time)
}

pub fn small(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let mut cluster = Cluster::start(subject, 1000)?;
    let (mut figures, _) = plain(&cluster, "1,000")?;
    let listed = entries(&cluster.server.get(LIST)?).len();
    ensure!(listed == ALLOCS as usize, "{listed} allocations are listed, not {ALLOCS}");
    figures.push(Figure::time("List 10,000 allocations, median of 9", block_on(time_to_list(&cluster))?));
    cluster.fleet = Fleet::default();
    let restart = cluster.server.crash_and_restart(subject)?;
    cluster.confirm(ALLOCS)?;
    figures.push(Figure::time("Restart after kill -9 with them, to the first write", restart));
    Ok(figures)
}

pub fn large(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let (mut figures, until_running) = plain(&Cluster::start(subject, 10_000)?, "10,000")?;
    if matches!(subject, Subject::Tarpan(_)) {
        figures.push(Figure::time("From the first submit until all are reported running", until_running));
    }
    Ok(figures)
}

pub fn spread_small(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    spread(&Cluster::start(subject, 1000)?, "1,000")
}

pub fn spread_large(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    spread(&Cluster::start(subject, 10_000)?, "10,000")
}

/// Also returns the time until the nodes had sent all their reports.
fn plain(cluster: &Cluster, nodes: &str) -> Result<(Vec<Figure>, Duration)> {
    let start = Instant::now();
    let rate = Figure::rate(format!("Placements on {nodes} nodes"), ALLOCS, time_to_fill(cluster, identity)?);
    let until_running = start.elapsed();
    let memory = Figure::bytes(format!("Server memory (PSS) after that, {nodes} nodes"), settled_pss(&cluster.server));
    Ok((vec![rate, memory], until_running))
}

fn spread(cluster: &Cluster, nodes: &str) -> Result<Vec<Figure>> {
    let time = time_to_fill(cluster, spread_over_racks)?;
    Ok(vec![Figure::rate(format!("Placements with a spread on {nodes} nodes"), ALLOCS, time)])
}

async fn time_to_list(cluster: &Cluster) -> Result<Duration> {
    let (mut client, mut times) = (Client::connect(&cluster.server.address).await?, Vec::new());
    for _ in 0..9 {
        let start = Instant::now();
        client.drain(LIST).await?;
        times.push(start.elapsed());
    }
    Ok(median(times))
}

//! Fills 10,000 nodes with jobs of 1,000 allocations, then times operations whose cost must not grow with the cluster.
//! It does so with a tenth of the jobs first, to show how each cost grows.
//!
//! The log is trimmed, which saves the whole state, several times on the way, so the slowest read includes that.

use std::convert::{Infallible, identity};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::{Sizes, flood::latency, median, place};
use crate::agent::{Agent, Subject, entries, poll};
use crate::fleet::{Cluster, Fleet};
use crate::jobs::placeholders;
use crate::load::{Client, Submission, block_on, place_all};
use crate::report::Figure;
use crate::usage::{disk, peak_memory};

const ALLOCS_PER_JOB: u32 = 1000;
const NODES: u32 = 10_000;
const PAUSE: Duration = Duration::from_millis(20);

pub fn run(subject: &Subject, sizes: &Sizes) -> Result<Vec<Figure>> {
    let small_run = place::time_to_fill(&Cluster::start(subject, NODES)?, identity)?;
    let mut figures = vec![Figure::rate("Placements of `place-10k`, to compare with", place::ALLOCS, small_run)];
    for jobs in [sizes.thousands.div_ceil(10), sizes.thousands] {
        figures.extend(fill_and_measure(subject, jobs, small_run / place::ALLOCS)?);
    }
    Ok(figures)
}

fn fill_and_measure(subject: &Subject, jobs: u32, usual_time_of_one: Duration) -> Result<Vec<Figure>> {
    let (server, total) = (Agent::server(subject, "")?, jobs * ALLOCS_PER_JOB);
    let doomed = Fleet::join_preferred_node(subject, &server)?;
    let its_path = format!("/v1/node/{}", server.get("/v1/nodes")?[0]["ID"].as_str().unwrap_or_default());
    let mut cluster = Cluster { fleet: Fleet::join_at_normal_priority(subject, &server, NODES - 1)?, server };
    let jobs: Vec<_> = (0..jobs).map(|n| Submission::of(&placeholders(&format!("job-{n}"), ALLOCS_PER_JOB))).collect();
    let (address, mut reads, start) = (cluster.server.address.clone(), Vec::new(), Instant::now());
    let time = block_on(during(place_all(&address, &jobs), keep_reading(&address, &mut reads)))?;
    cluster.confirm(total)?;
    let mut figures = vec![
        Figure::rate(format!("Placements, {total} on 10,000 nodes"), total, time),
        Figure::times("The same, over the rate of `place-10k`", (usual_time_of_one * total).div_duration_f64(time)),
        Figure::time("From the first submit until all are reported running", start.elapsed()),
        Figure::bytes("Peak server memory until then", peak_memory(&cluster.server)),
        Figure::bytes("Data directory", disk(&cluster.server)),
        Figure::time("Slowest read of a job meanwhile", slowest(&reads)),
        Figure::time("Median read of a job meanwhile", median(reads)),
        Figure::time("One more job placed, median", block_on(latency(&address, "small"))?),
    ];
    let start = Instant::now();
    block_on(async { Client::connect(&address).await?.drain("/v1/allocations").await })?;
    figures.push(Figure::time("Listing them all", start.elapsed()));
    let (lost, time) = time_node_loss(doomed, &its_path, &cluster.server)?;
    figures.push(Figure::time(format!("Replacing a lost node's {lost} allocations"), time));

    let (start, mut placements) = (Instant::now(), Vec::new());
    let save = async { Client::connect(&address).await?.drain("/v1/operator/snapshot").await };
    block_on(during(save, keep_placing(&address, &mut placements)))?;
    figures.extend([
        Figure::time("Saving a snapshot through the API", start.elapsed()),
        Figure::time("Slowest placement of one more job during that", slowest(&placements)),
        Figure::bytes("Peak server memory in all of this", peak_memory(&cluster.server)),
        Figure::count("Times that nodes lost their connection", cluster.fleet.disconnections()),
    ]);

    // It is placed after whatever was under way.
    block_on(async {
        Client::connect(&address).await?.time_to_place(&Submission::of(&placeholders("last", 1))).await
    })?;
    let (placed, _) = cluster.placed_and_running()?;
    cluster.fleet = Fleet::default();
    figures.push(Figure::time("Restart after kill -9, to the first write", cluster.server.crash_and_restart(subject)?));
    cluster.confirm(placed.try_into()?)?;
    Ok(figures)
}

fn slowest(times: &[Duration]) -> Duration {
    times.iter().copied().max().unwrap_or_default()
}

/// The probe is dropped between or within its rounds, which only loses that one.
async fn during<T>(
    work: impl Future<Output = Result<T>>,
    probe: impl Future<Output = Result<Infallible>>,
) -> Result<T> {
    tokio::select! {
        done = work => done,
        Err(error) = probe => bail!("a probe failed: {error:#}"),
    }
}

async fn keep_reading(address: &str, times: &mut Vec<Duration>) -> Result<Infallible> {
    let mut client = Client::connect(address).await?;
    loop {
        let start = Instant::now();
        client.get("/v1/job/first").await?;
        times.push(start.elapsed());
        tokio::time::sleep(PAUSE).await;
    }
}

async fn keep_placing(address: &str, times: &mut Vec<Duration>) -> Result<Infallible> {
    let mut client = Client::connect(address).await?;
    loop {
        let job = Submission::of(&placeholders(&format!("during-{}", times.len()), 1));
        times.push(client.time_to_place(&job).await?);
        tokio::time::sleep(PAUSE).await;
    }
}

/// Kills a node, and times from when it is marked down until each of its allocations has a replacement.
fn time_node_loss(node: Fleet, path: &str, server: &Agent) -> Result<(usize, Duration)> {
    let allocs = server.get(&format!("{path}/allocations"))?;
    ensure!(!entries(&allocs).is_empty(), "the node that is to be lost has no allocations");
    drop(node);
    server.watch(path, |node| Ok(node["Status"] == "down"))?;
    let start = Instant::now();
    for alloc in entries(&allocs) {
        let path = format!("/v1/allocation/{}", alloc["ID"].as_str().unwrap_or_default());
        poll("a successor", Duration::from_millis(1), || {
            Ok((server.get(&path)?["NextAllocation"] != "").then_some(()))
        })?;
    }
    Ok((entries(&allocs).len(), start.elapsed()))
}

//! The latency of placing one job, with a thousand and then ten thousand of each thing that a server may have many of.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use super::{Sizes, flood::latency};
use crate::agent::{Agent, Subject};
use crate::fleet::{Cluster, Fleet};
use crate::jobs::{placeholders, sized};
use crate::load::{Client, Submission, block_on, place_all};
use crate::report::Figure;
use crate::usage::cpu_time;

#[derive(Clone, Copy)]
enum Dimension {
    Jobs,
    Nodes,
    Environments,
    BlockedJobs,
    Watchers,
}

/// What must stay alive until the end of a measurement.
#[derive(Default)]
struct Guards {
    fleets: Vec<Fleet>,
    watchers: JoinSet<Result<()>>,
}

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )?;
    let kinds = [
        (Dimension::Jobs, "jobs"),
        (Dimension::Nodes, "nodes"),
        (Dimension::Environments, "environments"),
        (Dimension::BlockedJobs, "blocked jobs"),
        (Dimension::Watchers, "watchers"),
    ];
    let mut figures = Vec::new();
    for (dimension, name) in kinds {
        let (cluster, mut guards) = (Cluster::start(subject, 100)?, Guards::default());
        let mut latencies = Vec::new();
        block_on(async {
            for numbers in [0..1000, 1000..10_000] {
                let count = numbers.end;
                add(subject, &cluster, dimension, numbers, &mut guards).await?;
                latencies.push(latency(&cluster.server.address, &format!("probe-{count}")).await?);
                if matches!(dimension, Dimension::BlockedJobs) {
                    let cpu = cpu_of_stopping_a_job(&cluster.server, &format!("probe-{count}"))?;
                    figures.push(Figure::time(format!("CPU for stopping a job while {count} are blocked"), cpu));
                }
            }
            ensure!(guards.watchers.try_join_next().is_none(), "a watcher did not wait to the end");
            Ok(())
        })?;
        let growth = latencies[1].div_duration_f64(latencies[0]);
        figures.push(Figure::times(format!("Latency of a placement with 10,000 {name}, over 1,000"), growth));
    }
    Ok(figures)
}

/// Includes the retries of the blocked jobs that follow.
fn cpu_of_stopping_a_job(server: &Agent, prefix: &str) -> Result<Duration> {
    const STOPS: u32 = 10;
    let settle = || std::thread::sleep(Duration::from_secs(1));
    settle();
    let before = cpu_time(server);
    for round in 0..STOPS {
        server.stop_job(&format!("{prefix}-{round}"))?;
        settle();
    }
    Ok(cpu_time(server).saturating_sub(before) / STOPS)
}

async fn add(
    subject: &Subject,
    cluster: &Cluster,
    dimension: Dimension,
    numbers: Range<u32>,
    guards: &mut Guards,
) -> Result<()> {
    let server = &cluster.server;
    let jobs = |memory_mb| -> Vec<_> {
        numbers.clone().map(|n| Submission::of(&sized(placeholders(&format!("job-{n}"), 1), 10, memory_mb))).collect()
    };
    match dimension {
        Dimension::Jobs => drop(place_all(&server.address, &jobs(64)).await?),
        Dimension::BlockedJobs => drop(place_all(&server.address, &jobs(1_000_000)).await?),
        Dimension::Nodes => guards.fleets.push(Fleet::join(subject, server, numbers.len() as u32)?),
        Dimension::Environments => numbers.clone().try_for_each(|n| server.add_namespace(&format!("team-{n}")))?,
        Dimension::Watchers => {
            for n in numbers.clone() {
                let mut client = Client::connect(&server.address).await?;
                let path = format!("/v1/job/watched-{n}/allocations");
                client.get(&path).await?;
                guards.watchers.spawn(async move { client.get(&format!("{path}?index={}", u32::MAX)).await.map(drop) });
            }
        }
    }
    Ok(())
}

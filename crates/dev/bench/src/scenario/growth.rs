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
enum Many {
    Jobs,
    Nodes,
    Environments,
    BlockedJobs,
    Watchers,
}

/// What lasts until the end of a measurement.
#[derive(Default)]
struct Held {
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
        (Many::Jobs, "jobs"),
        (Many::Nodes, "nodes"),
        (Many::Environments, "environments"),
        (Many::BlockedJobs, "blocked jobs"),
        (Many::Watchers, "watchers"),
    ];
    let mut figures = Vec::new();
    for (many, name) in kinds {
        let (cluster, mut held) = (Cluster::start(subject, 100)?, Held::default());
        let mut latencies = Vec::new();
        block_on(async {
            for numbers in [0..1000, 1000..10_000] {
                let count = numbers.end;
                add(subject, &cluster, many, numbers, &mut held).await?;
                latencies.push(latency(&cluster.server.address, &format!("probe-{count}")).await?);
                if matches!(many, Many::BlockedJobs) {
                    let cpu = cpu_of_freeing_room(&cluster.server, &format!("probe-{count}"))?;
                    figures.push(Figure::time(format!("CPU for stopping a job while {count} are blocked"), cpu));
                }
            }
            ensure!(held.watchers.try_join_next().is_none(), "a watcher did not wait to the end");
            Ok(())
        })?;
        let growth = latencies[1].div_duration_f64(latencies[0]);
        figures.push(Figure::times(format!("Latency of a placement with 10,000 {name}, over 1,000"), growth));
    }
    Ok(figures)
}

/// With the retries of the blocked jobs that follow.
fn cpu_of_freeing_room(server: &Agent, prefix: &str) -> Result<Duration> {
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

async fn add(subject: &Subject, cluster: &Cluster, many: Many, numbers: Range<u32>, held: &mut Held) -> Result<()> {
    let server = &cluster.server;
    let jobs = |memory_mb| -> Vec<_> {
        numbers.clone().map(|n| Submission::of(&sized(placeholders(&format!("job-{n}"), 1), 10, memory_mb))).collect()
    };
    match many {
        Many::Jobs => drop(place_all(&server.address, &jobs(64)).await?),
        Many::BlockedJobs => drop(place_all(&server.address, &jobs(1_000_000)).await?),
        Many::Nodes => held.fleets.push(Fleet::join(subject, server, numbers.len() as u32)?),
        Many::Environments => numbers.clone().try_for_each(|n| server.add_namespace(&format!("team-{n}")))?,
        Many::Watchers => {
            for n in numbers.clone() {
                let mut client = Client::connect(&server.address).await?;
                let path = format!("/v1/job/watched-{n}/allocations");
                client.get(&path).await?;
                held.watchers.spawn(async move { client.get(&format!("{path}?index={}", u32::MAX)).await.map(drop) });
            }
        }
    }
    Ok(())
}

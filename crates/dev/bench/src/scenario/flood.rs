//! Times a job of one allocation, first on an idle server and then while another environment keeps 50 jobs of 200
//! allocations waiting: whenever one of those is placed, another is submitted.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::try_join_all;

use super::{Sizes, median};
use crate::agent::Subject;
use crate::fleet::Cluster;
use crate::jobs::{in_namespace, placeholders, sized};
use crate::load::{Client, Submission, block_on};
use crate::report::Figure;

const WAITING: usize = 50;
const ROUNDS: u32 = 41;
const MIN_ROUNDS: u32 = 3;
/// After this long, only the minimum number of rounds is run.
const TIME_LIMIT: Duration = Duration::from_secs(15);

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let cluster = Cluster::start(subject, 1000)?;
    cluster.server.add_namespace("flood")?;
    let address = &cluster.server.address;
    let (idle, behind) = block_on(async {
        let idle = latency(address, "idle").await?;
        let (mut clients, submitted) = (Client::many(address, WAITING).await?, Cell::new(0));
        let mut evaluations = Vec::new();
        for client in &mut clients {
            evaluations.push(client.register(&next_big_job(&submitted)).await?);
        }
        let flood = clients.iter_mut().zip(evaluations).map(|(client, first)| sustain_flood(client, first, &submitted));
        tokio::select! {
            // The flood is dropped, and its server with it.
            behind = latency(address, "behind") => Ok((idle, behind?)),
            ended = try_join_all(flood) => bail!("the flood ended: {:?}", ended?),
        }
    })?;
    Ok(vec![
        Figure::time("One job placed on an idle server, median", idle),
        Figure::time("One job placed behind another environment's flood, median", behind),
        Figure::times("The same, over the idle latency", behind.div_duration_f64(idle)),
    ])
}

fn next_big_job(submitted: &Cell<u32>) -> Submission {
    let job = placeholders(&format!("big-{}", submitted.replace(submitted.get() + 1)), 200);
    Submission::of(&in_namespace(sized(job, 10, 10), "flood"))
}

async fn sustain_flood(client: &mut Client, mut evaluation: String, submitted: &Cell<u32>) -> Result<()> {
    loop {
        client.await_evaluation(&evaluation).await?;
        evaluation = client.register(&next_big_job(submitted)).await?;
    }
}

/// The median time to place a new job of one allocation.
pub async fn latency(address: &str, prefix: &str) -> Result<Duration> {
    let (mut client, mut times, start) = (Client::connect(address).await?, Vec::new(), Instant::now());
    for round in (0..ROUNDS).take_while(|round| *round < MIN_ROUNDS || start.elapsed() < TIME_LIMIT) {
        times.push(client.time_to_place(&Submission::of(&placeholders(&format!("{prefix}-{round}"), 1))).await?);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(median(times))
}

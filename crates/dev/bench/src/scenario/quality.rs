//! Whether speed costs good placements: the nodes that jobs of mixed sizes take up, and how even a spread is.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Sizes;
use crate::agent::{Subject, entries};
use crate::fleet::{Cluster, RACKS};
use crate::jobs::{placeholders, sized, spread_over_racks};
use crate::load::{Client, Submission, block_on};
use crate::report::Figure;

const NODES: u32 = 500;

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mixed = |n| sized(placeholders(&format!("job-{n}"), rng.u32(1..=20)), 100 << rng.u32(..6), 128 << rng.u32(..7));
    let packed = placed(subject, (0..100).map(mixed))?;
    let nodes: HashSet<_> = entries(&packed).iter().map(|alloc| alloc["NodeID"].as_str()).collect();

    let spread = placed(subject, (0..5).map(|n| spread_over_racks(placeholders(&format!("job-{n}"), 100))))?;
    let mut racks: HashMap<_, [usize; RACKS as usize]> = HashMap::new();
    for alloc in entries(&spread) {
        let number = alloc["NodeName"].as_str().and_then(|name| name.strip_prefix("simulated-")?.parse::<u32>().ok());
        let rack = number.context("an allocation does not name its node")? % RACKS;
        racks.entry(alloc["JobID"].as_str()).or_default()[rack as usize] += 1;
    }
    let unevenness = racks.values().filter_map(|counts| Some(counts.iter().max()? - counts.iter().min()?)).max();
    Ok(vec![
        Figure::count(format!("Nodes used by 100 jobs of mixed sizes, of {NODES}"), nodes.len()),
        Figure::count("Fullest rack less emptiest, in a spread of 100", unevenness.unwrap_or_default()),
    ])
}

/// Places the jobs one after another on a new cluster, and returns its allocations.
fn placed(subject: &Subject, jobs: impl Iterator<Item = Value>) -> Result<Value> {
    let (cluster, mut wanted) = (Cluster::start(subject, NODES)?, 0);
    block_on(async {
        let mut client = Client::connect(&cluster.server.address).await?;
        for job in jobs {
            wanted += job["TaskGroups"][0]["Count"].as_u64().unwrap_or_default() as u32;
            client.time_to_place(&Submission::of(&job)).await?;
        }
        Ok(())
    })?;
    cluster.confirm(wanted)?;
    cluster.server.get("/v1/allocations")
}

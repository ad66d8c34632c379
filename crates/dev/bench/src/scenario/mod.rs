//! What is measured, a module each.

mod environments;
mod etcd;
mod flood;
mod floors;
mod growth;
mod idle;
mod million;
mod place;
mod quality;
mod register;
mod rolling;
mod soak;
mod startup;
mod submit;
mod tasks;

use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use crate::agent::Subject;
use crate::report::Figure;

type Run = fn(&Subject, &Sizes) -> Result<Vec<Figure>>;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub run: Run,
    pub beside_nomad: bool,
}

const fn compared(name: &'static str, about: &'static str, run: Run) -> Scenario {
    Scenario { name, about, run, beside_nomad: true }
}

const fn tarpan_only(name: &'static str, about: &'static str, run: Run) -> Scenario {
    Scenario { name, about, run, beside_nomad: false }
}

pub const ALL: &[Scenario] = &[
    compared("place", "Placements a second on 1,000 nodes; then memory, listing and a restart", place::small),
    compared("place-10k", "Placements a second on 10,000 nodes; then memory", place::large),
    compared("spread", "Placements a second with a spread over racks, on 1,000 nodes", place::spread_small),
    compared("spread-10k", "The same on 10,000 nodes", place::spread_large),
    compared("submit", "From submitting a job to its process having started", submit::run),
    compared("tasks", "Starting many tasks, and the agent's own memory and CPU while they sleep", tasks::run),
    compared("idle", "The memory of an agent with no task", idle::run),
    compared("startup", "From starting the agent to a job accepted and the node ready", startup::run),
    compared("rolling", "A rolling update, against the time that it must take", rolling::run),
    compared("register", "Durable job registrations from 32 clients", register::run),
    compared("flood", "One small job behind another environment's flood", flood::run),
    compared("quality", "How tight the packing is, and how even a spread", quality::run),
    tarpan_only(
        "floors",
        "A sync, a process start, and the load generator against a server that does nothing",
        floors::run,
    ),
    tarpan_only("environments", "What idle environments cost", environments::run),
    tarpan_only(
        "growth",
        "One placement's latency as jobs, nodes, environments, blocked jobs and watchers grow",
        growth::run,
    ),
    tarpan_only("etcd", "Placements a second with the state in etcd", etcd::run),
    tarpan_only("million", "A million allocations on 10,000 nodes", million::run),
    tarpan_only("soak", "Memory, disk and open files over generations of batch jobs", soak::run),
];

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

#[derive(clap::Args)]
pub struct Sizes {
    /// Jobs that `submit` times
    #[arg(long, default_value_t = 21, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// Starts that `startup` times
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    starts: u32,
    /// Tasks that `tasks` runs; Nomad needs about 55 MiB for each
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u32).range(1..))]
    tasks: u32,
    /// Jobs of 1,000 allocations that `million` places
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=2000))]
    thousands: u32,
    /// Generations of 200 batch jobs in each quarter of `soak`
    #[arg(long, default_value_t = 25, value_parser = value_parser!(u32).range(1..=100_000))]
    generations: u32,
}

//! From submitting a job of one task to its process having started.

use std::time::Duration;

use anyhow::Result;

use super::{Sizes, median};
use crate::agent::{Agent, Subject};
use crate::report::Figure;
use crate::starts::time_to_start;

pub fn run(subject: &Subject, sizes: &Sizes) -> Result<Vec<Figure>> {
    let agent = Agent::start(subject)?;
    let mut times = Vec::new();
    for round in 0..sizes.rounds {
        let name = format!("job-{round}");
        times.push(time_to_start(&agent, &name, 1)?);
        // The next job meets an idle agent, and does not always arrive at the same phase of its timers.
        agent.watch(&format!("/v1/job/{name}/allocations"), |allocs| Ok(allocs[0]["ClientStatus"] == "running"))?;
        std::thread::sleep(Duration::from_millis(50 + u64::from(round) * 37 % 200));
    }
    Ok(vec![Figure::time(format!("Submit to process started, median of {}", times.len()), median(times))])
}

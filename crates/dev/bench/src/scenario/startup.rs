//! From starting an agent on an empty data directory to a job accepted and the node ready.
//!
//! The best start counts, because Nomad's node sometimes waits many seconds before it tries its server again.

use std::time::Duration;

use anyhow::Result;

use super::Sizes;
use crate::agent::{Agent, Subject};
use crate::report::Figure;

pub fn run(subject: &Subject, sizes: &Sizes) -> Result<Vec<Figure>> {
    let mut best = Duration::MAX;
    for _ in 0..sizes.starts {
        best = best.min(Agent::start(subject)?.start_time);
    }
    Ok(vec![Figure::time(format!("Start to job accepted and node ready, best of {}", sizes.starts), best)])
}

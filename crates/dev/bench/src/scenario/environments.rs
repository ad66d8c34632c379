//! What a thousand environments cost while nothing happens in them.

use anyhow::Result;

use super::Sizes;
use crate::agent::{Agent, Subject};
use crate::report::Figure;
use crate::usage::{cpu_share, settled_pss};

const COUNT: u32 = 1000;

pub fn run(subject: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let server = Agent::server(subject, "")?;
    let before = settled_pss(&server);
    (0..COUNT).try_for_each(|n| server.add_namespace(&format!("team-{n}")))?;
    Ok(vec![
        Figure::bytes("Memory for each of 1,000 idle environments", (settled_pss(&server) - before) / f64::from(COUNT)),
        Figure::share("CPU with them, of one core", cpu_share(&server)),
    ])
}

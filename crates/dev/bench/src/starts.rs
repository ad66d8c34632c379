//! Learns from the tasks themselves when they have started, so that no agent's own report is trusted.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, Mode};

use crate::agent::{Agent, poll};
use crate::jobs::sleepers;

/// Submits a job of `count` tasks, each of which writes a byte to a FIFO first, and returns the time until all have.
pub fn time_to_start(agent: &Agent, name: &str, count: u32) -> Result<Duration> {
    let path = agent.folder().join(format!("{name}.started"));
    rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
    // Open for writing too, so that it never reads as ended between two tasks.
    let fifo = OpenOptions::new().read(true).write(true).open(&path)?;
    let job = sleepers(name, count, &format!("echo >'{}'", path.display()));

    let (start, mut started) = (Instant::now(), 0);
    agent.submit(&job)?;
    poll("the tasks to start", Duration::ZERO, || {
        started += read_within_a_second(&fifo)?;
        Ok((started >= count as usize).then(|| start.elapsed()))
    })
}

fn read_within_a_second(mut fifo: &File) -> Result<usize> {
    match rustix::event::poll(&mut [PollFd::new(fifo, PollFlags::IN)], Some(&Timespec { tv_sec: 1, tv_nsec: 0 }))? {
        0 => Ok(0),
        _ => Ok(fifo.read(&mut [0; 4096])?),
    }
}

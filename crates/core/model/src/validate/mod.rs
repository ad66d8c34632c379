//! The limits that a job must keep, whichever way it comes to be registered.
//!
//! Invariant: checking a job takes about as long as storing the largest one, at worst, so a command may do it. Knows
//! nothing of the job as written, of the server's settings or of the cluster's state.

mod expansion;
mod numbers;
mod schedule;
#[cfg(test)]
mod tests;

use std::fmt;

pub use numbers::{MOST_EXTRA_CANARIES, MOST_PORTS, MOST_RESCHEDULES};
pub use schedule::MOST_SCHEDULES;

use crate::Labels;
use crate::env::TooLarge;
use crate::job::{Job, Task, TaskGroup};
use crate::time::Nanos;

/// In one `env` or `meta`.
pub const MOST_PAIRS: usize = 2000;
/// Linux refuses to start a program with a longer variable.
const LONGEST_PAIR: usize = 128 * 1024 - 2;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{what} must be at most {most}, not {found}")]
    TooMany { what: &'static str, most: u64, found: u64 },
    #[error("the groups' counts add up to {total}; the server's job_max_count is {most}")]
    Count { total: u64, most: u32 },
    #[error("canary adds up to {canaries}, and may pass the sum of the counts ({count}) by at most {extra}")]
    Canaries { canaries: u64, count: u64, extra: u64 },
    #[error(
        "restart: with a delay under {pace}, attempts must be at most {most}, and interval \
         at least {pace} for each attempt"
    )]
    RestartsSpin { pace: Nanos, most: u32 },
    #[error("{block} has more than {MOST_PAIRS} entries")]
    TooManyPairs { block: &'static str },
    #[error("{block} has an empty name")]
    EmptyName { block: &'static str },
    #[error("{block} {name:?} holds a NUL character")]
    Nul { block: &'static str, name: String },
    #[error("{block} {name:?} is over 128 KiB; use a template")]
    LongPair { block: &'static str, name: String },
    #[error(transparent)]
    Expansion(#[from] TooLarge),
    #[error("the environments and settings of all tasks expand to more than {most_mib} MiB, the limit for a job")]
    JobExpansion { most_mib: usize },
    #[error("the tasks, ports and services of one allocation take {kib} KiB to store; the limit is {most_kib} KiB")]
    AllocSize { kib: u64, most_kib: u64 },
    #[error(
        "the job's allocations, with their tasks, ports and services, take {mib} MiB \
         to store; the limit is {most_mib} MiB"
    )]
    AllocsSize { mib: u64, most_mib: u64 },
    #[error(
        "periodic: each launch stores a copy of the job, and {launches} a minute of {kib} \
         KiB are more than {most_mib} MiB"
    )]
    LaunchRate { launches: u32, kib: usize, most_mib: usize },
    #[error(transparent)]
    Schedule(#[from] crate::cron::CronError),
}

/// The first limit that a job was found to pass.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// Such as `group "web", task "server"`; empty for the job itself.
    pub at: String,
    pub fault: Fault,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.at.is_empty() { self.fault.fmt(f) } else { write!(f, "{}: {}", self.at, self.fault) }
    }
}

impl std::error::Error for Violation {}

impl From<Fault> for Violation {
    fn from(fault: Fault) -> Self {
        Self { at: String::new(), fault }
    }
}

impl Fault {
    fn in_group(self, group: &TaskGroup) -> Violation {
        Violation { at: format!("group {:?}", group.name), fault: self }
    }

    fn in_task(self, group: &TaskGroup, task: &Task) -> Violation {
        Violation { at: format!("group {:?}, task {:?}", group.name, task.name), fault: self }
    }
}

pub fn validate(job: &Job) -> Result<(), Violation> {
    for group in &job.task_groups {
        numbers::check_group_policies(group).map_err(|fault| fault.in_group(group))?;
        for task in &group.tasks {
            numbers::check_task_policies(task).map_err(|fault| fault.in_task(group, task))?;
        }
    }
    validate_derived(job)
}

/// For a job that is made from a stored one. No launch, dispatch, scaling or revert changes its policies, and the
/// scheduler and nodes bound their work for those themselves. So a nightly job that an earlier release stored with
/// 99,999 `attempts` goes on launching.
pub fn validate_derived(job: &Job) -> Result<(), Violation> {
    check_pairs("meta", &job.meta)?;
    numbers::check_job(job)?;
    for group in &job.task_groups {
        numbers::check_group(group).and(check_pairs("meta", &group.meta)).map_err(|fault| fault.in_group(group))?;
        for task in &group.tasks {
            let checked = check_pairs("env", &task.env);
            checked.and(check_pairs("meta", &task.meta)).map_err(|fault| fault.in_task(group, task))?;
        }
    }
    expansion::check(job)?;
    check_schedule(job)
}

/// The part of [`validate`] that a periodic job's launches do not inherit.
pub fn check_schedule(job: &Job) -> Result<(), Violation> {
    Ok(job.periodic.as_ref().map_or(Ok(()), |periodic| schedule::check(job, periodic))?)
}

/// Against the server's `job_max_count`, of which 0 is no limit.
pub fn check_count(job: &Job, most: u32) -> Result<(), Violation> {
    let total = job.task_groups.iter().map(|group| u64::from(group.count)).sum();
    if most > 0 && total > most.into() { Err(Fault::Count { total, most }.into()) } else { Ok(()) }
}

/// Pairs that end up in a process's environment.
pub fn check_pairs(block: &'static str, pairs: &Labels) -> Result<(), Fault> {
    if pairs.len() > MOST_PAIRS {
        return Err(Fault::TooManyPairs { block });
    }
    for (name, value) in pairs {
        let shown = || format!("{name:.128}");
        if name.is_empty() {
            return Err(Fault::EmptyName { block });
        } else if name.len() + value.len() > LONGEST_PAIR {
            return Err(Fault::LongPair { block, name: shown() });
        } else if name.contains('\0') || value.contains('\0') {
            return Err(Fault::Nul { block, name: shown() });
        }
    }
    Ok(())
}

fn at_most(what: &'static str, found: impl TryInto<u64>, most: usize) -> Result<(), Fault> {
    let (found, most) = (found.try_into().unwrap_or(u64::MAX), most as u64);
    if found > most { Err(Fault::TooMany { what, most, found }) } else { Ok(()) }
}

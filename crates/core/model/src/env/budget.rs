//! How much the text of a task may come to once its `${…}` names are replaced.
//!
//! Invariant: whatever takes time is charged, even if it gives no text, so a budget bounds time as well as memory.

use crate::job::{Task, TaskGroup};

/// For one text that grows.
pub(super) const MAX_VALUE: usize = 1 << 20;
/// For what the servers are told of the services of one task, or of a group's own.
pub(super) const MAX_SERVICES: usize = 256 << 10;
const LEAST: usize = 640 << 10;
const MOST: usize = 4 << 20;

/// What a text, a `${` in it and a variable count for, besides their length.
pub(super) const PER_TEXT: usize = 16;
pub(super) const PER_REFERENCE: usize = 32;
pub(super) const PER_VARIABLE: usize = 96;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("it expands to more than {} MiB, the limit for one value", MAX_VALUE >> 20)]
    Value,
    #[error(
        "the environment and settings expand to more than {} KiB in all; the limit is a sixteenth of the task's memory, \
         from {} KiB to {} MiB", .0 >> 10, LEAST >> 10, MOST >> 20
    )]
    Task(usize),
    #[error("names, tags and meta expand to more than {} KiB, the limit for services", MAX_SERVICES >> 10)]
    Services,
}

/// A part of a job that expands past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{part}: {limit}")]
pub struct TooLarge {
    /// Such as `meta "key"` or `config`.
    pub part: String,
    pub limit: Limit,
}

impl Limit {
    pub(super) fn at(self, part: &str) -> TooLarge {
        TooLarge { part: part.to_owned(), limit: self }
    }

    pub(super) fn at_key(self, block: &str, key: &str) -> TooLarge {
        self.at(&format!("{block} {:?}", format!("{key:.128}")))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Budget {
    most: usize,
    pub used: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { most: MOST, used: 0 }
    }
}

impl Budget {
    /// A share of the memory that the task reserves. However many tasks a node takes, its agent then holds no more for
    /// them than a small part of the machine.
    pub fn of_task(task: &Task) -> Self {
        Self { most: (task.resources.memory_mb as usize).saturating_mul((1 << 20) / 16).clamp(LEAST, MOST), used: 0 }
    }

    pub fn of_group(group: &TaskGroup) -> Self {
        Self { most: group.tasks.iter().map(|task| Self::of_task(task).most).max().unwrap_or(LEAST), used: 0 }
    }

    pub fn charge(&mut self, bytes: usize) -> Result<(), Limit> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.most { Err(Limit::Task(self.most)) } else { Ok(()) }
    }
}

//! Counts the steps of one pass, and says when it must be aborted.
//!
//! A step is about one look-up in a small map, and whatever keeps memory pays a step for every few bytes. What cannot
//! be interrupted is paid for before it is done. Invariant: once the pass has been aborted, every loop ends soon, whatever
//! is worked out means nothing, and the pass is thrown away.

use std::{
    cell::{Cell, OnceCell},
    fmt,
};

use tarpan_constraint::PatternError;
use tarpan_model::validate::MOST_EXTRA_CANARIES;

/// The steps that a pass may take on a scheduler that others wait for.
pub(crate) const TURN_STEPS: u64 = 1_000_000;
/// The steps that any pass may take.
pub(crate) const MOST_STEPS: u64 = 50_000_000;
/// The canaries, and the allocations of a system job, that are listed one by one before any has a node.
const MOST_LISTED: usize = 1_000_000;
const STEPS_BETWEEN_CHECKS: u64 = 20_000;

/// A limit that a job exceeds.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error(
        "planning it takes more than {MOST_STEPS} steps; use fewer groups, constraints, affinities, spreads or ports"
    )]
    Steps,
    #[error("a group asks for {0} canaries, and the limit is {MOST_EXTRA_CANARIES} more than the job's counts")]
    Canaries(u32),
    #[error("it asks for more than {MOST_LISTED} canaries or system allocations at once")]
    Listed,
    #[error(transparent)]
    Pattern(PatternError),
    #[error("it is in quarantine: {0}")]
    Quarantine(String),
}

/// Why a pass was aborted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PassAborted {
    #[error("planning takes longer than a turn")]
    TurnOver,
    #[error("planning was cancelled")]
    Cancelled,
    #[error("the job cannot be planned: {0}")]
    Limit(Limit),
}

/// How much a pass may do before it is aborted.
#[derive(Clone, Copy)]
pub enum Effort<'a> {
    /// Others wait for this scheduler.
    Turn,
    /// All that any job is allowed, unless the function says to stop. It is asked about every millisecond.
    Full(&'a dyn Fn() -> bool),
}

pub(crate) struct Meter<'a> {
    effort: Effort<'a>,
    most: u64,
    steps: Cell<u64>,
    /// With those that depend on what is cached.
    all_steps: Cell<u64>,
    next_check: Cell<u64>,
    listed: Cell<usize>,
    aborted: OnceCell<PassAborted>,
}

impl fmt::Debug for Meter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps", self.all_steps.get())
    }
}

impl<'a> Meter<'a> {
    pub fn new(effort: Effort<'a>, most: u64) -> Self {
        let (steps, all_steps, next_check, listed, aborted) = Default::default();
        Self { effort, most, steps, all_steps, next_check, listed, aborted }
    }

    /// The steps so far that any scheduler would have taken, so that a plan may depend on them.
    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    /// Returns whether to go on.
    pub fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps as u64));
        self.spend_on_cache(steps)
    }

    /// For work that a scheduler with other caches would do more or less of.
    pub fn spend_on_cache(&self, steps: usize) -> bool {
        let all = self.all_steps.get().saturating_add(steps as u64);
        self.all_steps.set(all);
        if all >= self.next_check.get() {
            self.next_check.set(all.saturating_add(STEPS_BETWEEN_CHECKS));
            match self.effort {
                Effort::Turn if all > TURN_STEPS => self.stop(PassAborted::TurnOver),
                Effort::Full(is_cancelled) if is_cancelled() => self.stop(PassAborted::Cancelled),
                _ if all > self.most => self.refuse(Limit::Steps),
                Effort::Turn | Effort::Full(_) => {}
            }
        }
        !self.is_aborted()
    }

    /// Pays for listing allocations that do not exist yet. Returns whether to go on.
    pub fn list(&self, allocs: usize) -> bool {
        self.listed.set(self.listed.get().saturating_add(allocs));
        if self.listed.get() > MOST_LISTED {
            self.refuse(Limit::Listed);
        }
        self.spend(allocs.saturating_mul(4))
    }

    pub fn refuse(&self, limit: Limit) {
        self.stop(PassAborted::Limit(limit));
    }

    fn stop(&self, aborted: PassAborted) {
        self.aborted.get_or_init(|| aborted);
    }

    pub fn is_aborted(&self) -> bool {
        self.aborted.get().is_some()
    }

    /// The outcome of a pass, unless it was aborted.
    pub fn approve<T>(&self, outcome: T) -> Result<T, PassAborted> {
        self.aborted.get().cloned().map_or(Ok(outcome), Err)
    }
}

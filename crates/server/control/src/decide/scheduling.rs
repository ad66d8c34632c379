//! Which evaluations of an environment the planner should take next.
//!
//! Invariant: every blocked evaluation is tried after each time that room may have appeared, however many such times
//! fall together, and not otherwise. Room is offered to each priority before the next lower one gets any, except as far
//! as that would keep the lower ones from ever being looked at.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tarpan_model::{
    Index,
    eval::Evaluation,
    id::{EvalId, JobId, JobKey, Namespace},
    time::Timestamp,
};
use tarpan_state::{EvalQueue, Snapshot, Table, Topic};

use super::{Action, Decider, Decision};

/// How many evaluations of one queue go to the planner at once.
const SLICE: usize = 32;
/// Room may appear faster than the most urgent jobs can be tried. This many sweeps then go ahead of less urgent work.
const MOST_SWEEPS_AHEAD: u32 = 8;

/// An evaluation that is queued for the planner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueuedEval {
    pub eval: EvalId,
    /// Room that appears after this index goes to more urgent jobs first, so this evaluation is then skipped.
    yields_after: Option<Index>,
}

impl QueuedEval {
    fn of(eval: EvalId) -> Self {
        Self { eval, yields_after: None }
    }

    /// What to plan from `view`, unless it has been dealt with or is to be skipped.
    pub fn evaluation<'a>(&self, view: &'a Snapshot) -> Option<&'a Arc<Evaluation>> {
        let is_off = self.yields_after.is_some_and(|index| view.index_of(&Topic::Capacity) > index);
        view.eval(self.eval).filter(|eval| !is_off && !eval.status.is_terminal())
    }
}

/// One try for each blocked evaluation of one priority.
#[derive(Debug, Default)]
struct Sweep {
    /// The index of the change in capacity for which `retries` was last filled.
    swept: Index,
    retries: VecDeque<EvalId>,
    /// All that it was filled with.
    last: Vec<EvalId>,
}

#[derive(Debug)]
pub struct SchedulingDecider {
    namespace: Namespace,
    /// By priority.
    sweeps: BTreeMap<u32, Sweep>,
    /// How many sweeps in a row have placed no job.
    idle_sweeps: u32,
    /// How many sweeps have begun while new jobs waited behind them.
    sweeps_ahead_of_new: u32,
    /// What each evaluation that waits for other jobs was still waiting for at the last read.
    unmet: BTreeMap<EvalId, Vec<JobId>>,
    /// For each job that they wait for: when it had last changed, and whether it was ready.
    readiness: BTreeMap<JobId, (Index, bool)>,
    /// When the environment's jobs had last changed at that look.
    jobs_seen: Option<Index>,
}

impl SchedulingDecider {
    pub fn new(namespace: Namespace) -> Self {
        let (sweeps, unmet, readiness) = Default::default();
        Self { namespace, sweeps, idle_sweeps: 0, sweeps_ahead_of_new: 0, unmet, readiness, jobs_seen: None }
    }

    /// The next slice of the most urgent blocked evaluations that have not been tried since room last appeared, and
    /// their priority. Those of a lower one come along once too many sweeps have placed nothing.
    fn blocked_to_retry(&mut self, view: &Snapshot) -> (Vec<QueuedEval>, Option<u32>) {
        let freed = view.index_of(&Topic::Capacity);
        let first_up_to = |priority| view.blocked_up_to(&self.namespace, priority).next().map(|eval| eval.priority);
        let priorities: Vec<_> =
            std::iter::successors(first_up_to(u32::MAX), |above| first_up_to(above.checked_sub(1)?)).collect();
        self.sweeps.retain(|priority, _| priorities.binary_search_by(|other| priority.cmp(other)).is_ok());

        let (mut evals, mut ahead) = (Vec::new(), None);
        for &priority in &priorities {
            let sweep = self.sweeps.entry(priority).or_default();
            let is_let_past = ahead.is_some() && self.idle_sweeps >= MOST_SWEEPS_AHEAD;
            if ahead.is_some() && !is_let_past {
                break;
            }
            if sweep.retries.is_empty() && freed > sweep.swept {
                let blocked =
                    view.blocked_up_to(&self.namespace, priority).take_while(|eval| eval.priority == priority);
                let blocked: Vec<_> = blocked.collect();
                sweep.retries.extend(blocked.iter().filter(|eval| eval.snapshot_index < freed).map(|eval| eval.id));
                let is_placed = |id: &EvalId| view.eval(*id).is_none_or(|eval| eval.status.is_terminal());
                if ahead.is_none() && !sweep.retries.is_empty() {
                    self.idle_sweeps = if sweep.last.iter().any(is_placed) { 0 } else { self.idle_sweeps + 1 };
                    self.sweeps_ahead_of_new += 1;
                }
                (sweep.swept, sweep.last) = (freed, sweep.retries.iter().copied().collect());
            }
            if !sweep.retries.is_empty() {
                let yields_after = (priority < priorities[0] && !is_let_past).then_some(freed);
                let slice = sweep.retries.drain(..sweep.retries.len().min(SLICE));
                evals.extend(slice.map(|eval| QueuedEval { eval, yields_after }));
                ahead.get_or_insert(priority);
            }
        }
        if self.idle_sweeps >= MOST_SWEEPS_AHEAD {
            self.idle_sweeps = 0;
        }
        (evals, ahead)
    }

    /// A new job that is less urgent than a blocked one waits for a few sweeps at most. A job that has allocations does
    /// not wait, since it may have some to stop.
    fn ready(&mut self, view: &Snapshot, sweeping: Option<u32>) -> Vec<QueuedEval> {
        let freed = view.index_of(&Topic::Capacity);
        let top = view.queue(&self.namespace, EvalQueue::Blocked).next().map(|eval| eval.priority);
        let (mut evals, mut is_one_waiting) = (Vec::new(), false);
        for eval in view.queue(&self.namespace, EvalQueue::Ready).take(SLICE) {
            let yields = Some(eval.priority) < top
                && self.sweeps_ahead_of_new <= MOST_SWEEPS_AHEAD
                && view.allocs_of(&eval.job_key).next().is_none();
            is_one_waiting |= yields;
            if !yields || Some(eval.priority) >= sweeping {
                evals.push(QueuedEval { eval: eval.id, yields_after: yields.then_some(freed) });
            }
        }
        if !is_one_waiting {
            self.sweeps_ahead_of_new = 0;
        }
        evals
    }

    /// A job's readiness is checked once however many wait for it, and again only when it or, for a parent, any job has
    /// changed.
    fn dependents_to_retry(&mut self, view: &Snapshot) -> Vec<EvalId> {
        let jobs_index = view.index_of(&Topic::Within(Table::Jobs, self.namespace.clone()));
        if self.jobs_seen.replace(jobs_index) == Some(jobs_index) {
            return Vec::new();
        }
        let (before, judged) = (std::mem::take(&mut self.unmet), std::mem::take(&mut self.readiness));
        let mut is_ready = |id: &JobId| {
            let judge = || {
                let key = JobKey::new(self.namespace.clone(), id.clone());
                let entry = view.job_entry(&key).filter(|entry| entry.job().is_some_and(|job| !job.is_parent()));
                let index = entry.map_or(jobs_index, |entry| entry.touched());
                let known = judged.get(id).filter(|known| known.0 == index);
                known.copied().unwrap_or_else(|| (index, view.is_ready(&key)))
            };
            self.readiness.entry(id.clone()).or_insert_with(judge).1
        };
        let mut changed = Vec::new();
        for eval in view.queue(&self.namespace, EvalQueue::Dependent) {
            let ids = view.job(&eval.job_key).into_iter().flat_map(|job| &job.depends_on).map(|it| &it.job);
            let unmet: Vec<_> = ids.filter(|id| !is_ready(id)).cloned().collect();
            if unmet != eval.waiting_for && before.get(&eval.id) != Some(&unmet) {
                changed.push(eval.id);
            }
            self.unmet.insert(eval.id, unmet);
        }
        changed
    }
}

impl Decider for SchedulingDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        if view.scheduler_config().paused || view.awaits_inventories() {
            return Decision::watching(Topic::Table(Table::Settings));
        }
        let namespace = self.namespace.clone();
        let mut decision = Decision::watching(Topic::Queue(namespace.clone()));
        let (mut evals, sweeping) = self.blocked_to_retry(view);
        evals.extend(self.dependents_to_retry(view).into_iter().map(QueuedEval::of));
        evals.extend(self.ready(view, sweeping));
        for eval in view.queue(&namespace, EvalQueue::Delayed).take(SLICE) {
            if let Some(time) = eval.wait_until.filter(|time| *time > now) {
                decision.wake_by(time);
                break;
            }
            evals.push(QueuedEval::of(eval.id));
        }
        // Room goes to the most urgent job first, whichever queue it came from; among equals, to the one that waited.
        evals.sort_by_key(|queued| std::cmp::Reverse(view.eval(queued.eval).map(|eval| eval.priority)));

        if view.queue(&namespace, EvalQueue::Blocked).next().is_some() {
            decision.watch.push(Topic::Capacity);
        }
        if !self.unmet.is_empty() {
            decision.watch.push(Topic::Within(Table::Jobs, namespace));
        }
        if !evals.is_empty() {
            decision.actions.push(Action::Evaluate(evals));
        }
        decision
    }
}

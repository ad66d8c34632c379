//! When the periodic jobs of an environment launch.

use std::collections::BTreeMap;

use tarpan_model::{
    Index,
    id::{JobId, Namespace},
    time::{Nanos, Timestamp},
};
use tarpan_state::{Snapshot, Table, Topic, command::LaunchOnSchedule};

use super::{Action, Decider, Decision};

/// A launch that is later than this is catching up after downtime, and is named after the time at which it happens.
const ON_TIME: Nanos = Nanos::seconds(10);
/// How many cron expressions one decision works out. The rest wait for the next, as after a start with many jobs.
const SEARCHES_PER_TURN: usize = 200;

#[derive(Debug)]
pub struct PeriodicDecider {
    namespace: Namespace,
    /// Each job's next launch, with the `modify_index` of the record that it was worked out from.
    next: BTreeMap<JobId, (Index, Option<Timestamp>)>,
}

impl PeriodicDecider {
    pub fn new(namespace: Namespace) -> Self {
        Self { namespace, next: BTreeMap::new() }
    }
}

impl Decider for PeriodicDecider {
    fn decide(&mut self, view: &Snapshot, now: Timestamp) -> Decision {
        let mut decision = Decision::watching(Topic::Schedules(self.namespace.clone()));
        decision.watch.push(Topic::Within(Table::Environments, self.namespace.clone()));
        if view.is_behind() {
            return Decision::watching(Topic::Table(Table::Settings));
        }
        if !view.is_active(&self.namespace) {
            return decision;
        }
        let known = std::mem::take(&mut self.next);
        // A turn also goes through the jobs that are known, so with many of those it does more.
        let mut searches_left = SEARCHES_PER_TURN + known.len() / 16;
        for (job, record) in view.scheduled_jobs(&self.namespace).filter_map(|entry| entry.job().zip(entry.record())) {
            let next = match known.get(&job.id) {
                Some(&(index, next)) if index == record.modify_index => next,
                _ if searches_left == 0 => {
                    decision.wake_by(now);
                    continue;
                }
                _ => {
                    let searches = job.periodic.as_ref().map_or(0, |periodic| periodic.expressions().count());
                    searches_left = searches_left.saturating_sub(searches);
                    record.next_launch(job)
                }
            };
            self.next.insert(job.id.clone(), (record.modify_index, next));
            match next {
                Some(time) if time > now => decision.wake_by(time),
                Some(time) => decision.actions.push(Action::submit(LaunchOnSchedule {
                    key: job.key(),
                    revision: record.revision,
                    // In whole seconds, so that one that is refused is the same action next time, and waits.
                    time: if now - time < ON_TIME { time } else { Timestamp::from_unix_seconds(now.unix_seconds()) },
                })),
                None => {}
            }
        }
        if decision.wake_at.is_some() {
            // A clock that is set forward brings the next launch nearer.
            decision.watch.push(Topic::Table(Table::Settings));
        }
        decision
    }
}

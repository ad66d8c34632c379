//! The children of periodic and parameterized jobs.

use std::collections::BTreeSet;

use tarpan_model::{
    Index, Labels, cron,
    eval::Trigger,
    id::JobKey,
    job::{Job, Parameterized, Payload, PayloadRule},
    job_record::{JobRecord, JobVersion},
    time::{Nanos, Timestamp},
    validate::{Violation, check_pairs, check_schedule},
};

use super::{Registered, checked::Checked};
use crate::{Command, Refusal, Snapshot, Txn, refusal::refuse};

/// A clock that is set back repeats no time of day that lies up to this far ahead. Beyond it, waiting for the clock to
/// come round would be worse than a second launch.
const NO_REPEAT_WITHIN: Nanos = Nanos::hours(24);
const MOST_REMEMBERED: usize = 128;

/// Launches a periodic job for one time of its schedule, unless `prohibit_overlap` says to skip it or its
/// environment is full.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LaunchOnSchedule {
    pub key: JobKey,
    /// The `job_modify_index` of the version whose schedule gave the time.
    pub revision: Index,
    pub time: Timestamp,
}

impl Command for LaunchOnSchedule {
    type Output = Option<Registered>;
    const CAUSE: &str = "JobRegistered";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Self::Output, Refusal> {
        let parent = txn.current_version(&self.key)?.job.clone();
        let record = txn.job_entry(&self.key).and_then(|entry| entry.record());
        let Some(record) = record.filter(|row| row.revision == self.revision && row.launched_until < Some(self.time))
        else {
            return Err(Refusal::Stale("the job has changed or has been launched".into()));
        };
        if self.time > txn.now {
            return Err(Refusal::Stale("the clock has been set back".into()));
        }
        txn.require_environment(&parent.namespace)?;
        // This covers all times that have passed, so one launch makes up for any downtime.
        let mut new = JobRecord { launched_until: Some(txn.now), ..JobRecord::clone(record) };
        if let Some(due) = record.next_launch(&parent) {
            let remembers = parent.periodic.as_ref().is_some_and(cron::names_times_of_day);
            new.launched_for.retain(|time| remembers && due - *time < NO_REPEAT_WITHIN);
            new.launched_for.drain(..new.launched_for.len().saturating_sub(MOST_REMEMBERED - 1));
            new.launched_for.push(due);
        }
        if txn.quarantined_launch(&parent).is_some() {
            txn.put_job_record(new);
            return Ok(None);
        }
        let mut second = self.time.unix_seconds();
        let same_name = txn.job(&periodic_key(&parent, second));
        if same_name.is_some_and(|job| txn.clock().has_stepped_since(job.create_index)) {
            second = txn.free_second(&parent, second);
        }
        let overlaps = parent.periodic.as_ref().is_some_and(|periodic| periodic.prohibit_overlap)
            && txn.has_child_under_way(&self.key);
        let mut child = None;
        if !overlaps
            && !txn.state_size(&parent.namespace).is_full()
            && txn.job(&periodic_key(&parent, second)).is_none()
        {
            let check = || {
                txn.check_restrictions(&parent)?;
                check_schedule(&parent)?;
                Ok::<_, Refusal>(Checked::new(periodic_child(&parent, second))?)
            };
            match check() {
                Ok(checked) => child = Some(checked),
                // Every later launch of this version would be refused too, so its schedule ends here.
                Err(refusal) => new.launch_refusal = Some(refusal.to_string()),
            }
        }
        txn.put_job_record(new);
        Ok(child.map(|child| txn.launch(child, Trigger::PeriodicJob)))
    }
}

/// Launches a periodic job now, whatever its schedule and `prohibit_overlap` say.
#[derive(Debug, Clone)]
pub struct ForceLaunch(pub JobKey);

impl Command for ForceLaunch {
    type Output = Registered;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let parent = txn.current_version(&self.0)?.job.clone();
        if parent.periodic.is_none() || parent.is_parameterized() {
            refuse!("can't force launch non-periodic job");
        }
        if parent.stop {
            refuse!("can't force launch job {:?}: it is stopped", parent.id);
        }
        txn.check_registration(&parent)?;
        let second = txn.free_second(&parent, txn.now.unix_seconds());
        Ok(txn.launch(Checked::new(periodic_child(&parent, second))?, Trigger::PeriodicJob))
    }
}

fn periodic_id(parent: &Job, second: i64) -> String {
    format!("{}/periodic-{second}", parent.id)
}

fn periodic_key(parent: &Job, second: i64) -> JobKey {
    JobKey::new(parent.namespace.clone(), periodic_id(parent, second))
}

fn periodic_child(parent: &Job, second: i64) -> Job {
    Job { periodic: None, ..child_of(parent, periodic_id(parent, second)) }
}

fn child_of(parent: &Job, id: String) -> Job {
    Job { id: id.as_str().into(), name: id, parent_id: parent.id.clone(), ..parent.clone() }
}

/// Launches a parameterized job. With the token of an earlier child, it returns that child and no evaluation.
#[derive(Debug, Clone, Default)]
pub struct DispatchJob {
    pub key: JobKey,
    pub payload: Vec<u8>,
    pub meta: Labels,
    pub idempotency_token: String,
    pub id_prefix: String,
    pub priority: Option<u32>,
}

impl Command for DispatchJob {
    type Output = Registered;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let parent = txn.current_version(&self.key)?.job.clone();
        let Some(rules) = parent.parameterized_job.as_ref().filter(|_| !parent.dispatched) else {
            refuse!("Specified job {:?} is not a parameterized job", parent.id);
        };
        if parent.stop {
            refuse!("Specified job {:?} is stopped", parent.id);
        }
        self.check(rules)?;
        txn.check_registration(&parent)?;
        let token = self.idempotency_token;
        if let Some(job) = txn.child_with_token(&self.key, &token) {
            return Ok(Registered { job: job.clone(), eval: None });
        }
        let prefix = if self.id_prefix.is_empty() { String::new() } else { format!("{}-", self.id_prefix) };
        let id = format!("{}/dispatch-{prefix}{}-{:08x}", parent.id, txn.now.unix_seconds(), txn.rng.u32(..));
        let mut child = child_of(&parent, id);
        child.dispatched = true;
        child.dispatch_idempotency_token = token;
        child.payload = (!self.payload.is_empty()).then_some(Payload(self.payload));
        child.priority = self.priority.unwrap_or(parent.priority);
        child.meta.extend(self.meta);
        Ok(txn.launch(Checked::new(child)?, Trigger::JobRegister))
    }
}

impl DispatchJob {
    fn check(&self, rules: &Parameterized) -> Result<(), Refusal> {
        match (rules.payload, self.payload.len()) {
            (PayloadRule::Required, 0) => refuse!("Payload is not provided but required by parameterized job"),
            (PayloadRule::Forbidden, 1..) => refuse!("Payload provided but forbidden by parameterized job"),
            (_, size) if size > Payload::MAX_BYTES => {
                refuse!("Payload exceeds maximum size; {size} > {}", Payload::MAX_BYTES)
            }
            _ => {}
        }
        check_pairs("meta", &self.meta).map_err(Violation::from)?;
        let mut others: BTreeSet<_> = self.meta.keys().collect();
        rules.meta_required.iter().chain(&rules.meta_optional).for_each(|key| _ = others.remove(key));
        let unpermitted = named(others.into_iter());
        if !unpermitted.is_empty() {
            refuse!("Dispatch request included unpermitted metadata keys: {unpermitted:?}");
        }
        let missing = named(rules.meta_required.iter().filter(|key| !self.meta.contains_key(*key)));
        if !missing.is_empty() {
            refuse!("Dispatch did not provide required meta keys: {missing:?}");
        }
        if self.id_prefix.len() > 128 || self.id_prefix.chars().any(|c| c.is_whitespace() || c.is_control()) {
            refuse!("the id prefix must be at most 128 bytes, without spaces or control characters");
        }
        if self.priority.is_some_and(|priority| !(1..=100).contains(&priority)) {
            refuse!("the priority must be between 1 and 100");
        }
        Ok(())
    }
}

/// As many keys, and as much of each, as a message has room for.
fn named<'k>(keys: impl Iterator<Item = &'k String>) -> Vec<String> {
    keys.take(20).map(|key| format!("{key:.128}")).collect()
}

impl Txn<'_> {
    /// A child is named after its second, so a second launch within it takes an earlier free one. A later one might be
    /// the name that the schedule needs next.
    fn free_second(&self, parent: &Job, second: i64) -> i64 {
        let is_taken = |second| self.job(&periodic_key(parent, second)).is_some();
        // Doubling and then halving, since any number of launches may have been forced.
        let (mut taken, mut free) = (second, second);
        while is_taken(free) {
            (taken, free) = (free, free - (second - free).max(1));
        }
        while taken - free > 1 {
            let middle = taken.midpoint(free);
            if is_taken(middle) { taken = middle } else { free = middle }
        }
        free
    }

    /// Has the schedules go on from the present after the clock has been set back, by `step` or at some unknown time.
    /// As on a daylight-saving day, a time of day launches once, and a schedule that names none keeps its interval.
    pub(super) fn rewind_schedules(&mut self, step: Nanos) {
        let (before, now) = (Snapshot::clone(self), self.now);
        let limit = if step < Nanos::ZERO { now } else { now + NO_REPEAT_WITHIN };
        for entry in before.environments().flat_map(|environment| before.scheduled_jobs(&environment.name)) {
            let Some(old) = entry.record().filter(|record| record.launched_until > Some(limit)) else { continue };
            let Some(periodic) = entry.job().and_then(|job| job.periodic.as_ref()) else { continue };
            let horizon = if cron::names_times_of_day(periodic) {
                now + NO_REPEAT_WITHIN
            } else {
                cron::next_launch(periodic, now).ok().flatten().unwrap_or(now)
            };
            let mut record = JobRecord { launched_until: Some(now), ..JobRecord::clone(old) };
            record.launched_for.retain(|time| *time <= horizon);
            self.put_job_record(record);
        }
    }

    fn launch(&mut self, child: Checked, trigger: Trigger) -> Registered {
        // The parent's summary counts its children, so those who watch it must be woken.
        let parent = child.job().parent().and_then(|key| self.job_entry(&key));
        let submitted_by = parent.and_then(|parent| parent.current()?.submitted_by);
        if let Some(record) =
            parent.and_then(|parent| parent.record().cloned()).filter(|record| record.modify_index != self.index())
        {
            self.put_job_record(JobRecord::clone(&record));
        }
        let job = self.put_version(child, JobVersion { submitted_by, ..JobVersion::default() });
        let eval = self.evaluate(&job, trigger, None);
        Registered { job, eval }
    }
}

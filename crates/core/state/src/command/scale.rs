//! Changing the count of a group.

use std::collections::BTreeSet;

use tarpan_model::{
    Index,
    cluster::JobHold,
    eval::Trigger,
    id::{GroupName, JobKey},
    job::{Job, Object},
    job_record::{JobRecord, ScalingEvent},
    validate::check_count,
};

use super::{Registered, checked::Checked, job::check_index};
use crate::{Command, Refusal, Txn, refusal::refuse};

const KEPT_EVENTS_PER_GROUP: usize = 20;
/// Of all groups, beside the newest event. They are in the job's record, which is written often.
const KEPT_EVENT_BYTES: usize = 256 << 10;

/// With no count it only records an event, as autoscalers do to explain themselves.
#[derive(Debug, Clone, Default)]
pub struct ScaleJob {
    pub key: JobKey,
    pub group: GroupName,
    pub count: Option<u32>,
    pub message: String,
    pub error: bool,
    pub meta: Object,
    /// The count may be outside the bounds of the group's `scaling` block.
    pub policy_override: bool,
    pub enforce_index: Option<Index>,
    /// The server's `job_max_count`; 0 for no limit.
    pub max_count: u32,
}

impl Command for ScaleJob {
    type Output = Registered;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let current = txn.current_version(&self.key)?;
        check_index(self.enforce_index, Some(&current.job))?;
        let Some(previous_count) = current.job.group(&self.group).map(|group| group.count) else {
            refuse!("task group {:?} specified for scaling does not exist in job", self.group);
        };
        txn.may_use_reserve = self.count.is_some_and(|count| count < previous_count);
        // A new count makes a new version, but does not end a restart halt or a quarantine.
        let halts = txn.job_entry(&self.key).and_then(|entry| Some(entry.record()?.restart_halts.clone()));
        let quarantine = txn.quarantine_of(&self.key).cloned();
        let mut registered = Registered { job: current.job.clone(), eval: None };
        if let Some(count) = self.count {
            self.check(txn, &current.job, count)?;
            // A job that only nodes knew has never been validated, and a new version lifts its hold.
            let is_known = txn.job_entry(&self.key).is_some_and(|entry| entry.hold() != Some(JobHold::Unknown));
            let job = if count <= previous_count && is_known {
                Checked::scaled_down(&current.job, &self.group, count)
            } else {
                let mut job = Job::clone(&current.job);
                job.task_groups.iter_mut().filter(|it| it.name == self.group).for_each(|it| it.count = count);
                txn.check_restrictions(&job)?;
                check_count(&job, self.max_count)?;
                Checked::new(job)?
            };
            registered.job = txn.put_version(job, current.origin());
            registered.eval = txn.evaluate(&registered.job, Trigger::JobScaling, None);
        }

        let record = txn.job_entry(&self.key).and_then(|entry| entry.record());
        let mut record = JobRecord::clone(record.ok_or_else(|| Refusal::not_found("job"))?);
        (record.restart_halts, record.quarantine) = (halts.unwrap_or_default(), quarantine);
        let Self { group, count, message, error, meta, .. } = self;
        let groups: BTreeSet<_> = registered.job.task_groups.iter().map(|group| &group.name).collect();
        let (mut of_group, mut bytes) = (1, 0);
        record.scaling_events.retain(|event| {
            of_group += usize::from(event.group == group);
            let is_wanted =
                groups.contains(&event.group) && (event.group != group || of_group <= KEPT_EVENTS_PER_GROUP);
            if is_wanted && bytes <= KEPT_EVENT_BYTES {
                bytes += event.size();
            }
            is_wanted && bytes <= KEPT_EVENT_BYTES
        });
        let (time, create_index, eval_id) = (txn.now, txn.index(), registered.eval);
        let event = ScalingEvent { group, time, count, previous_count, message, error, meta, eval_id, create_index };
        record.scaling_events.insert(0, event);
        txn.put_job_record(record);
        Ok(registered)
    }
}

impl ScaleJob {
    fn check(&self, txn: &Txn<'_>, job: &Job, count: u32) -> Result<(), Refusal> {
        txn.check_change(job)?;
        if self.error {
            refuse!("a scaling request that reports an error cannot have a count");
        }
        if job.kind.is_per_node() && count > 1 {
            refuse!("a {} job runs once on each node, so its count can only be 0 or 1", job.kind);
        }
        let bounds = job.group(&self.group).and_then(|group| group.scaling.as_ref()).filter(|_| !self.policy_override);
        match bounds.map(|bounds| (bounds.min, bounds.max)) {
            Some((min, _)) if count < min => {
                refuse!("group count was less than scaling policy minimum: {count} < {min}")
            }
            Some((_, max)) if count > max => {
                refuse!("group count was greater than scaling policy maximum: {count} > {max}")
            }
            _ => {}
        }
        let deployment = txn.job_entry(&self.key).and_then(|entry| entry.latest_deployment());
        if deployment.is_some_and(|row| row.is_active() && row.job_create_index == job.create_index) {
            refuse!("job scaling blocked due to active deployment");
        }
        Ok(())
    }
}

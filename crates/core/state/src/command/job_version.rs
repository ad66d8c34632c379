//! A job's history: adding to it, going back in it, and marking its versions.

use std::{collections::BTreeSet, sync::Arc};

use tarpan_model::{
    Index,
    eval::Trigger,
    id::{AccessorId, JobKey},
    job::Job,
    job_record::{JobRecord, JobVersion, VersionTag},
};

use super::{Registered, checked::Checked};
use crate::{Change, Command, Refusal, Txn, refusal::refuse};

/// How many versions a job's history has, beside its tagged ones and its newest stable one.
const KEPT_VERSIONS: usize = 6;
/// Each change of a job looks through its versions.
const MOST_TAGS: usize = 2000;

/// Registers an old version again, as a new one.
#[derive(Debug, Clone, Default)]
pub struct RevertJob {
    pub key: JobKey,
    pub version: u64,
    /// The version that must be current.
    pub enforce_prior_version: Option<u64>,
    pub submitted_by: Option<AccessorId>,
}

impl Command for RevertJob {
    type Output = Registered;
    const CAUSE: &str = "JobRegistered";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Registered, Refusal> {
        let current = txn.current_version(&self.key)?.job.version;
        if let Some(wanted) = self.enforce_prior_version.filter(|wanted| *wanted != current) {
            return Err(Refusal::Conflict(format!("Current job has version {current}; enforcing version {wanted}")));
        }
        if self.version == current {
            refuse!("can't revert to current version");
        }
        let old = txn.numbered_version(&self.key, self.version)?;
        txn.check_registration(&old.job)?;
        let version = JobVersion { submitted_by: self.submitted_by, ..old.origin() };
        let job = txn.put_version(Checked::new(Job::clone(&old.job))?, version);
        let eval = txn.evaluate(&job, Trigger::JobRegister, None);
        Ok(Registered { job, eval })
    }
}

#[derive(Debug, Clone)]
pub struct SetJobStable {
    pub key: JobKey,
    pub version: u64,
    pub stable: bool,
}

impl Command for SetJobStable {
    type Output = ();
    const CAUSE: &str = "JobStabilityUpdated";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let revision = txn.numbered_version(&self.key, self.version)?.job.job_modify_index;
        txn.set_stable(&self.key, revision, self.stable);
        Ok(())
    }
}

/// Names a version, which keeps it in the history. With no version, the current one.
#[derive(Debug, Clone)]
pub struct TagVersion {
    pub key: JobKey,
    pub version: Option<u64>,
    pub name: String,
    pub description: String,
}

impl Command for TagVersion {
    type Output = VersionTag;
    const CAUSE: &str = "JobVersionTagged";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<VersionTag, Refusal> {
        let version = match self.version {
            Some(number) => txn.numbered_version(&self.key, number)?,
            None => txn.current_version(&self.key)?,
        };
        if self.name.is_empty() || self.name.len() > 128 || self.description.len() > 1024 {
            refuse!("a tag needs a name of 1 to 128 bytes, and a description of at most 1024");
        }
        if let Some(other) = txn.tagged(&self.key, &self.name).filter(|other| other.job.version != version.job.version)
        {
            refuse!("tag {:?} already exists on version {} of the job", self.name, other.job.version);
        }
        let tags = txn.job_entry(&self.key).map_or(0, |entry| entry.history().filter(|it| it.tag.is_some()).count());
        if version.tag.is_none() && tags >= MOST_TAGS {
            refuse!("a job may have {MOST_TAGS} tagged versions; remove a tag first");
        }
        let tag = VersionTag { name: self.name, description: self.description, tagged_at: txn.now };
        txn.write(Change::PutJobVersion(Arc::new(JobVersion {
            tag: Some(tag.clone()),
            ..JobVersion::clone(&version)
        })));
        Ok(tag)
    }
}

#[derive(Debug, Clone)]
pub struct UntagVersion {
    pub key: JobKey,
    pub name: String,
}

impl Command for UntagVersion {
    type Output = ();
    const CAUSE: &str = "JobVersionTagged";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let version =
            txn.tagged(&self.key, &self.name).ok_or_else(|| Refusal::not_found(&format!("tag {:?}", self.name)))?;
        txn.write(Change::PutJobVersion(Arc::new(JobVersion { tag: None, ..JobVersion::clone(&version) })));
        Ok(())
    }
}

impl Txn<'_> {
    fn numbered_version(&self, key: &JobKey, number: u64) -> Result<Arc<JobVersion>, Refusal> {
        self.current_version(key)?;
        let version = self.job_entry(key).and_then(|entry| entry.version(number));
        version.cloned().ok_or_else(|| Refusal::not_found(&format!("job {key} at version {number}")))
    }

    fn tagged(&self, key: &JobKey, name: &str) -> Option<Arc<JobVersion>> {
        self.job_entry(key)?.history().find(|version| version.tag.as_ref().is_some_and(|tag| tag.name == name)).cloned()
    }

    pub(crate) fn set_stable(&mut self, key: &JobKey, revision: Index, stable: bool) {
        let version = self.job_entry(key).and_then(|entry| entry.revision(revision));
        if let Some(version) = version.filter(|version| version.stable != stable) {
            self.write(Change::PutJobVersion(Arc::new(JobVersion { stable, ..JobVersion::clone(version) })));
        }
    }

    /// Makes `job` the current version, with the flags and submission of `version`, unless the current one is the same.
    pub(super) fn put_version(&mut self, job: Checked, version: JobVersion) -> Arc<Job> {
        let mut job = job.into_job();
        let key = job.key();
        self.adopt_if_unknown(&key);
        let entry = self.job_entry(&key);
        let old = entry.and_then(|entry| entry.job());
        if let Some(old) = old.filter(|old| old.same_spec(&job)) {
            return old.clone();
        }
        (job.version, job.create_index) = old.map_or((0, self.index()), |old| (old.version + 1, old.create_index));
        (job.job_modify_index, job.submit_time) = (self.index(), self.now);

        let mut record = entry.and_then(|entry| entry.record()).map(|row| JobRecord::clone(row)).unwrap_or_default();
        (record.key, record.revision) = (key.clone(), self.index());
        record.restart_halts.clear();
        record.quarantine = None;
        // No history has run this version.
        record.edit_recovery(|recovery| recovery.hold = None);
        // Launches that a stopped job, a refused one or an earlier schedule would have made are not caught up on.
        let was_refused = record.launch_refusal.take().is_some();
        if was_refused || old.is_none_or(|old| old.stop || old.periodic != job.periodic) {
            record.launched_until = job.periodic.is_some().then_some(self.now);
        }
        let job = Arc::new(job);
        self.write(Change::PutJobVersion(Arc::new(JobVersion { job: job.clone(), ..version })));
        self.put_job_record(record);
        self.trim_versions(&key);
        job
    }

    /// Deletes the versions that are neither in the history nor run by an allocation.
    pub(super) fn trim_versions(&mut self, key: &JobKey) {
        let Some(entry) = self.job_entry(key) else { return };
        let mut unwanted: BTreeSet<Index> = entry.all_versions().map(|version| version.job.job_modify_index).collect();
        let (tagged, plain): (Vec<_>, Vec<_>) = entry.history().partition(|version| version.tag.is_some());
        let stable = entry.history().find(|version| version.stable);
        // A stop is never refused, and makes a version. If the environment has no room for it, the older versions are
        // dropped.
        let is_stopped = entry.job().is_some_and(|job| job.stop);
        let is_out_of_room = is_stopped && self.state_size(&key.namespace).is_past_reserve();
        let (most, stable) = if is_out_of_room { (1, None) } else { (KEPT_VERSIONS, stable) };
        for kept in plain.into_iter().take(most).chain(tagged).chain(stable) {
            unwanted.remove(&kept.job.job_modify_index);
        }
        for alloc in entry.allocs() {
            if unwanted.is_empty() {
                break;
            }
            unwanted.remove(&alloc.job_revision);
        }
        for revision in unwanted {
            self.write(Change::DeleteJobVersion((key.clone(), revision)));
        }
    }
}

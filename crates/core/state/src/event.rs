//! What the event stream shows: rows as they are written, and the effects of an entry that no written row tells.
//!
//! Invariant: effects follow from applying an entry's changes, so they are not stored, and every server has the same.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_model::{
    access::{AclPolicy, AclRole, AclToken},
    alloc::Allocation,
    deployment::Deployment,
    eval::Evaluation,
    id::{JobKey, Namespace},
    job_record::{JobRecord, JobStatus, JobVersion},
    node::Node,
    pool::NodePool,
    service::{CatalogueEntry, CheckResult, CheckStatus},
    weight,
};

use crate::{JobEntry, Snapshot};

/// The API matches on this without a wildcard, so a new variant does not compile until it has a JSON form there.
#[derive(Debug, Clone, Copy)]
pub enum RowEvent<'a> {
    Alloc(&'a Allocation),
    Eval(&'a Evaluation),
    Deployment(&'a Deployment),
    Node(&'a Node),
    Pool(&'a NodePool),
    AclPolicy(&'a AclPolicy),
    AclRole(&'a AclRole),
    AclToken(&'a AclToken),
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// A job's record, current version or status has changed. This is how the entry left it.
    Job(Arc<JobVersion>, JobStatus),
    /// With the job as it last was.
    JobDeleted(Arc<JobVersion>, JobStatus),
    /// One of the cluster's own rows was deleted. This is the change that would write it again.
    Deleted(Box<crate::Change>),
    /// A service instance has become healthy, or has changed while it is.
    InstanceListed(Box<CatalogueEntry>),
    InstanceUnlisted(Box<CatalogueEntry>),
}

impl Effect {
    /// `None` if it is about one of the cluster's own rows.
    pub fn environment(&self) -> Option<&Namespace> {
        match self {
            Self::Job(version, _) | Self::JobDeleted(version, _) => Some(&version.job.namespace),
            Self::InstanceListed(entry) | Self::InstanceUnlisted(entry) => Some(&entry.job.namespace),
            Self::Deleted(_) => None,
        }
    }

    /// Of what it alone keeps alive. `None` for a job, whose version is counted when that row is replaced or deleted.
    pub fn weight(&self) -> Option<u64> {
        match self {
            Self::Job(..) | Self::JobDeleted(..) => None,
            Self::Deleted(row) => Some(row.weight()),
            Self::InstanceListed(entry) | Self::InstanceUnlisted(entry) => Some(weight::of(entry)),
        }
    }
}

/// Collects the effects of one entry while its changes are applied.
#[derive(Debug, Clone, Default)]
pub(crate) struct Effects {
    /// Rows that are loaded belong to no entry.
    pub is_loading: bool,
    noted: Vec<Effect>,
    jobs: Vec<JobBefore>,
}

#[derive(Debug, Clone)]
struct JobBefore {
    key: JobKey,
    record: Option<Arc<JobRecord>>,
    version: Option<Arc<JobVersion>>,
    status: JobStatus,
}

/// Healthy instances by id, without what changes while the API shows them the same.
pub(crate) type Listed = BTreeMap<String, CatalogueEntry>;

impl Effects {
    pub fn note(&mut self, effect: Effect) {
        self.noted.push(effect);
    }

    /// Before the entry's first edit of a job.
    pub fn note_job(&mut self, key: &JobKey, entry: &JobEntry) {
        if !self.is_loading {
            let (record, version) = (entry.record().cloned(), entry.current().cloned());
            self.jobs.push(JobBefore { key: key.clone(), record, version, status: entry.status() });
        }
    }

    pub fn note_instances(&mut self, mut before: Listed, after: Listed) {
        for (id, entry) in after {
            if before.remove(&id).as_ref() != Some(&entry) {
                self.note(Effect::InstanceListed(entry.into()));
            }
        }
        self.noted.extend(before.into_values().map(|entry| Effect::InstanceUnlisted(entry.into())));
    }

    /// `view` has all of the entry's changes.
    pub fn finish(&mut self, view: &Snapshot) -> Vec<Effect> {
        let Self { mut noted, jobs, .. } = std::mem::take(self);
        noted.extend(jobs.into_iter().filter_map(|before| before.effect(view)));
        noted.shrink_to_fit();
        noted
    }
}

impl JobBefore {
    fn effect(self, view: &Snapshot) -> Option<Effect> {
        let Some((entry, version)) = view.job_entry(&self.key).and_then(|entry| Some((entry, entry.current()?))) else {
            return Some(Effect::JobDeleted(self.version?, self.status));
        };
        let status = entry.status();
        let is_same = status == self.status
            && self.version.is_some_and(|old| Arc::ptr_eq(&old, version))
            && self.record.as_ref().map(Arc::as_ptr) == entry.record().map(Arc::as_ptr);
        (!is_same).then(|| Effect::Job(version.clone(), status))
    }
}

impl Snapshot {
    pub(crate) fn listed<'a>(&self, allocs: impl IntoIterator<Item = &'a Arc<Allocation>>) -> Listed {
        let mut listed = Listed::new();
        for alloc in allocs.into_iter().filter(|alloc| !alloc.observed.services.is_empty()) {
            for mut entry in self.instances_of(alloc).filter(|entry| entry.healthy) {
                let worst = Some(entry.instance.status()).filter(|status| *status != CheckStatus::Passing);
                let check = worst.map(|status| CheckResult { status, ..CheckResult::default() });
                (entry.instance.checks, entry.modify_index) = (check.into_iter().collect(), 0);
                listed.insert(entry.instance.id.clone(), entry);
            }
        }
        listed
    }
}

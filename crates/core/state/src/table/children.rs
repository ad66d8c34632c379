//! What a launch needs to know of its parent's other children, of which there may be any number.

use std::sync::Arc;

use imbl::OrdSet;
use tarpan_model::{
    id::{JobId, JobKey},
    job::Job,
    job_record::JobStatus,
};

use super::JobEntry;
use crate::Snapshot;

/// Each key is the parent first and the child last.
#[derive(Debug, Clone, Default)]
pub(crate) struct Children {
    by_token: OrdSet<(JobKey, String, JobId)>,
    under_way: OrdSet<(JobKey, JobId)>,
}

/// What the indexes record of one child.
pub(super) struct Child {
    job: Arc<Job>,
    is_under_way: bool,
}

impl Child {
    pub(super) fn of(entry: &JobEntry) -> Option<Self> {
        let job = entry.job().filter(|job| !job.parent_id.is_empty())?.clone();
        let is_under_way = match entry.status() {
            JobStatus::Running => true,
            // A launch that only waits for an operator must not hold up the schedule.
            JobStatus::Pending => entry.hold().is_none() && entry.failed_eval().is_none(),
            JobStatus::Dead => false,
        };
        Some(Self { job, is_under_way })
    }

    fn token_key(&self) -> Option<(JobKey, String, JobId)> {
        let token = Some(&self.job.dispatch_idempotency_token).filter(|token| !token.is_empty())?;
        Some((self.job.parent()?, token.clone(), self.job.id.clone()))
    }

    fn under_way_key(&self) -> Option<(JobKey, JobId)> {
        Some((self.job.parent().filter(|_| self.is_under_way)?, self.job.id.clone()))
    }
}

impl Children {
    pub(super) fn update(&mut self, old: Option<Child>, new: Option<Child>) {
        replace(&mut self.by_token, old.as_ref().and_then(Child::token_key), new.as_ref().and_then(Child::token_key));
        replace(&mut self.under_way, old.and_then(|it| it.under_way_key()), new.and_then(|it| it.under_way_key()));
    }
}

fn replace<K: Ord + Clone>(set: &mut OrdSet<K>, old: Option<K>, new: Option<K>) {
    if old != new {
        if let Some(old) = old {
            set.remove(&old);
        }
        set.extend(new);
    }
}

impl Snapshot {
    /// The child that was dispatched with this idempotency token. The empty one names none.
    pub(crate) fn child_with_token(&self, parent: &JobKey, token: &str) -> Option<&Arc<Job>> {
        let start = (parent.clone(), token.to_owned(), JobId::default());
        let (_, _, id) =
            self.tables.jobs.children.by_token.range(start..).next().filter(|it| it.0 == *parent && it.1 == token)?;
        self.job(&JobKey::new(parent.namespace.clone(), id.clone()))
    }

    pub(crate) fn has_child_under_way(&self, parent: &JobKey) -> bool {
        self.tables
            .jobs
            .children
            .under_way
            .range((parent.clone(), JobId::default())..)
            .next()
            .is_some_and(|it| it.0 == *parent)
    }
}

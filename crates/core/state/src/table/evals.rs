//! Evaluations by id, and the queues that the open ones form.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{
    Index,
    eval::{EvalStatus, Evaluation},
    id::{EvalId, Namespace},
};

use super::{EnvironmentRows, Erasure, Events, RowOwner, TableSpec};
use crate::{
    Change, RowEvent, Snapshot, Table, Topic, Touched,
    weight::{EVAL, TEXT, map, metrics, total},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Evals {
    rows: OrdMap<EvalId, Arc<Evaluation>>,
    queues: OrdMap<QueueKey, Arc<Evaluation>>,
}

impl TableSpec for Evals {
    type Key = EvalId;
    type Row = Arc<Evaluation>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.job_key.namespace,
        get: |view, id| view.eval(*id).cloned(),
        erasure: Erasure::WithJob(|job, most| job.evals().map(|row| Change::DeleteEval(row.id)).take(most).collect()),
        topics: &[Table::Evals],
        written_by_failed_plans: true,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::Puts { put: |row| RowEvent::Eval(row) };

    fn key(row: &Self::Row) -> Self::Key {
        row.id
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.evals().cloned()
    }

    /// Counted by hand, since evaluations are written too often for [`tarpan_model::weight::of`].
    fn weight(row: &Self::Row) -> u64 {
        let failed = map(total(&row.failed, |(group, failure)| TEXT + group.len() + metrics(failure)));
        let queued = map(total(row.queued.keys(), |group| TEXT + group.len()));
        let waiting = total(&row.waiting_for, |job| TEXT + job.len());
        let changes = size_of_val(&*row.changes);
        (EVAL + row.job_key.id.len() + row.description.len() + changes + failed + queued + waiting) as u64
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let old = super::set(&mut view.tables.evals.rows, id, row.clone());
        let Some(eval) = row.as_ref().or(old.as_ref()) else { return };
        if let Some(queue_key) = old.as_deref().and_then(queue_key) {
            view.tables.evals.queues.remove(&queue_key);
        }
        let queued = row.as_deref().and_then(queue_key);
        view.edit_job(&eval.job_key, touched, |entry| {
            super::set(&mut entry.evals, (eval.create_index, id), row.clone());
            super::set_member(&mut entry.open_evals, &(eval.create_index, id), queued.is_some());
        });
        if let Some(queue_key) = queued {
            view.tables.evals.queues.insert(queue_key, eval.clone());
            touched.mark(Topic::Queue(eval.job_key.namespace.clone()));
        }
        touched.within(Table::Evals, &eval.job_key.namespace);
        touched.row(Topic::Eval(id));
    }
}

/// The queues of one namespace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EvalQueue {
    /// Pending: highest priority first, then oldest first.
    Ready,
    /// Pending with a `wait_until`: soonest first.
    Delayed,
    /// Waiting for room, in the order of [`Self::Ready`].
    Blocked,
    /// Waiting for other jobs.
    Dependent,
}

type QueueKey = (Namespace, EvalQueue, i64, Index, EvalId);

fn queue_key(eval: &Evaluation) -> Option<QueueKey> {
    let urgency = -i64::from(eval.priority);
    let (queue, order) = match (eval.status, eval.wait_until) {
        (EvalStatus::Pending, None) => (EvalQueue::Ready, urgency),
        (EvalStatus::Pending, Some(time)) => (EvalQueue::Delayed, time.0),
        (EvalStatus::Blocked, _) if eval.waiting_for.is_empty() => (EvalQueue::Blocked, urgency),
        (EvalStatus::Blocked, _) => (EvalQueue::Dependent, urgency),
        (EvalStatus::Complete | EvalStatus::Failed | EvalStatus::Canceled, _) => return None,
    };
    Some((eval.job_key.namespace.clone(), queue, order, eval.create_index, eval.id))
}

impl Snapshot {
    pub fn eval(&self, id: EvalId) -> Option<&Arc<Evaluation>> {
        self.tables.evals.rows.get(&id)
    }

    /// By id.
    pub fn evals(&self) -> impl ExactSizeIterator<Item = &Arc<Evaluation>> {
        self.tables.evals.rows.values()
    }

    pub fn evals_with_prefix(&self, prefix: &str) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        EvalId::with_prefix(prefix).into_iter().flat_map(|span| self.tables.evals.rows.range(span)).map(|(_, row)| row)
    }

    pub fn queue(&self, namespace: &Namespace, queue: EvalQueue) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        self.queue_from(namespace, queue, i64::MIN)
    }

    /// The blocked evaluations of this priority and below, most urgent first.
    pub fn blocked_up_to(
        &self,
        namespace: &Namespace,
        priority: u32,
    ) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        self.queue_from(namespace, EvalQueue::Blocked, -i64::from(priority))
    }

    fn queue_from(
        &self,
        namespace: &Namespace,
        queue: EvalQueue,
        order: i64,
    ) -> impl Iterator<Item = &Arc<Evaluation>> + use<'_> {
        let first = (namespace.clone(), queue, order, 0, EvalId::MIN);
        let last = (namespace.clone(), queue, i64::MAX, Index::MAX, EvalId::MAX);
        self.tables.evals.queues.range(first..=last).map(|(_, row)| row)
    }
}

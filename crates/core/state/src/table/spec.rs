//! What each table states about itself.
//!
//! Invariant: no item of [`TableSpec`] has a default, so a table that leaves one out does not compile. All of it is
//! resolved at compile time: the functions in the constants are called directly.

use tarpan_model::id::Namespace;

use crate::{Change, JobEntry, RowEvent, Snapshot, Table, Touched};

/// One kind of row. The type that implements this holds the rows and their indexes, and is a field of
/// [`super::Tables`].
pub(crate) trait TableSpec: Sized {
    /// The payload of the change that deletes a row. `()` for a table of one row.
    type Key;
    /// The payload of the change that writes a row. Cloning it must be cheap.
    type Row;

    const OWNER: RowOwner<Self>;
    const EVENTS: Events<Self>;

    fn key(row: &Self::Row) -> Self::Key;

    /// Every row. What is left out here is lost at the next compaction.
    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row>;

    /// An estimate of the row's memory. See [`crate::weight`].
    fn weight(row: &Self::Row) -> u64;

    /// Writes the row or, with `None`, deletes it. Updates the indexes and notes the topics that this concerns.
    fn write(view: &mut Snapshot, key: Self::Key, row: Option<Self::Row>, touched: &mut Touched);
}

/// Whose a table's rows are. This decides which size limit they count for, which share of the event backlog their
/// changes take, which workers may change them, and what a teardown does with them.
pub(crate) enum RowOwner<T: TableSpec> {
    /// The cluster's. They count for no environment, outlast every teardown, and no environment's worker may change
    /// one.
    Cluster,
    /// Each is one environment's, in all four respects.
    Environment(EnvironmentRows<T>),
    /// The environments' own records. They count as the cluster's, but a worker may change that of its environment.
    /// Deleting the record is the last step of a teardown.
    EnvironmentRecord { name: fn(&T::Key) -> &Namespace },
    /// The cluster's, but one may be attached to an environment and then ends with it. A worker of that environment may
    /// delete it, and never write one.
    Attached { environment: for<'a> fn(&'a Snapshot, &T::Key) -> Option<&'a Namespace>, deletions: Deletions },
}

pub(crate) struct EnvironmentRows<T: TableSpec> {
    pub environment: fn(&T::Row) -> &Namespace,
    /// The stored row, whose weight a write takes off the environment's total.
    pub get: fn(&Snapshot, &T::Key) -> Option<T::Row>,
    pub erasure: Erasure,
    /// The tables that [`TableSpec::write`] passes to [`Touched::within`]. Their marks go with the environment.
    pub topics: &'static [Table],
    /// A plan that places nothing still writes such rows. One that shrinks must not retry the blocked evaluations, or
    /// each try would cause the next.
    pub written_by_failed_plans: bool,
    /// Rows in earlier entries of the event backlog point to these, so a deletion counts there with the row's weight.
    pub shared_with_other_rows: bool,
}

/// At most so many changes, each of which deletes a row of the environment.
pub(crate) type Deletions = fn(&Snapshot, &Namespace, usize) -> Vec<Change>;

/// At most so many changes, each of which deletes a row of the job.
pub(crate) type JobDeletions = fn(&JobEntry, usize) -> Vec<Change>;

/// How a teardown removes an environment's rows.
pub(crate) enum Erasure {
    /// It applies these, and asks again until there are none.
    By(Deletions),
    /// They belong to a job, and go when that is erased, by a teardown or by collection.
    WithJob(JobDeletions),
}

/// What the event stream shows of a table's changes.
pub(crate) enum Events<T: TableSpec> {
    None,
    /// The rows are parts of a job, and a change to one shows as [`crate::Effect::Job`].
    OfJob,
    Puts {
        put: fn(&T::Row) -> RowEvent<'_>,
    },
    /// For the cluster's own rows. A deletion shows the row as it last was: `last` gives the change that would write it.
    PutsAndDeletes {
        put: fn(&T::Row) -> RowEvent<'_>,
        last: fn(&Snapshot, &T::Key) -> Option<Change>,
    },
}

/// A [`Change`] of one table.
pub(crate) enum RowChange<'a, T: TableSpec> {
    Put(&'a T::Row),
    Delete(&'a T::Key),
}

impl<'a, T: TableSpec> RowChange<'a, T> {
    pub(crate) fn weight(self) -> u64 {
        match self {
            Self::Put(row) => T::weight(row),
            Self::Delete(_) => 0,
        }
    }

    pub(crate) fn environment(self) -> Option<&'a Namespace> {
        match (self, T::OWNER) {
            (Self::Put(row), RowOwner::Environment(rows)) => Some((rows.environment)(row)),
            (Self::Delete(_), _)
            | (_, RowOwner::Cluster | RowOwner::EnvironmentRecord { .. } | RowOwner::Attached { .. }) => None,
        }
    }

    pub(crate) fn deletes_environment_row(self) -> bool {
        matches!((self, T::OWNER), (Self::Delete(_), RowOwner::Environment(_)))
    }

    pub(crate) fn stays_within(self, scope: &Namespace, view: &Snapshot) -> bool {
        match (T::OWNER, self) {
            (RowOwner::Cluster, _) | (RowOwner::Attached { .. }, Self::Put(_)) => false,
            (RowOwner::Environment(rows), Self::Put(row)) => (rows.environment)(row) == scope,
            (RowOwner::Environment(rows), Self::Delete(key)) => {
                (rows.get)(view, key).is_some_and(|row| (rows.environment)(&row) == scope)
            }
            (RowOwner::EnvironmentRecord { name }, Self::Put(row)) => name(&T::key(row)) == scope,
            (RowOwner::EnvironmentRecord { name }, Self::Delete(key)) => name(key) == scope,
            (RowOwner::Attached { environment, .. }, Self::Delete(key)) => environment(view, key) == Some(scope),
        }
    }

    pub(crate) fn event(self) -> Option<RowEvent<'a>> {
        match (self, T::EVENTS) {
            (Self::Put(row), Events::Puts { put } | Events::PutsAndDeletes { put, .. }) => Some(put(row)),
            (_, Events::None | Events::OfJob) | (Self::Delete(_), _) => None,
        }
    }
}

impl<T: TableSpec> RowOwner<T> {
    /// `None` if a teardown has no rows of this table to delete one by one.
    pub(super) fn deletions(self) -> Option<Deletions> {
        match self {
            Self::Environment(EnvironmentRows { erasure: Erasure::By(deletions), .. })
            | Self::Attached { deletions, .. } => Some(deletions),
            Self::Environment(EnvironmentRows { erasure: Erasure::WithJob(_), .. })
            | Self::Cluster
            | Self::EnvironmentRecord { .. } => None,
        }
    }

    pub(super) fn job_deletions(self) -> Option<JobDeletions> {
        match self {
            Self::Environment(EnvironmentRows { erasure: Erasure::WithJob(deletions), .. }) => Some(deletions),
            Self::Environment(EnvironmentRows { erasure: Erasure::By(_), .. })
            | Self::Attached { .. }
            | Self::Cluster
            | Self::EnvironmentRecord { .. } => None,
        }
    }

    pub(super) fn environment_topics(self) -> &'static [Table] {
        match self {
            Self::Environment(rows) => rows.topics,
            Self::Cluster | Self::EnvironmentRecord { .. } | Self::Attached { .. } => &[],
        }
    }
}

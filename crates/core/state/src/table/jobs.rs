//! Jobs by namespace and id.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    id::{JobKey, Namespace},
    job::Job,
    job_record::{JobRecord, JobStatus},
    quarantine::Quarantine,
    weight,
};

use super::{
    EnvironmentRows, Erasure, Events, JobEntry, RowOwner, TableSpec,
    children::{Child, Children},
    set_member,
};
use crate::{Change, Refusal, Snapshot, Table, Topic, Touched, refusal::refuse};

const MOST_PER_NODE: usize = 2000;
/// The maps that a job's entry has for its versions, allocations, evaluations and deployments.
const ENTRY_WEIGHT: u64 = 3584;

#[derive(Debug, Clone, Default)]
pub(crate) struct Jobs {
    entries: OrdMap<JobKey, Arc<JobEntry>>,
    recovering: OrdSet<JobKey>,
    quarantined: OrdSet<JobKey>,
    pub(super) children: Children,
    // Of jobs that are not stopped:
    per_node: OrdSet<JobKey>,
    scheduled: OrdSet<JobKey>,
    dependent: OrdMap<JobKey, Arc<Job>>,
    /// How often those name each job in `depends_on`.
    pub(super) depended_on: OrdMap<JobKey, u32>,
}

impl TableSpec for Jobs {
    type Key = JobKey;
    type Row = Arc<JobRecord>;

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.key.namespace,
        get: |view, key| view.job_entry(key)?.record().cloned(),
        erasure: Erasure::WithJob(|job, most| {
            job.record().map(|row| Change::DeleteJob(row.key.clone())).into_iter().take(most).collect()
        }),
        topics: &[Table::Jobs],
        written_by_failed_plans: true,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::OfJob;

    fn key(row: &Self::Row) -> Self::Key {
        row.key.clone()
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.tables.jobs.entries().filter_map(JobEntry::record).cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        ENTRY_WEIGHT + weight::of(row)
    }

    /// The version that the record names has been written before it.
    fn write(view: &mut Snapshot, key: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let key = &key;
        if set_member(&mut view.tables.jobs.recovering, key, row.as_ref().is_some_and(|row| row.recovery.is_some())) {
            touched.mark(Topic::Recovery);
        }
        set_member(&mut view.tables.jobs.quarantined, key, row.as_ref().is_some_and(|row| row.quarantine.is_some()));
        view.edit_job_or_version(key, touched, |entry| entry.record = row);
        let job = view.job(key).filter(|job| !job.stop).cloned();
        let is = |test: fn(&Job) -> bool| job.as_deref().is_some_and(test);
        set_member(&mut view.tables.jobs.per_node, key, is(|job| job.kind.is_per_node() && !job.is_parent()));
        view.tables.jobs.index_dependencies(key, job.as_ref().filter(|job| !job.depends_on.is_empty()));
        let scheduled = is(|job| !job.is_parameterized() && job.periodic.as_ref().is_some_and(|spec| spec.enabled));
        if set_member(&mut view.tables.jobs.scheduled, key, scheduled) {
            touched.mark(Topic::Schedules(key.namespace.clone()));
        }
    }
}

impl Jobs {
    fn index_dependencies(&mut self, key: &JobKey, new: Option<&Arc<Job>>) {
        let old = self.dependent.get(key).cloned();
        if old.as_ref().map(Arc::as_ptr) == new.map(Arc::as_ptr) {
            return;
        }
        for (job, change) in [(new, 1), (old.as_ref(), -1)] {
            for dependency in job.iter().flat_map(|job| &job.depends_on) {
                let named = JobKey::new(key.namespace.clone(), dependency.job.clone());
                let count = self.depended_on.get(&named).map_or(0, |count| *count).saturating_add_signed(change);
                super::set(&mut self.depended_on, named, (count > 0).then_some(count));
            }
        }
        super::set(&mut self.dependent, key.clone(), new.cloned());
    }

    pub(crate) fn entries(&self) -> impl DoubleEndedIterator<Item = &JobEntry> {
        self.entries.values().map(|entry| &**entry)
    }
}

impl Snapshot {
    /// The current version.
    pub fn job(&self, key: &JobKey) -> Option<&Arc<Job>> {
        self.job_entry(key)?.job()
    }

    pub fn job_entry(&self, key: &JobKey) -> Option<&JobEntry> {
        self.tables.jobs.entries.get(key).map(|entry| &**entry)
    }

    /// Every entry from `start` on, by key, those of purged jobs included.
    pub fn job_entries_from(&self, start: &JobKey) -> impl Iterator<Item = (&JobKey, &JobEntry)> + use<'_> {
        self.tables.jobs.entries.range(start.clone()..).map(|(key, entry)| (key, &**entry))
    }

    /// The entries of one namespace, those of purged jobs included.
    pub fn job_entries_in(&self, namespace: &Namespace) -> impl Iterator<Item = (&JobKey, &JobEntry)> + use<'_> {
        let start = JobKey::new(namespace.clone(), "");
        self.job_entries_from(&start).take_while(move |(key, _)| key.namespace == start.namespace)
    }

    /// The registered jobs of a namespace whose id starts with `prefix`, by id.
    pub fn jobs(&self, namespace: &Namespace, prefix: &str) -> impl Iterator<Item = (&Arc<Job>, &JobEntry)> + use<'_> {
        let start = JobKey::new(namespace.clone(), prefix);
        (self.job_entries_from(&start))
            .take_while(move |(key, _)| key.namespace == start.namespace && key.id.starts_with(start.id.as_str()))
            .filter_map(|(_, entry)| Some((entry.job()?, entry)))
    }

    /// The registered jobs of all namespaces, by key.
    pub fn all_jobs(&self) -> impl DoubleEndedIterator<Item = (&Arc<Job>, &JobEntry)> {
        self.tables.jobs.entries().filter_map(|entry| Some((entry.job()?, entry)))
    }

    /// The jobs that a periodic or parameterized one has launched.
    pub fn children(&self, parent: &JobKey) -> impl Iterator<Item = (&Arc<Job>, &JobEntry)> + use<'_> {
        let id = parent.id.clone();
        self.jobs(&parent.namespace, &format!("{id}/")).filter(move |(job, _)| job.parent_id == id)
    }

    /// The system and sysbatch jobs that want allocations.
    pub fn per_node_jobs(&self) -> impl Iterator<Item = &JobKey> {
        self.tables.jobs.per_node.iter()
    }

    /// Refuses one more that each node which joins would have the writer ask the scheduler about.
    pub(crate) fn check_per_node_room(&self, job: &Job) -> Result<(), Refusal> {
        if job.kind.is_per_node() && !self.tables.jobs.per_node.contains(&job.key()) {
            let is_open = |entry: &&JobEntry| {
                entry.job().is_some_and(|job| job.parent_id.is_empty()) || entry.status() != JobStatus::Dead
            };
            if self
                .entries_of(&self.tables.jobs.per_node, &job.namespace)
                .filter(is_open)
                .nth(MOST_PER_NODE - 1)
                .is_some()
            {
                refuse!("an environment may have {MOST_PER_NODE} system and sysbatch jobs; stop some first");
            }
        }
        Ok(())
    }

    /// The jobs that are held, or have surplus allocations.
    pub fn recovering_jobs(&self) -> impl Iterator<Item = &JobEntry> {
        self.tables.jobs.recovering.iter().filter_map(|key| self.job_entry(key))
    }

    pub fn quarantine_of(&self, key: &JobKey) -> Option<&Arc<Quarantine>> {
        self.job_entry(self.tables.jobs.quarantined.get(key)?)?.record()?.quarantine.as_ref()
    }

    pub fn quarantined_jobs(&self) -> impl Iterator<Item = (&JobKey, &Arc<Quarantine>)> {
        self.tables.jobs.quarantined.iter().filter_map(|key| Some((key, self.quarantine_of(key)?)))
    }

    /// A launch of this version of a periodic job that is in quarantine. The next would be just like it.
    pub fn quarantined_launch(&self, parent: &Job) -> Option<&Arc<Job>> {
        let jobs = self.entries_of(&self.tables.jobs.quarantined, &parent.namespace).filter_map(JobEntry::job);
        let mut launches = jobs.filter(|job| parent.periodic.is_some() && job.parent_id == parent.id);
        launches.find(|job| job.create_index > parent.job_modify_index)
    }

    /// The periodic jobs of a namespace whose schedule is in force.
    pub fn scheduled_jobs(&self, namespace: &Namespace) -> impl Iterator<Item = &JobEntry> + use<'_> {
        self.entries_of(&self.tables.jobs.scheduled, namespace)
    }

    fn entries_of<'a>(
        &'a self,
        keys: &'a OrdSet<JobKey>,
        namespace: &Namespace,
    ) -> impl Iterator<Item = &'a JobEntry> + use<'a> {
        let start = JobKey::new(namespace.clone(), "");
        let keys = keys.range(start.clone()..).take_while(move |key| key.namespace == start.namespace);
        keys.filter_map(|key| self.job_entry(key))
    }

    /// For an edit that may change which version is current, or whether that one is tagged.
    pub(super) fn edit_job_or_version(
        &mut self,
        key: &JobKey,
        touched: &mut Touched,
        edit: impl FnOnce(&mut JobEntry),
    ) {
        let counted_twice = self.version_counted_twice(key);
        self.edit_job(key, touched, edit);
        self.count_stop(key, counted_twice, touched);
    }

    pub(super) fn edit_job(&mut self, key: &JobKey, touched: &mut Touched, edit: impl FnOnce(&mut JobEntry)) {
        let entry = Arc::make_mut(self.tables.jobs.entries.entry(key.clone()).or_default());
        if std::mem::replace(&mut entry.touched, self.index) != self.index {
            touched.effects.note_job(key, entry);
        }
        let child = Child::of(entry);
        edit(entry);
        self.tables.jobs.children.update(child, Child::of(entry));
        if entry.is_empty() {
            self.tables.jobs.entries.remove(key);
        }
        touched.job(key);
    }
}

//! The whole state at one index. It never changes, and a clone shares everything with its original.
//!
//! The ways to read it are with each table, in [`crate::table`].

use std::sync::Arc;

use tarpan_model::{Index, alloc::Allocation, id::JobKey, time::Timestamp};

use crate::{Change, Entry, Table, Topic, Touched, table};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub(crate) index: Index,
    /// Of the latest entry. It is not saved with the rows.
    pub(crate) time: Timestamp,
    /// When each topic that has no row of its own last changed.
    marks: imbl::OrdMap<Topic, Index>,
    /// The index at which the rows were loaded. What was deleted before then has left no mark.
    loaded_at: Index,
    pub(crate) history: table::History,
    pub(crate) settings: table::Settings,
    pub(crate) environments: table::Environments,
    pub(crate) nodes: table::Nodes,
    pub(crate) jobs: table::Jobs,
    pub(crate) addons: table::addons::Addons,
    pub(crate) evals: table::Evals,
    pub(crate) deployments: table::Deployments,
    pub(crate) allocs: table::Allocs,
    pub(crate) catalogue: table::Catalogue,
    pub(crate) variables: table::Variables,
    pub(crate) access: table::Access,
    pub(crate) certification: table::Certification,
    pub(crate) totals: table::Totals,
}

/// Stored data that does not hold together.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("an allocation runs revision {revision} of job {job}, which is not stored")]
pub struct MissingJob {
    pub job: JobKey,
    pub revision: Index,
}

impl Snapshot {
    pub fn index(&self) -> Index {
        self.index
    }

    /// The start of the epoch if no entry has been applied since the rows were loaded.
    pub fn last_entry_time(&self) -> Timestamp {
        self.time
    }

    /// An index that rises whenever the topic changes and never falls. It is at least 1, as blocking queries need.
    pub fn index_of(&self, topic: &Topic) -> Index {
        let marked = |topic: &Topic| self.marks.get(topic).copied();
        let or_table =
            |own: Option<Index>, table| own.or_else(|| marked(&Topic::Table(table))).unwrap_or(self.loaded_at);
        let index = match topic {
            Topic::Any => self.index,
            Topic::Table(_) | Topic::Capacity | Topic::Drains | Topic::Recovery | Topic::NearlyFull => {
                marked(topic).unwrap_or(self.loaded_at)
            }
            Topic::Within(..) | Topic::Queue(_) | Topic::Schedules(_) => or_table(marked(topic), Table::Environments),
            Topic::Service(..) => or_table(marked(topic), Table::Services),
            Topic::Job(key) => or_table(self.job_entry(key).map(|entry| entry.touched()), Table::Jobs),
            Topic::Node(id) | Topic::NodeWork(id) => match self.node_entry(*id) {
                Some(entry) => entry.touched(),
                None => or_table(None, Table::Nodes).max(or_table(None, Table::Allocs)),
            },
            Topic::Alloc(id) => or_table(self.alloc(*id).map(|row| row.modify_index), Table::Allocs),
            Topic::Eval(id) => or_table(self.eval(*id).map(|row| row.modify_index), Table::Evals),
            Topic::Deployment(id) => or_table(self.deployment(*id).map(|row| row.modify_index), Table::Deployments),
            Topic::Token(id) => or_table(self.acl_token(*id).map(|row| row.modify_index), Table::Tokens),
            Topic::Variable(namespace, path) => {
                or_table(self.variable(namespace, path).map(|row| row.modify_index), Table::Variables)
            }
        };
        index.max(1)
    }

    /// Every row, in an order in which [`Self::load`] can take them.
    pub fn rows(&self) -> impl Iterator<Item = Change> {
        let versions = self.jobs.entries().flat_map(|entry| entry.all_versions()).cloned().map(Change::PutJobVersion);
        let jobs = self.jobs.entries().filter_map(|entry| entry.record()).cloned().map(Change::PutJob);
        (self.history.rows())
            .chain(self.settings.rows())
            .chain(self.environments().cloned().map(Change::PutEnvironment))
            .chain(self.nodes().cloned().map(Change::PutNode))
            .chain(versions)
            .chain(jobs)
            .chain(self.addons.rows())
            .chain(self.evals().cloned().map(Change::PutEval))
            .chain(self.deployments().cloned().map(Change::PutDeployment))
            .chain(self.allocs().cloned().map(Change::PutAlloc))
            .chain(self.all_variables().cloned().map(Change::PutVariable))
            .chain(self.access.rows())
            .chain(self.certification.rows())
    }

    /// Adds some of the [`Self::rows`] of a state that was saved at `index`.
    pub fn load(&mut self, index: Index, rows: Vec<Change>) -> Result<(), MissingJob> {
        self.loaded_at = index;
        self.apply_all(index, rows).map(drop)
    }

    /// Applies the next entry of the log.
    pub fn replay(&mut self, entry: Entry) -> Result<Touched, MissingJob> {
        self.time = entry.time;
        self.apply_all(entry.index, entry.changes)
    }

    fn apply_all(&mut self, index: Index, changes: Vec<Change>) -> Result<Touched, MissingJob> {
        self.index = index;
        let mut touched = Touched::default();
        for change in changes {
            self.apply(change, &mut touched)?;
        }
        self.record_marks(&touched);
        Ok(touched)
    }

    pub(crate) fn apply(&mut self, change: Change, touched: &mut Touched) -> Result<(), MissingJob> {
        if !matches!(change, Change::LoadAlloc(_)) {
            self.count_weight(&change, touched);
        }
        let job = match &change {
            Change::PutJob(row) => Some(row.key.clone()),
            Change::PutJobVersion(row) => Some(row.job.key()),
            Change::DeleteJob(key) | Change::DeleteJobVersion(key, _) => Some(key.clone()),
            _ => None,
        };
        let counted_twice = job.as_ref().and_then(|key| self.version_counted_twice(key));
        match change {
            Change::PutEnvironment(row) => self.write_environment(row.name.clone(), Some(row), touched),
            Change::DeleteEnvironment(name) => self.write_environment(name, None, touched),
            Change::PutPool(row) => self.settings.write_pool(row.name.clone(), Some(row), touched),
            Change::DeletePool(name) => self.settings.write_pool(name, None, touched),
            Change::PutSchedulerConfig(row) => {
                let is_new_limit = row.state_limit != self.scheduler_config().state_limit;
                self.settings.write_scheduler(row, touched);
                if is_new_limit {
                    self.note_all_fullness(touched);
                }
            }
            Change::PutKey(row) => self.settings.write_key(row, touched),
            Change::PutNode(row) => self.write_node(row.id(), Some(row), touched),
            Change::DeleteNode(id) => self.write_node(id, None, touched),
            Change::PutJob(row) => self.write_job(&row.key.clone(), Some(row), touched),
            Change::DeleteJob(key) => self.write_job(&key, None, touched),
            Change::PutJobVersion(row) => {
                self.write_version(&row.job.key(), row.job.job_modify_index, Some(row), touched)
            }
            Change::DeleteJobVersion(key, revision) => self.write_version(&key, revision, None, touched),
            Change::Addon(namespace, change) => self.addons.write(namespace, change, touched),
            Change::PutEval(row) => self.write_eval(row.id, Some(row), touched),
            Change::DeleteEval(id) => self.write_eval(id, None, touched),
            Change::PutDeployment(row) => self.write_deployment(row.id, Some(row), touched),
            Change::DeleteDeployment(id) => self.write_deployment(id, None, touched),
            Change::PutAlloc(row) => self.write_alloc(row.id, Some(row), touched),
            Change::DeleteAlloc(id) => self.write_alloc(id, None, touched),
            Change::LoadAlloc(mut record) => {
                let version = self.job_entry(&record.job_key).and_then(|entry| entry.revision(record.job_revision));
                let Some(job) = version.map(|version| version.job.clone()) else {
                    return Err(MissingJob { job: record.job_key, revision: record.job_revision });
                };
                // Share the names again, as they were before the record was written.
                record.job_key = job.key();
                if let Some(group) = job.group(&record.group) {
                    record.group = group.name.clone();
                }
                self.apply(Change::PutAlloc(Arc::new(Allocation { job, record: *record })), touched)?;
            }
            Change::PutVariable(row) => {
                self.variables.write(row.namespace.clone(), row.path.clone(), Some(row), touched)
            }
            Change::DeleteVariable(namespace, path) => self.variables.write(namespace, path, None, touched),
            Change::PutAclPolicy(row) => self.access.write_policy(row.name.clone(), Some(row), touched),
            Change::DeleteAclPolicy(name) => self.access.write_policy(name, None, touched),
            Change::PutAclRole(row) => self.access.write_role(row.id, Some(row), touched),
            Change::DeleteAclRole(id) => self.access.write_role(id, None, touched),
            Change::PutAclToken(row) => self.access.write_token(row.accessor, Some(row), touched),
            Change::DeleteAclToken(id) => self.access.write_token(id, None, touched),
            Change::PutAclBootstrap(index) => self.access.write_bootstrap(index),
            Change::PutCluster(row) => self.history.write_record(row, touched),
            Change::PutEpoch(row) => self.history.write_epoch(row.first, Some(row)),
            Change::DeleteEpoch(first) => self.history.write_epoch(first, None),
            Change::PutTrust(row) => self.certification.write_trust(row, touched),
            Change::PutEnrolment(row) => self.certification.write_enrolment(row.node, Some(row)),
            Change::DeleteEnrolment(node) => self.certification.write_enrolment(node, None),
        }
        if let Some(key) = job {
            self.count_stop(&key, counted_twice, touched);
        }
        Ok(())
    }

    /// Notes the index of the touched topics, and forgets those of services and environments that are gone.
    pub(crate) fn record_marks(&mut self, touched: &Touched) {
        for topic in &touched.marked {
            let gone = match topic {
                Topic::Service(namespace, name) => !self.catalogue.lists(namespace, name),
                Topic::Within(_, namespace) | Topic::Queue(namespace) | Topic::Schedules(namespace) => {
                    touched.marked.contains(&Topic::Table(Table::Environments)) && self.environment(namespace).is_none()
                }
                _ => false,
            };
            table::set(&mut self.marks, topic.clone(), (!gone).then_some(self.index));
        }
    }
}

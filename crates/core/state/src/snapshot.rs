//! The whole state at one index. It never changes, and a clone shares everything with its original.
//!
//! The ways to read it are with each table, in [`crate::table`].

use tarpan_model::{Index, id::JobKey, time::Timestamp};

use crate::{
    Change, Entry, Table, Topic, Touched,
    size::Totals,
    table::{self, Catalogue, Tables},
};

#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    pub(crate) index: Index,
    /// Of the latest entry. It is not saved with the rows.
    pub(crate) time: Timestamp,
    /// When each topic that has no row of its own last changed.
    marks: imbl::OrdMap<Topic, Index>,
    /// The index at which the rows were loaded. What was deleted before then has left no mark.
    loaded_at: Index,
    pub(crate) tables: Tables,
    pub(crate) catalogue: Catalogue,
    pub(crate) totals: Totals,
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
            Topic::Table(_)
            | Topic::Capacity
            | Topic::Drains
            | Topic::LiveNodes
            | Topic::Datacenters
            | Topic::Recovery
            | Topic::NearlyFull
            | Topic::Servers => marked(topic).unwrap_or(self.loaded_at),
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

    /// Adds some of the [`Self::rows`] of a state that was saved at `index`.
    pub fn load(&mut self, index: Index, rows: Vec<Change>) -> Result<(), MissingJob> {
        self.loaded_at = index;
        let mut touched = Touched::default();
        touched.effects.is_loading = true;
        self.apply_all(index, rows, touched).map(drop)
    }

    /// Applies the next entry of the log.
    pub fn replay(&mut self, entry: Entry) -> Result<Touched, MissingJob> {
        self.time = entry.time;
        self.apply_all(entry.index, entry.changes, Touched::default())
    }

    fn apply_all(&mut self, index: Index, changes: Vec<Change>, mut touched: Touched) -> Result<Touched, MissingJob> {
        self.index = index;
        for change in changes {
            self.apply(change, &mut touched)?;
        }
        self.record_marks(&touched);
        Ok(touched)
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

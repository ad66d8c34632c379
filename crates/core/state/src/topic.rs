//! The parts of the state that can be waited on. A topic says where to look, not what happened.

use std::collections::BTreeSet;

use tarpan_model::id::{
    AccessorId, AllocId, DeploymentId, EvalId, JobKey, Namespace, NodeId, ServiceName, VariablePath,
};

use crate::{Change, Effect, Entry, Snapshot, event::Effects, table::environment_topics};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    Environments,
    Pools,
    /// The cluster's record, the scheduler's configuration and the keys.
    Settings,
    Nodes,
    /// Jobs with their status and summary.
    Jobs,
    /// Add-on bundles, their configuration and releases.
    Addons,
    /// Custom resources and their kinds.
    Resources,
    Evals,
    Allocs,
    Deployments,
    Services,
    Variables,
    /// Policies and roles.
    Rules,
    Tokens,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Any,
    Table(Table),
    /// The rows of a table that belong to one namespace.
    Within(Table, Namespace),
    /// A job with its versions, allocations, evaluations and deployments.
    Job(JobKey),
    Alloc(AllocId),
    Eval(EvalId),
    Deployment(DeploymentId),
    /// A node with its allocations.
    Node(NodeId),
    /// What the servers want a node to run.
    NodeWork(NodeId),
    Service(Namespace, ServiceName),
    Variable(Namespace, VariablePath),
    Token(AccessorId),
    /// An evaluation has become pending or blocked.
    Queue(Namespace),
    /// The periodic jobs of a namespace.
    Schedules(Namespace),
    /// Capacity may have been freed for something that did not fit.
    Capacity,
    /// The set of draining nodes, or their deadlines.
    Drains,
    /// The set of nodes that are not down, or the name, networks, datacenter or meta of one of them.
    LiveNodes,
    /// The set of datacenters that have a node.
    Datacenters,
    /// The jobs that a recovery has left with a hold or with surplus allocations.
    Recovery,
    /// An environment has come near its limit on state.
    NearlyFull,
    /// The servers that share the log. They are not rows, so the store wakes it, and its index never moves.
    Servers,
}

/// The topics that some changes concern.
#[derive(Debug, Clone, Default)]
pub struct Touched {
    /// Those whose index the snapshot records in a map of its own.
    pub(crate) marked: BTreeSet<Topic>,
    /// Those whose index is on a row. May hold repeats.
    rows: Vec<Topic>,
    last_job: Option<JobKey>,
    /// For each deletion of an environment's row, in order: that environment, and the weight that stays alive.
    deleted: Vec<(Option<Namespace>, u64)>,
    written: u64,
    pub(crate) effects: Effects,
}

impl Touched {
    /// Takes the effects of the entry that this is about, which has led to `view`.
    pub fn take_effects(&mut self, view: &Snapshot) -> Vec<Effect> {
        self.effects.finish(view)
    }

    pub(crate) fn note_written(&mut self, weight: u64) {
        self.written += weight;
    }

    pub(crate) fn note_deleted(&mut self, environment: Option<&Namespace>, kept_alive: u64) {
        self.deleted.push((environment.cloned(), kept_alive));
    }

    /// The weight of all rows that were written.
    pub fn weight(&self) -> u64 {
        self.written
    }

    /// The changes of the entry that this is about, each with its environment, and the weight that it keeps alive.
    pub fn writes<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = (&'a Change, Option<&'a Namespace>, u64)> {
        let mut deleted = self.deleted.iter();
        entry.changes.iter().map(move |change| {
            let note = if change.deletes_environment_row() { deleted.next() } else { None };
            match note {
                Some((environment, weight)) => (change, environment.as_ref(), *weight),
                None => (change, change.environment(), change.weight()),
            }
        })
    }

    /// May hold repeats.
    pub(crate) fn environments(&self) -> impl Iterator<Item = &Namespace> {
        self.marked.iter().filter_map(|topic| if let Topic::Within(_, name) = topic { Some(name) } else { None })
    }

    pub(crate) fn mark(&mut self, topic: Topic) {
        self.marked.insert(topic);
    }

    pub(crate) fn table(&mut self, table: Table) {
        self.mark(Topic::Table(table));
    }

    pub(crate) fn within(&mut self, table: Table, namespace: &Namespace) {
        if self.marked.insert(Topic::Within(table, namespace.clone())) {
            debug_assert!(
                table == Table::Environments || environment_topics().any(|it| it == table),
                "no table names {table:?} among its topics, so its marks would outlast their environment"
            );
            self.table(table);
        }
    }

    pub(crate) fn row(&mut self, topic: Topic) {
        self.rows.push(topic);
    }

    pub(crate) fn job(&mut self, key: &JobKey) {
        if self.last_job.as_ref() != Some(key) {
            self.last_job = Some(key.clone());
            self.row(Topic::Job(key.clone()));
            self.within(Table::Jobs, &key.namespace);
        }
    }

    /// May hold repeats.
    pub(crate) fn jobs(&self) -> impl Iterator<Item = &JobKey> {
        self.rows.iter().filter_map(|topic| if let Topic::Job(key) = topic { Some(key) } else { None })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.marked.iter().chain(&self.rows).chain([&Topic::Any])
    }
}

//! The parts of the state that can be waited on. A topic says where to look, not what happened.

use std::collections::BTreeSet;

use tarpan_model::id::{
    AccessorId, AllocId, DeploymentId, EvalId, JobKey, Namespace, NodeId, ServiceName, VariablePath,
};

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
    /// Room may have appeared for something that did not fit.
    Capacity,
    /// The set of draining nodes, or their deadlines.
    Drains,
    /// The jobs that a recovery has left something to settle about.
    Recovery,
}

/// The topics that some changes concern.
#[derive(Debug, Clone, Default)]
pub struct Touched {
    /// Those whose index the snapshot records in a map of its own.
    pub(crate) marked: BTreeSet<Topic>,
    /// Those whose index is on a row. May hold repeats.
    rows: Vec<Topic>,
    last_job: Option<JobKey>,
}

impl Touched {
    pub(crate) fn mark(&mut self, topic: Topic) {
        self.marked.insert(topic);
    }

    pub(crate) fn table(&mut self, table: Table) {
        self.mark(Topic::Table(table));
    }

    pub(crate) fn within(&mut self, table: Table, namespace: &Namespace) {
        if self.marked.insert(Topic::Within(table, namespace.clone())) {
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

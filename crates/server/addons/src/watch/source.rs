//! The kinds that can be watched: how each is listed, and which row changes concern it.
//!
//! Invariant: an object is the JSON that the HTTP API gives for it, and only nodes come from outside the environment.

use std::sync::Arc;

use serde_json::{Value, to_value};
use tarpan_bundle::crd::BuiltInKind;
use tarpan_control::{Control, KeyError};
use tarpan_model::{
    Index,
    alloc::Allocation,
    id::{KindName, Namespace, VariablePath},
    job_record::{JobStatus, JobVersion},
    time::Timestamp,
    variable::Variable,
};
use tarpan_state::{AddonChange, Change, Snapshot, Table, Topic};
use tarpan_wire as wire;

use crate::resource;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectSource {
    Jobs,
    Allocations,
    Nodes,
    Services,
    Variables,
    Custom(KindName),
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot open variable {path}")]
    Decrypt { path: VariablePath, source: KeyError },
    #[error(transparent)]
    Encode(#[from] serde_json::Error),
}

/// An object as it now is, or `None` if it is gone.
pub struct ObservedObject {
    pub key: String,
    pub object: Option<Value>,
    /// The index of the write that changed it; 0 if it comes from a list.
    pub index: Index,
}

/// Reads one environment's objects from a snapshot.
#[derive(Clone, Copy)]
pub struct ObjectReader<'a> {
    pub view: &'a Snapshot,
    pub namespace: &'a Namespace,
    pub control: &'a Control,
}

impl ObjectSource {
    pub fn built_in(name: &str) -> Option<Self> {
        BuiltInKind::named(name).map(|kind| match kind {
            BuiltInKind::Job => Self::Jobs,
            BuiltInKind::Allocation => Self::Allocations,
            BuiltInKind::Node => Self::Nodes,
            BuiltInKind::Service => Self::Services,
            BuiltInKind::Variable => Self::Variables,
        })
    }

    pub fn topic(&self, namespace: &Namespace) -> Topic {
        let table = match self {
            Self::Nodes => return Topic::Table(Table::Nodes),
            Self::Jobs => Table::Jobs,
            Self::Allocations => Table::Allocs,
            Self::Services => Table::Services,
            Self::Variables => Table::Variables,
            Self::Custom(_) => Table::Resources,
        };
        Topic::Within(table, namespace.clone())
    }

    /// Part of it is derived from other rows, so only a new list shows every change.
    pub fn is_derived(&self) -> bool {
        matches!(self, Self::Jobs | Self::Services)
    }

    /// Where an object has its name and its labels, as JSON pointers.
    pub fn name_and_labels(&self) -> (&'static str, &'static str) {
        match self {
            Self::Jobs => ("/ID", "/Meta"),
            Self::Allocations => ("/Name", "/Job/Meta"),
            Self::Nodes => ("/Name", "/Meta"),
            Self::Services => ("/ServiceName", "/Meta"),
            Self::Variables => ("/Path", "/Meta"),
            Self::Custom(_) => ("/metadata/name", "/metadata/labels"),
        }
    }
}

impl ObjectReader<'_> {
    /// All objects of a kind, in the order in which they were last written, each as `keep` makes it.
    pub fn list<T, E: From<SourceError>>(
        self,
        source: &ObjectSource,
        mut keep: impl FnMut(ObservedObject) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        let Self { view, namespace, .. } = self;
        let mut all = Vec::new();
        let mut add = |key: String, object, index: Index| {
            keep(ObservedObject { key, object: Some(object), index: 0 }).map(|kept| all.push((index, kept)))
        };
        match source {
            ObjectSource::Jobs => {
                for (job, entry) in view.jobs(namespace, "") {
                    let Some(version) = entry.current() else { continue };
                    add(job.id.to_string(), job_json(version, entry.status())?, job.job_modify_index)?;
                }
            }
            ObjectSource::Allocations => {
                for alloc in view.job_entries_in(namespace).flat_map(|(_, entry)| entry.allocs()) {
                    add(alloc.id.to_string(), self.alloc(alloc)?, alloc.modify_index)?;
                }
            }
            ObjectSource::Nodes => {
                for node in view.nodes() {
                    add(node.id().to_string(), json(wire::node::Node::from(&**node))?, node.modify_index)?;
                }
            }
            ObjectSource::Services => {
                let entries = view.service_names(namespace).flat_map(|name| view.instances(namespace, name));
                for entry in entries.filter(|entry| entry.healthy) {
                    // Its own index is that of its allocation, which changes for many other reasons.
                    let shown = wire::service::Registration { modify_index: 0, ..(&entry).into() };
                    add(format!("{} {}", shown.service_name, shown.id), json(shown)?, entry.modify_index)?;
                }
            }
            ObjectSource::Variables => {
                for variable in view.variables(namespace, "") {
                    add(variable.path.to_string(), self.variable(variable)?, variable.modify_index)?;
                }
            }
            ObjectSource::Custom(kind) => {
                view.resources(namespace, kind)
                    .try_for_each(|row| add(row.name.to_string(), resource::show(namespace, row), row.modify_index))?;
            }
        }
        all.sort_by_key(|(index, _)| *index);
        Ok(all.into_iter().map(|(_, kept)| kept).collect())
    }

    /// What a row change, made at `index`, says about objects of a kind.
    pub fn observe(
        self,
        source: &ObjectSource,
        change: &Change,
        index: Index,
    ) -> Result<Option<ObservedObject>, SourceError> {
        let ours = |namespace: &Namespace| namespace == self.namespace;
        let (key, object) = match (source, change) {
            (ObjectSource::Jobs, Change::PutJobVersion(row))
                if ours(&row.job.namespace) && row.job.job_modify_index == index =>
            {
                let status = self.view.job_entry(&row.job.key()).map_or(JobStatus::Dead, |entry| entry.status());
                (row.job.id.to_string(), Some(job_json(row, status)?))
            }
            (ObjectSource::Jobs, Change::DeleteJob(key)) if ours(&key.namespace) => (key.id.to_string(), None),
            (ObjectSource::Allocations, Change::PutAlloc(row)) if ours(&row.job_key.namespace) => {
                (row.id.to_string(), Some(self.alloc(row)?))
            }
            (ObjectSource::Allocations, Change::DeleteAlloc(id)) => (id.to_string(), None),
            (ObjectSource::Nodes, Change::PutNode(row)) => {
                (row.id().to_string(), Some(json(wire::node::Node::from(&**row))?))
            }
            (ObjectSource::Nodes, Change::DeleteNode(id)) => (id.to_string(), None),
            (ObjectSource::Variables, Change::PutVariable(row)) if ours(&row.namespace) => {
                (row.path.to_string(), Some(self.variable(row)?))
            }
            (ObjectSource::Variables, Change::DeleteVariable((namespace, path))) if ours(namespace) => {
                (path.to_string(), None)
            }
            (ObjectSource::Custom(own), Change::Addon((namespace, AddonChange::Resource(kind, name, row))))
                if ours(namespace) && kind == own =>
            {
                (name.to_string(), row.as_ref().map(|row| resource::show(namespace, row)))
            }
            _ => return Ok(None),
        };
        Ok(Some(ObservedObject { key, object, index }))
    }

    fn alloc(self, alloc: &Allocation) -> Result<Value, SourceError> {
        let node = self.view.node(alloc.node_id).map_or("", |node| &node.info.name);
        let version = JobVersion { job: alloc.job.clone(), ..JobVersion::default() };
        let status = if alloc.job.stop { JobStatus::Dead } else { JobStatus::Running };
        json(wire::alloc::Allocation::new(alloc, node, Some(wire::job::Job::new(&version, status, alloc.job_revision))))
    }

    pub fn variable(self, variable: &Arc<Variable>) -> Result<Value, SourceError> {
        let items = self
            .control
            .open(variable)
            .map_err(|source| SourceError::Decrypt { path: variable.path.clone(), source })?;
        json(wire::variable::Variable { items, ..wire::variable::Variable::metadata(variable, Timestamp::now()) })
    }
}

pub fn job_json(version: &JobVersion, status: JobStatus) -> Result<Value, SourceError> {
    json(wire::job::Job::new(version, status, version.job.job_modify_index))
}

fn json(value: impl serde::Serialize) -> Result<Value, SourceError> {
    to_value(value).map_err(SourceError::Encode)
}

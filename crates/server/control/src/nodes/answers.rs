//! Works out the answer to one query of a task.
//!
//! Invariant: with access control on, an answer holds only what the templates of the task that asks may read. And
//! none is built further than its [`AnswerBudget`] allows.

use std::collections::BTreeSet;

use tarpan_acl::{Access, Acl, Area, VariableCap};
use tarpan_link::{Answer, NodeSummary, OpenVariable, Query, ServiceSummary, instance_weight};
use tarpan_model::{
    id::{AllocId, Namespace, ServiceName, TaskName},
    node::NodeStatus,
    service::CatalogueEntry,
    variable::Variable,
};
use tarpan_state::Snapshot;

use crate::{AgentService, control::ControlState};

/// The work of scanning one row.
pub(super) const ROW_WORK: usize = 256;

pub(super) struct TaskQuery {
    pub alloc: AllocId,
    pub task: TaskName,
    pub namespace: Namespace,
    pub query: Query,
}

/// Counts an answer's weight, and the work of finding it, while it is built.
pub(super) struct AnswerBudget {
    pub weight: usize,
    pub work: usize,
    most_weight: usize,
    most_work: usize,
}

pub(super) enum NoAnswer {
    Refused(String),
    /// The budget has run out.
    TooLarge,
}

impl From<&str> for NoAnswer {
    fn from(reason: &str) -> Self {
        Self::Refused(reason.to_owned())
    }
}

impl AnswerBudget {
    pub fn new(most_weight: usize, most_work: usize) -> Self {
        Self { weight: 0, work: 0, most_weight, most_work }
    }

    fn pass_over(&mut self, work: usize) -> Result<(), NoAnswer> {
        self.work = self.work.saturating_add(work);
        if self.work > self.most_work || self.weight > self.most_weight { Err(NoAnswer::TooLarge) } else { Ok(()) }
    }

    fn keep(&mut self, weight: usize) -> Result<(), NoAnswer> {
        self.weight += weight;
        self.pass_over(weight)
    }
}

impl TaskQuery {
    pub fn agent_service(&self) -> Option<AgentService> {
        if let Query::Service { name } = &self.query { AgentService::named(name) } else { None }
    }

    pub fn answer(
        &self,
        view: &Snapshot,
        control: &ControlState,
        budget: &mut AnswerBudget,
    ) -> Result<Answer, NoAnswer> {
        let Self { namespace, task, .. } = self;
        let alloc = || view.alloc(self.alloc).filter(|it| !it.status().is_terminal()).ok_or("the allocation has ended");
        let acl = match control.settings.access.mode.is_guarded() {
            true => control.rights_of_templates(view, alloc()?, task),
            false => Acl::management().into(),
        };
        let denied = |what: &str| {
            Err(NoAnswer::Refused(format!(
                "Permission denied: task {task:?} may not read {what}; attach a policy that allows it to the job"
            )))
        };
        match &self.query {
            Query::Variable { path } if !acl.allows_variable(namespace, path, VariableCap::Read) => {
                denied(&format!("variable {path}"))
            }
            Query::Variable { path } => {
                let found = view.variable(namespace, path).map(|row| open(view, control, &acl, row, budget));
                Ok(Answer::Variables(Vec::from_iter(found.transpose()?)))
            }
            Query::Variables { prefix } => {
                let mut all = Vec::new();
                for row in view.variables(namespace, prefix) {
                    budget.pass_over(ROW_WORK)?;
                    if acl.allows_variable(namespace, &row.path, VariableCap::List) {
                        all.push(open(view, control, &acl, row, budget)?);
                    }
                }
                Ok(Answer::Variables(all))
            }
            Query::Service { .. } | Query::Services if !acl.allows_reading_services(namespace) => denied("services"),
            Query::Service { name } => {
                let own = self.instances(view, name, budget)?;
                let Some(service) = self.agent_service().filter(|_| own.is_empty()) else {
                    return Ok(Answer::Instances(own));
                };
                // An empty list would pass for a cluster without nodes.
                let Some(agents) = service.entries(&control.store, view, namespace, &acl) else {
                    return denied(&format!("nodes, which service {name} lists"));
                };
                let kept = agents.map(|entry| budget.keep(instance_weight(&entry)).map(|()| entry));
                kept.collect::<Result<_, _>>().map(Answer::Instances)
            }
            Query::Services => self.services(view, budget).map(Answer::Services),
            Query::Nodes if !acl.allows(Area::Node, Access::Read) => denied("the list of nodes"),
            Query::Nodes => nodes(view, budget).map(Answer::Nodes),
            Query::Datacenters => datacenters(view, budget).map(Answer::Datacenters),
            Query::Identity => {
                let alloc = alloc()?;
                let task =
                    alloc.task_group().and_then(|group| group.task(task)).ok_or("the allocation has no such task")?;
                let token = control.sign_for_task(view, alloc, task);
                token.map(Answer::Identity).map_err(|error| NoAnswer::Refused(error.to_string()))
            }
        }
    }

    fn instances(
        &self,
        view: &Snapshot,
        name: &ServiceName,
        budget: &mut AnswerBudget,
    ) -> Result<Vec<CatalogueEntry>, NoAnswer> {
        let reader = view.alloc(self.alloc).filter(|_| view.has_withdrawn(&self.namespace, name));
        if reader.is_some() {
            // The search for cycles may visit every service of the environment.
            for _ in view.service_names(&self.namespace) {
                budget.pass_over(16 * ROW_WORK)?;
            }
        }
        let withdrawn = reader.into_iter().flat_map(|reader| view.withdrawn_for_task(reader, &self.task, name));
        let keep = |mut entry: CatalogueEntry| {
            // A template sees only the status of a check.
            for check in &mut entry.instance.checks {
                budget.pass_over(std::mem::take(&mut check.output).len())?;
            }
            budget.keep(instance_weight(&entry)).map(|()| entry)
        };
        view.instances(&self.namespace, name).chain(withdrawn).map(keep).collect()
    }

    fn services(&self, view: &Snapshot, budget: &mut AnswerBudget) -> Result<Vec<ServiceSummary>, NoAnswer> {
        let mut all = Vec::new();
        for name in view.service_names(&self.namespace) {
            let mut tags: Option<BTreeSet<String>> = None;
            for entry in view.instances(&self.namespace, name) {
                budget.pass_over(instance_weight(&entry))?;
                if entry.healthy {
                    tags.get_or_insert_default().extend(entry.instance.tags);
                }
            }
            if let Some(tags) = tags {
                let summary = ServiceSummary { name: name.clone(), tags: Vec::from_iter(tags) };
                budget.keep(summary.weight())?;
                all.push(summary);
            }
        }
        Ok(all)
    }
}

fn nodes(view: &Snapshot, budget: &mut AnswerBudget) -> Result<Vec<NodeSummary>, NoAnswer> {
    let mut all = Vec::new();
    for node in view.nodes() {
        budget.pass_over(ROW_WORK)?;
        if node.status != NodeStatus::Down {
            let summary = NodeSummary::of(&node.info);
            budget.keep(summary.weight())?;
            all.push(summary);
        }
    }
    Ok(all)
}

fn datacenters(view: &Snapshot, budget: &mut AnswerBudget) -> Result<Vec<String>, NoAnswer> {
    view.datacenters().map(|name| budget.keep(ROW_WORK + name.len()).map(|()| name.clone())).collect()
}

/// One that may be listed but not read has no items.
fn open(
    view: &Snapshot,
    control: &ControlState,
    acl: &Acl,
    row: &Variable,
    budget: &mut AnswerBudget,
) -> Result<OpenVariable, NoAnswer> {
    let may_read = acl.allows_variable(&row.namespace, &row.path, VariableCap::Read);
    let items = may_read.then(|| control.keyring.open(view, row)).transpose();
    let items = items.map_err(|error| NoAnswer::Refused(format!("cannot read variable {}: {error}", row.path)))?;
    let variable = OpenVariable {
        items: items.unwrap_or_default(),
        namespace: row.namespace.clone(),
        path: row.path.clone(),
        create_index: row.create_index,
        modify_index: row.modify_index,
        create_time: row.create_time,
        modify_time: row.modify_time,
    };
    budget.keep(variable.weight()).map(|()| variable)
}

//! The queries that one node follows for its tasks.
//!
//! Invariant: with access control on, an answer holds only what the identity of the task that asks could read.

use std::collections::BTreeMap;

use tarpan_admission::acl::{Acl, VariableCap};
use tarpan_link::{Answer, OpenVariable, Query, ServiceSummary};
use tarpan_model::{
    Index,
    id::{AllocId, Namespace, NodeId, ServiceName, TaskName},
    variable::Variable,
};
use tarpan_state::{Snapshot, Table, Topic};

use crate::{control::Inner, keyring::Keyring};

const MAX_QUERIES: usize = 100_000;
/// An answer travels as one message, so a list of variables must stay well under the link's limit.
const MAX_VARIABLE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Queries(BTreeMap<u64, Followed>);

struct Followed {
    alloc: AllocId,
    task: TaskName,
    namespace: Namespace,
    query: Query,
    topic: Topic,
    /// What was last sent, and the topic's index then.
    sent: Option<(Index, Answer)>,
}

impl Queries {
    /// A node asks only on behalf of its own allocations, and so only in their namespaces.
    pub(super) fn add(
        &mut self,
        view: &Snapshot,
        node: NodeId,
        id: u64,
        alloc: AllocId,
        task: TaskName,
        query: Query,
    ) -> Result<(), String> {
        let Some(alloc) = view.alloc(alloc).filter(|alloc| alloc.node_id == node) else {
            return Err(format!("allocation {alloc} is not on this node"));
        };
        if self.0.len() >= MAX_QUERIES {
            return Err(format!("this node already follows {MAX_QUERIES} queries"));
        }
        let namespace = alloc.job_key.namespace.clone();
        let topic = match &query {
            Query::Variable { path } => Topic::Variable(namespace.clone(), path.clone()),
            Query::Variables { .. } => Topic::Within(Table::Variables, namespace.clone()),
            Query::Service { name } => Topic::Service(namespace.clone(), name.clone()),
            Query::Services => Topic::Within(Table::Services, namespace.clone()),
            Query::Identity => Topic::Alloc(alloc.id),
        };
        self.0.insert(id, Followed { alloc: alloc.id, task, namespace, query, topic, sent: None });
        Ok(())
    }

    pub(super) fn remove(&mut self, id: u64) {
        self.0.remove(&id);
    }

    pub(super) fn topics(&self, control: &Inner) -> impl Iterator<Item = Topic> {
        let rules = (control.settings.access.enabled && !self.0.is_empty()).then_some(Topic::Table(Table::Rules));
        self.0.values().map(|followed| followed.topic.clone()).chain(rules)
    }

    /// The answers that differ from those last sent.
    pub(super) fn news(&mut self, view: &Snapshot, control: &Inner) -> Vec<(u64, Answer)> {
        let (mut news, rules) = (Vec::new(), view.index_of(&Topic::Table(Table::Rules)));
        for (id, followed) in &mut self.0 {
            let index = view.index_of(&followed.topic).max(rules);
            if followed.sent.as_ref().is_some_and(|(sent, _)| *sent == index) {
                continue;
            }
            let answer = followed.answer(view, control).unwrap_or_else(Answer::Refused);
            // Its policy may be of a history that is lost. With no answer it keeps what it has rendered.
            if matches!(answer, Answer::Refused(_)) && view.is_surplus(followed.alloc) {
                continue;
            }
            if followed.sent.as_ref().is_none_or(|(_, sent)| *sent != answer) {
                news.push((*id, answer.clone()));
            }
            followed.sent = Some((index, answer));
        }
        news
    }
}

impl Followed {
    fn answer(&self, view: &Snapshot, control: &Inner) -> Result<Answer, String> {
        let namespace = &self.namespace;
        let task = &self.task;
        let alloc = || view.alloc(self.alloc).filter(|it| !it.status().is_terminal()).ok_or("the allocation has ended");
        let acl = match control.settings.access.enabled {
            true => control.rights_of_task(view, alloc()?, task),
            false => Acl::management().into(),
        };
        let denied = |what: &str| {
            Err(format!(
                "Permission denied: task {task:?} may not read {what}; attach a policy that allows it to the job"
            ))
        };
        let open = |rows| variables(view, &control.keyring, &acl, rows);
        match &self.query {
            Query::Variable { path } if !acl.allows_variable(namespace, path, VariableCap::Read) => {
                denied(&format!("variable {path}"))
            }
            Query::Variable { path } => open(view.variable(namespace, path).map(|row| &**row).into_iter().collect()),
            Query::Variables { prefix } => {
                let rows = view.variables(namespace, prefix).map(|row| &**row);
                open(rows.filter(|row| acl.allows_variable(namespace, &row.path, VariableCap::List)).collect())
            }
            Query::Service { .. } | Query::Services if !acl.allows_reading_services(namespace) => denied("services"),
            Query::Service { name } => Ok(Answer::Instances(match view.alloc(self.alloc) {
                Some(reader) => view.instances_for_task(reader, task, name),
                None => view.instances(namespace, name).collect(),
            })),
            Query::Services => {
                let summary = |name: &ServiceName| {
                    Some(ServiceSummary { name: name.clone(), tags: view.service_tags(namespace, name, true)? })
                };
                Ok(Answer::Services(view.service_names(namespace).filter_map(summary).collect()))
            }
            Query::Identity => {
                let alloc = alloc()?;
                let task =
                    alloc.task_group().and_then(|group| group.task(task)).ok_or("the allocation has no such task")?;
                control.sign_for_task(view, alloc, task).map(Answer::Identity).map_err(|error| error.to_string())
            }
        }
    }
}

/// One that may be listed but not read has no items.
fn variables(view: &Snapshot, keyring: &Keyring, acl: &Acl, rows: Vec<&Variable>) -> Result<Answer, String> {
    if rows.iter().map(|row| row.items.data.len()).sum::<usize>() > MAX_VARIABLE_BYTES {
        return Err(format!("these variables hold more than {} MiB; use a longer prefix", MAX_VARIABLE_BYTES >> 20));
    }
    let open = |row: &Variable| {
        let items = acl.allows_variable(&row.namespace, &row.path, VariableCap::Read).then(|| keyring.open(view, row));
        let items = items.transpose().map_err(|error| format!("cannot read variable {}: {error}", row.path))?;
        Ok(OpenVariable {
            items: items.unwrap_or_default(),
            namespace: row.namespace.clone(),
            path: row.path.clone(),
            create_index: row.create_index,
            modify_index: row.modify_index,
            create_time: row.create_time,
            modify_time: row.modify_time,
        })
    };
    rows.into_iter().map(open).collect::<Result<_, String>>().map(Answer::Variables)
}

//! The routes of allocations that the servers answer by themselves.

use std::sync::Arc;

use serde_json::{Value, json};
use tarpan_filter::Filter;
use tarpan_model::{alloc::Allocation, id::Namespace};
use tarpan_state::{Snapshot, command::StopAlloc};
use tarpan_wire::alloc::{self as wire, AllocStopped, AllocStub};

use super::jobs;
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
    row_lookup::RowLookup,
};

impl ListRow for Arc<Allocation> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.job_key.namespace)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Created(self.create_index, self.id.as_u128())
    }
}

pub(super) fn find<'a>(request: &Request, state: &'a Snapshot) -> Result<&'a Arc<Allocation>> {
    state.alloc(request.id()?).ok_or_else(|| Error::not_found("alloc"))
}

pub(super) fn node_name<'a>(state: &'a Snapshot, alloc: &Allocation) -> &'a str {
    state.node(alloc.node_id).map_or("", |node| &node.info.name)
}

pub(super) fn show(state: &Snapshot, alloc: &Allocation, with_job: bool) -> wire::Allocation {
    let entry = state.job_entry(&alloc.job_key).filter(|_| with_job);
    let job = entry.and_then(|entry| Some(jobs::show(entry, entry.revision(alloc.job_revision)?)));
    wire::Allocation::new(alloc, node_name(state, alloc), job)
}

/// The fields that lists are most often filtered by, as [`show`] has them.
fn common_field(alloc: &Allocation, name: &str) -> Option<Value> {
    Some(match name {
        "ClientStatus" => json!(alloc.status()),
        "DesiredStatus" => json!(alloc.desired),
        "Namespace" => json!(alloc.job_key.namespace),
        "JobID" => json!(alloc.job_key.id),
        "TaskGroup" => json!(alloc.group),
        "NodeID" => json!(alloc.node_id),
        _ => return None,
    })
}

/// A filter can read the whole allocation, whatever the list shows of it. That is costly to build for a million
/// allocations, so it is built only for a filter that needs it.
fn as_filtered(state: &Snapshot, alloc: &Allocation, filter: &Filter) -> serde_json::Result<Value> {
    match filter.fields().map(|name| Some((name.to_owned(), common_field(alloc, name)?))).collect() {
        Some(fields) => Ok(Value::Object(fields)),
        None => serde_json::to_value(show(state, alloc, filter.fields().any(|name| name == "Job"))),
    }
}

fn page<S: serde::Serialize + 'static>(
    listing: Listing<'_, Arc<Allocation>>,
    state: &Snapshot,
    item: impl Fn(&Snapshot, &Allocation) -> S + Send + Sync + 'static,
) -> Result<Reply> {
    let rows = RowLookup::<Arc<Allocation>, _, _> {
        key: |alloc| alloc.id,
        find: |state, id| state.alloc(*id),
        record: |state: &Snapshot, alloc: &Arc<Allocation>, filter: &Filter| as_filtered(state, alloc, filter),
        optional: tarpan_wire::field_names::<AllocStub>(),
    };
    listing.show_streamed(state, rows, move |state, alloc| Some(item(state, alloc)))
}

fn stubs<'a>(
    request: &'a Request,
    state: &Snapshot,
    scope: &NamespaceScope,
    allocs: &mut dyn Iterator<Item = &'a Arc<Allocation>>,
) -> Result<Reply> {
    let with_resources = request.params.flag("resources")?;
    let new = match request.params.switch("task_states")? {
        Some(false) => AllocStub::without_tasks,
        Some(true) | None => AllocStub::new,
    };
    page(Listing::new(request, scope, allocs), state, move |state, alloc| {
        let mut stub = new(alloc, node_name(state, alloc));
        stub.allocated_resources = with_resources.then(|| alloc.into());
        stub
    })
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    stubs(request, state, &NamespaceScope::of(request), &mut state.allocs_with_prefix(request.prefix()))
}

/// The allocations of a purged job of the same name are shown only with `?all=true`.
pub fn of_job(request: &Request, state: &Snapshot) -> Result<Reply> {
    let (key, all) = (request.job_key(), request.params.flag("all")?);
    let created = state.job(&key).filter(|_| !all).map(|job| job.create_index);
    let mut allocs = state.allocs_of(&key).filter(|alloc| created.is_none_or(|index| index == alloc.job.create_index));
    stubs(request, state, &NamespaceScope::of(request), &mut allocs)
}

pub fn of_eval(request: &Request, state: &Snapshot) -> Result<Reply> {
    let id = request.id()?;
    let of_job = state.eval(id).into_iter().flat_map(|eval| state.allocs_of(&eval.job_key));
    stubs(request, state, &NamespaceScope::all(request), &mut of_job.filter(|alloc| alloc.eval_id == id))
}

pub fn of_deployment(request: &Request, state: &Snapshot) -> Result<Reply> {
    let id = request.id()?;
    let of_job = state.deployment(id).into_iter().flat_map(|deployment| state.allocs_of(&deployment.job_key));
    stubs(request, state, &NamespaceScope::all(request), &mut of_job.filter(|alloc| alloc.deployment_id == Some(id)))
}

pub fn of_node(request: &Request, state: &Snapshot) -> Result<Reply> {
    page(Listing::new(request, &NamespaceScope::all(request), state.allocs_on(request.id()?)), state, |state, alloc| {
        show(state, alloc, true)
    })
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&show(state, find(request, state)?, true))
}

pub async fn stop(request: Request) -> Result<Reply> {
    let (no_shutdown_delay, reschedule) =
        (request.params.flag("no_shutdown_delay")?, request.params.flag("reschedule")?);
    let (eval_id, index) = request.submit(StopAlloc { id: request.id()?, no_shutdown_delay, reschedule }).await?;
    Reply::written(&AllocStopped { eval_id, index }, index)
}

#[cfg(test)]
mod tests {
    use tarpan_model::{
        alloc::{ClientStatus, DesiredStatus},
        id::{AllocId, NodeId},
        job::Job,
    };

    use super::*;

    #[test]
    fn a_filter_sees_the_same_fields_whether_or_not_the_whole_is_made() {
        let job = Job { namespace: "shop".into(), id: "web".into(), ..Job::default() };
        let mut alloc = Allocation::new(AllocId::from_u128(1), Arc::new(job), "front".into(), 0);
        (alloc.node_id, alloc.desired) = (NodeId::from_u128(2), DesiredStatus::Evict);
        alloc.observed.status = ClientStatus::Failed;
        let seen = |text: &str| as_filtered(&Snapshot::default(), &alloc, &Filter::parse(text).unwrap()).unwrap();
        let whole = seen("ClientStatus == failed and JobVersion == 0");
        for name in ["ClientStatus", "DesiredStatus", "Namespace", "JobID", "TaskGroup", "NodeID"] {
            assert_eq!(seen(&format!("{name} == x")), json!({ name: whole[name] }));
        }
        assert_eq!(whole["Name"], "web.front[0]");
    }
}

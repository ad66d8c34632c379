//! Turns the log's entries into one subscriber's lines of events.
//!
//! Invariant: a line has at most one event about a record, and an entry's last one shows it as the entry left it. Only
//! a very large entry takes several lines. Each table says which of its changes are events.

use std::{collections::HashSet, fmt::Display};

use serde_json::{Value, to_value};
use tarpan_acl::Policy;
use tarpan_model::{
    id::{DeploymentId, Namespace},
    job_record::{JobStatus, JobVersion},
    service::CatalogueEntry,
    weight,
};
use tarpan_state::{
    Change, Command, Effect, Entry, Plan, RowEvent, Snapshot,
    command::{CollectJobs, StopJob},
};
use tarpan_store::RecentEntries;
use tarpan_wire::{
    self as wire,
    event::{Event, Events},
    service::Registration,
};

use super::{
    Cursor,
    filter::{EventFilter, EventTopic},
};
use crate::{
    error::Result,
    routes::{acl::tokens, allocs},
};

const WRITE_BYTES: usize = 256 << 10;
/// Of the rows that go into one line. The row that passes it is the last.
const LINE_WEIGHT: u64 = 4 << 20;
const LEAST_WEIGHT: u64 = 256;

const EVALUATION_UPDATED: &str = "EvaluationUpdated";

/// The type of an event about a job, an allocation or an evaluation. It is the entry's cause, but for what Nomad does in
/// a step of its own: ending an evaluation after its plan, and moving or evaluating the work of a node that has changed.
fn kind_of_work(cause: &str, is_of_ended_evaluation: bool) -> &str {
    match cause {
        Plan::CAUSE if is_of_ended_evaluation => EVALUATION_UPDATED,
        "NodeDrain" => "AllocationUpdateDesiredStatus",
        "NodeRegistration" | "NodeEligibility" | "NodeDeregistration" => EVALUATION_UPDATED,
        other => other,
    }
}

/// What may become an event: an entry's changes, and after them its effects.
#[derive(Clone, Copy)]
enum Item<'a> {
    Change(&'a Change),
    Effect(&'a Effect),
}

impl Item<'_> {
    /// Of what its event shows.
    fn weight(self) -> u64 {
        let weight = match self {
            Self::Change(change) => change.event().map_or(0, |_| change.weight()),
            Self::Effect(Effect::Job(version, _) | Effect::JobDeleted(version, _)) => weight::of(&version.job),
            Self::Effect(effect) => effect.weight().unwrap_or_default(),
        };
        weight.max(LEAST_WEIGHT)
    }
}

/// The lines for as many of the entries as fill one write. The cursor moves past those.
pub(super) fn lines(
    filter: &EventFilter,
    recent: &RecentEntries,
    state: &Snapshot,
    cursor: &mut Cursor,
) -> Result<Vec<u8>> {
    let (mut lines, mut entries) = (Vec::new(), recent.entries.iter().peekable());
    while let Some(&entry) = entries.peek() {
        if lines.len() >= WRITE_BYTES {
            return Ok(lines);
        }
        let items = fill_line(entry, cursor.items);
        *cursor = Cursor { seen: entry.index - 1, items: cursor.items.saturating_add(items.len()) };
        if cursor.items >= entry.changes.len() + entry.effects.len() {
            *cursor = Cursor { seen: entry.index, items: 0 };
            entries.next();
        }
        let mut batch = Batch { filter, entry, state, emitted: HashSet::new(), events: Vec::new() };
        items.into_iter().rev().try_for_each(|item| batch.add_item(item))?;
        if !batch.events.is_empty() {
            batch.events.reverse();
            serde_json::to_writer(&mut lines, &Events { index: entry.index, events: batch.events })?;
            lines.push(b'\n');
        }
    }
    cursor.seen = recent.until;
    Ok(lines)
}

/// The items after the first `done`, as many as one line takes. The entry's last is never weighed.
fn fill_line(entry: &Entry, done: usize) -> Vec<Item<'_>> {
    let all = entry.changes.iter().map(Item::Change).chain(entry.effects.iter().map(Item::Effect));
    let (mut line, mut total) = (Vec::<Item<'_>>::new(), 0);
    for item in all.skip(done) {
        total += line.last().map_or(0, |previous| previous.weight());
        if total >= LINE_WEIGHT {
            break;
        }
        line.push(item);
    }
    line
}

/// The events of one line, last first.
struct Batch<'a> {
    filter: &'a EventFilter,
    entry: &'a Entry,
    state: &'a Snapshot,
    emitted: HashSet<(EventTopic, String, String)>,
    events: Vec<Event>,
}

impl Batch<'_> {
    /// `keys` has the record's own first, then the others that it can be selected by.
    fn add(
        &mut self,
        (topic, kind): (EventTopic, &str),
        namespace: Option<&Namespace>,
        keys: &[&dyn Display],
        record: &dyn Fn() -> serde_json::Result<Value>,
    ) -> Result<Option<&mut Event>> {
        if !self.filter.covers(topic, namespace) {
            return Ok(None);
        }
        // An environment that had the name before may have been another tenant's.
        let environment = namespace.and_then(|name| self.state.environment(name));
        if environment.is_some_and(|it| self.entry.index < it.create_index) && !self.filter.sees_everything() {
            return Ok(None);
        }
        let keys: Vec<_> = keys.iter().map(ToString::to_string).collect();
        let Some((key, filter_keys)) = keys.split_first() else { return Ok(None) };
        let namespace = namespace.map(ToString::to_string).unwrap_or_default();
        if !self.filter.selects(topic, &keys) || !self.emitted.insert((topic, namespace.clone(), key.clone())) {
            return Ok(None);
        }
        self.events.push(Event {
            topic: topic.as_str().into(),
            kind: kind.into(),
            key: key.clone(),
            namespace,
            filter_keys: (!filter_keys.is_empty()).then(|| filter_keys.to_vec()),
            index: self.entry.index,
            payload: Value::Object([(topic.as_str().to_owned(), record()?)].into_iter().collect()),
        });
        Ok(self.events.last_mut())
    }

    fn add_item(&mut self, item: Item<'_>) -> Result<()> {
        let cause = &*self.entry.cause;
        match item {
            Item::Change(change) => change.event().map_or(Ok(()), |row| self.add_row(row, false)),
            Item::Effect(Effect::Deleted(last)) => last.event().map_or(Ok(()), |row| self.add_row(row, true)),
            Item::Effect(Effect::Job(version, status)) => {
                self.add_job(kind_of_work(cause, *status == JobStatus::Dead), version, *status).map(drop)
            }
            Item::Effect(Effect::JobDeleted(version, status)) => {
                let kind = if cause == CollectJobs::CAUSE { "JobBatchDeregistered" } else { StopJob::CAUSE };
                if let Some(event) = self.add_job(kind, version, *status)? {
                    event.payload["Deleted"] = true.into();
                }
                Ok(())
            }
            Item::Effect(Effect::InstanceListed(entry)) => self.add_instance("ServiceRegistration", entry),
            Item::Effect(Effect::InstanceUnlisted(entry)) => self.add_instance("ServiceDeregistration", entry),
        }
    }

    fn add_row(&mut self, row: RowEvent<'_>, is_deleted: bool) -> Result<()> {
        let (cause, state) = (&*self.entry.cause, self.state);
        let or_blank = |id: Option<DeploymentId>| id.map(|id| id.to_string()).unwrap_or_default();
        let either = |written, deleted| if is_deleted { deleted } else { written };
        match row {
            RowEvent::Alloc(alloc) => {
                let (job, deployment) = (&alloc.job_key, or_blank(alloc.deployment_id));
                let record = || to_value(allocs::show(state, alloc, false));
                let keys: [&dyn Display; 3] = [&alloc.id, &job.id, &deployment];
                let kind = Some(kind_of_work(cause, false)).filter(|kind| *kind != EVALUATION_UPDATED);
                self.add(
                    (EventTopic::Allocation, kind.unwrap_or("AllocationUpdated")),
                    Some(&job.namespace),
                    &keys,
                    &record,
                )
            }
            RowEvent::Eval(eval) => {
                let (job, deployment) = (&eval.job_key, or_blank(eval.deployment_id));
                let kind = kind_of_work(cause, true);
                let record = || to_value(wire::eval::Evaluation::from(eval));
                let keys: [&dyn Display; 3] = [&eval.id, &job.id, &deployment];
                self.add((EventTopic::Evaluation, kind), Some(&job.namespace), &keys, &record)
            }
            RowEvent::Deployment(row) => {
                let (job, record) = (&row.job_key, || to_value(wire::deployment::Deployment::from(row)));
                self.add((EventTopic::Deployment, cause), Some(&job.namespace), &[&row.id, &job.id], &record)
            }
            RowEvent::Node(node) => {
                // Nomad documents the first type, and sends the second.
                let kind = either(if cause == "NodeEligibility" { "NodeDrain" } else { cause }, "NodeDeregistration");
                self.add((EventTopic::Node, kind), None, &[&node.id()], &|| to_value(wire::node::Node::from(node)))
            }
            RowEvent::Pool(pool) => {
                let kind = either("NodePoolUpserted", "NodePoolDeleted");
                let record = || to_value(wire::pool::NodePool::from(pool));
                self.add((EventTopic::NodePool, kind), None, &[&pool.name], &record)
            }
            RowEvent::AclPolicy(policy) => {
                let kind = either("ACLPolicyUpserted", "ACLPolicyDeleted");
                let rules_json = || Policy::parse(&policy.rules).map(|it| it.rules_json()).unwrap_or_default();
                let record = || to_value(wire::acl::WholePolicy::new(policy, rules_json()));
                self.add((EventTopic::AclPolicy, kind), None, &[&policy.name], &record)
            }
            RowEvent::AclRole(role) => {
                let kind = either("ACLRoleUpserted", "ACLRoleDeleted");
                let record = || to_value(wire::acl::Role::from(role));
                self.add((EventTopic::AclRole, kind), None, &[&role.id, &role.name], &record)
            }
            RowEvent::AclToken(token) => {
                let kind = either("ACLTokenUpserted", "ACLTokenDeleted");
                let record = || {
                    let mut stub = to_value(tokens::stub(state, token))?;
                    stub["SecretID"] = "".into();
                    Ok(stub)
                };
                self.add((EventTopic::AclToken, kind), None, &[&token.accessor], &record)
            }
        }
        .map(drop)
    }

    fn add_job(&mut self, kind: &str, version: &JobVersion, status: JobStatus) -> Result<Option<&mut Event>> {
        let (job, index) = (&version.job, self.entry.index);
        let record = || to_value(wire::job::Job::new(version, status, index));
        self.add((EventTopic::Job, kind), Some(&job.namespace), &[&job.id], &record)
    }

    fn add_instance(&mut self, kind: &str, entry: &CatalogueEntry) -> Result<()> {
        let modify_index = self.entry.index;
        let record = || to_value(Registration { modify_index, ..Registration::from(entry) });
        let keys: [&dyn Display; 3] = [&entry.instance.id, &entry.job.id, &entry.instance.name];
        self.add((EventTopic::Service, kind), Some(&entry.job.namespace), &keys, &record).map(drop)
    }
}

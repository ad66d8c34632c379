//! Turns the log's row changes into one subscriber's events.
//!
//! Invariant: a line has at most one event about a record, and an entry's last one shows it as the entry left it. Only
//! a very large entry takes several lines. Each table says which of its changes are events.

use std::{collections::HashSet, fmt::Display};

use serde_json::{Value, json, to_value};
use tarpan_model::{
    Index,
    alloc::Allocation,
    id::{AllocId, DeploymentId, JobKey, Namespace},
    job_record::{JobStatus, JobVersion},
    weight,
};
use tarpan_state::{Change, Entry, RowEvent, Snapshot};
use tarpan_store::RecentEntries;
use tarpan_wire::{
    self as wire,
    event::{Event, Events},
    service::Registration,
};

use super::{
    filter::{EventFilter, EventTopic},
    sent_instances::SentInstances,
};
use crate::{error::Result, routes::allocs};

const WRITE_BYTES: usize = 256 << 10;
/// Of the rows that go into one line. The row that passes it is the last.
const LINE_WEIGHT: u64 = 4 << 20;
const LEAST_WEIGHT: u64 = 256;

/// How far a subscriber has come.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The index up to which entries have been dealt with.
    pub seen: Index,
    /// How many changes of the next entry have been.
    pub changes: usize,
}

pub(super) struct Feed {
    pub filter: EventFilter,
    /// The catalogue has no rows, so its events come from comparing each allocation with this.
    sent_instances: SentInstances,
}

impl Feed {
    /// For the entries after `seen`. What has changed since is taken to have offered nothing then.
    pub fn new(filter: EventFilter, state: &Snapshot, seen: Index, mut sent_instances: SentInstances) -> Result<Self> {
        if filter.covers(EventTopic::Service, None) {
            let jobs = filter.scope().namespaces(state).into_iter().flat_map(|name| state.job_entries_in(name));
            let mut allocs = jobs.flat_map(|(_, entry)| entry.allocs()).filter(|alloc| alloc.modify_index <= seen);
            allocs.try_for_each(|alloc| sent_instances.add(alloc.id, listed(state, alloc)))?;
        }
        Ok(Self { filter, sent_instances })
    }

    /// The lines for as many of the changes as fill one write. The cursor moves past those.
    pub fn lines(&mut self, recent: &RecentEntries, state: &Snapshot, cursor: &mut Cursor) -> Result<Vec<u8>> {
        let (mut lines, mut entries) = (Vec::new(), recent.entries.iter().peekable());
        while let Some(&entry) = entries.peek() {
            if lines.len() >= WRITE_BYTES {
                return Ok(lines);
            }
            let changes = fill_line(entry.changes.get(cursor.changes..).unwrap_or_default(), state);
            *cursor = Cursor { seen: entry.index - 1, changes: cursor.changes + changes.len() };
            if cursor.changes >= entry.changes.len() {
                *cursor = Cursor { seen: entry.index, changes: 0 };
                entries.next();
            }
            let mut batch = Batch { filter: &self.filter, entry, emitted: HashSet::new(), events: Vec::new() };
            for event in changes.iter().rev().filter_map(Change::event) {
                batch.add_row(event, state, &mut self.sent_instances)?;
            }
            if !batch.events.is_empty() {
                batch.events.reverse();
                serde_json::to_writer(&mut lines, &Events { index: entry.index, events: batch.events })?;
                lines.push(b'\n');
            }
        }
        cursor.seen = recent.until;
        Ok(lines)
    }
}

/// The first of the changes, as many as one line takes.
fn fill_line<'a>(changes: &'a [Change], state: &Snapshot) -> &'a [Change] {
    if changes.len() == 1 {
        return changes;
    }
    let shown = |change: &Change| match change {
        Change::PutJob(record) => state.job(&record.key).map_or(0, weight::of),
        other => other.weight().max(LEAST_WEIGHT),
    };
    let mut total = 0;
    let fits = |change: &&Change| {
        let has_room = total < LINE_WEIGHT;
        total += shown(change);
        has_room
    };
    &changes[..changes.iter().take_while(fits).count()]
}

/// The instances that `/v1/service/:name` shows.
fn listed(state: &Snapshot, alloc: &Allocation) -> Vec<Registration> {
    let healthy = state.instances_of(alloc).filter(|entry| entry.healthy);
    healthy.map(|entry| Registration { modify_index: 0, ..Registration::from(&entry) }).collect()
}

/// The events of one entry, last first.
struct Batch<'a> {
    filter: &'a EventFilter,
    entry: &'a Entry,
    emitted: HashSet<(EventTopic, String, String)>,
    events: Vec<Event>,
}

impl Batch<'_> {
    /// `keys` has the record's own first, then the others that it can be selected by.
    fn add(
        &mut self,
        topic: EventTopic,
        namespace: Option<&Namespace>,
        keys: &[&dyn Display],
        record: &dyn Fn() -> serde_json::Result<Value>,
    ) -> Result<Option<&mut Event>> {
        if !self.filter.covers(topic, namespace) {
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
            kind: self.entry.cause.to_string(),
            key: key.clone(),
            namespace,
            filter_keys: filter_keys.to_vec(),
            index: self.entry.index,
            payload: Value::Object([(topic.as_str().to_owned(), record()?)].into_iter().collect()),
        });
        Ok(self.events.last_mut())
    }

    fn add_row(&mut self, event: RowEvent<'_>, state: &Snapshot, sent_instances: &mut SentInstances) -> Result<()> {
        let or_blank = |id: Option<DeploymentId>| id.map(|id| id.to_string()).unwrap_or_default();
        match event {
            RowEvent::Alloc(alloc) => {
                let (job, deployment) = (&alloc.job_key, or_blank(alloc.deployment_id));
                let record = || to_value(allocs::show(state, alloc, false));
                self.add(EventTopic::Allocation, Some(&job.namespace), &[&alloc.id, &job.id, &deployment], &record)?;
                if self.filter.covers(EventTopic::Service, Some(&job.namespace)) {
                    self.add_services(alloc.id, listed(state, alloc), sent_instances)?;
                }
                None
            }
            RowEvent::AllocDeleted(id) => return self.add_services(id, Vec::new(), sent_instances),
            RowEvent::Eval(eval) => {
                let (job, deployment) = (&eval.job_key, or_blank(eval.deployment_id));
                let record = || to_value(wire::eval::Evaluation::from(eval));
                self.add(EventTopic::Evaluation, Some(&job.namespace), &[&eval.id, &job.id, &deployment], &record)?
            }
            RowEvent::Deployment(row) => {
                let record = || to_value(wire::deployment::Deployment::from(row));
                self.add(EventTopic::Deployment, Some(&row.job_key.namespace), &[&row.id, &row.job_key.id], &record)?
            }
            RowEvent::Node(node) => {
                self.add(EventTopic::Node, None, &[&node.id()], &|| to_value(wire::node::Node::from(node)))?
            }
            RowEvent::NodeDeleted(id) => self.add(EventTopic::Node, None, &[&id], &|| Ok(json!({"ID": id})))?,
            RowEvent::Pool(pool) => {
                self.add(EventTopic::NodePool, None, &[&pool.name], &|| to_value(wire::pool::NodePool::from(pool)))?
            }
            RowEvent::PoolDeleted(name) => {
                self.add(EventTopic::NodePool, None, &[name], &|| Ok(json!({"Name": name})))?
            }
            RowEvent::JobVersion(version) => return self.add_job(version, state),
            RowEvent::Job(record) => {
                let version = state.job_entry(&record.key).and_then(|entry| entry.revision(record.revision));
                // A version that this entry wrote has an event of its own.
                let version = version.filter(|_| record.revision != self.entry.index);
                return version.map_or(Ok(()), |version| self.add_job(version, state));
            }
            RowEvent::JobDeleted(JobKey { namespace, id }) => {
                let record = || Ok(json!({"ID": id, "Namespace": namespace}));
                let event = self.add(EventTopic::Job, Some(namespace), &[id], &record)?;
                event.into_iter().for_each(|event| event.payload["Deleted"] = true.into());
                None
            }
        };
        Ok(())
    }

    /// A status is not in the log, so it is the job's at the time of sending.
    fn add_job(&mut self, version: &JobVersion, state: &Snapshot) -> Result<()> {
        let (job, index) = (&version.job, self.entry.index);
        let status = state.job_entry(&job.key()).map_or(JobStatus::Dead, |entry| entry.status());
        let record = || to_value(wire::job::Job::new(version, status, index));
        self.add(EventTopic::Job, Some(&job.namespace), &[&job.id], &record).map(drop)
    }

    /// `new` has the instances that the allocation lists from here on.
    fn add_services(&mut self, id: AllocId, new: Vec<Registration>, sent_instances: &mut SentInstances) -> Result<()> {
        if !self.emitted.insert((EventTopic::Service, String::new(), id.to_string())) {
            return Ok(());
        }
        let old = sent_instances.take(id);
        let came = new.iter().filter(|it| !old.contains(it)).map(|it| (it, "ServiceRegistration"));
        let went = old.iter().filter(|it| new.iter().all(|kept| kept.id != it.id));
        for (instance, kind) in came.chain(went.map(|it| (it, "ServiceDeregistration"))) {
            let modify_index = self.entry.index;
            let record = || to_value(Registration { modify_index, ..instance.clone() });
            let keys: [&dyn Display; 3] = [&instance.id, &instance.job_id, &instance.service_name];
            if let Some(event) = self.add(EventTopic::Service, Some(&instance.namespace), &keys, &record)? {
                event.kind = kind.into();
            }
        }
        sent_instances.add(id, new)
    }
}

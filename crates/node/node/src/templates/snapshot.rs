//! Answers a template's lookups, from the subscriptions' values at one moment.
//!
//! Without Consul, the key `a/b/c` is the item `c` of the variable `a/b`.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::net::IpAddr;
use std::sync::Arc;

use tarpan_link::{self as link, OpenVariable, Query};
use tarpan_model::id::{Namespace, TaskName};
use tarpan_model::job::ChangeMode;
use tarpan_model::service::{CatalogueEntry, CheckStatus, ServiceInstance};
use tarpan_template::{
    self as template, Answer, Budget, Data, Dependency, Health, Instance, Sources, Variable, VariableMeta,
};

use super::Digest;
use super::renderer::{Renderer, SlowTurn};
use super::subscriptions::{DataSubscriptions, Source, Value};
use super::text::{MAX_FILE_BYTES, cost_of_reading, over_limit};
use crate::egress;
use crate::env::Env;
use crate::files::TaskPath;
use crate::provision::{AllocCx, TaskCx};

/// What stays the same for all renders of one run.
pub(super) struct RenderContext {
    pub cx: AllocCx,
    pub renderer: Arc<Renderer>,
    pub env: Env,
    pub task: TaskName,
    pub namespace: Namespace,
    /// The paths that containers mount.
    pub mounted: Vec<TaskPath>,
    own_root: bool,
    /// The address that a bridged task gets in place of 127.0.0.1.
    host_loopback: Option<IpAddr>,
}

impl RenderContext {
    pub fn new(cx: &TaskCx<'_>, renderer: Arc<Renderer>, env: Env) -> Self {
        let (task, is_bridged) = (cx.task(), || egress::is_bridged(cx.assignment().group(), cx.task()));
        Self {
            cx: AllocCx::clone(cx),
            renderer,
            env,
            task: task.name.clone(),
            namespace: cx.assignment().job.namespace.clone(),
            mounted: super::mounted::paths(cx),
            own_root: task.driver.spec().has_own_root(),
            host_loopback: egress::host_loopback(cx.drivers.firewall()).filter(|_| is_bridged()),
        }
    }

    pub fn task_path(&self, path: &str) -> io::Result<TaskPath> {
        self.cx.cell.dir.task_path(&self.task, self.own_root, path)
    }

    /// Does some of the task's work on templates, in its environment's turn.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Budget) -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<(T, SlowTurn)> {
        self.renderer.run(&self.namespace, work).await
    }

    pub fn has_consul(&self) -> bool {
        self.cx.config().consul.is_some()
    }

    /// Rewrites the loopback addresses of services to the one at which the task reaches them.
    fn with_reachable_addresses(&self, mut answer: Answer) -> Answer {
        if let (Some(host), Answer::Found(Data::Instances(instances) | Data::Node { instances, .. })) =
            (self.host_loopback, &mut answer)
        {
            let addresses = instances.iter_mut().flat_map(|it| [&mut it.address, &mut it.node.address]);
            addresses.filter(|address| *address == "127.0.0.1").for_each(|address| *address = host.to_string());
        }
        answer
    }

    fn is_own(&self, namespace: Option<&str>) -> bool {
        namespace.is_none_or(|namespace| self.namespace == namespace)
    }

    /// `None` for a dependency that the node answers itself.
    pub fn source_of(&self, dependency: &Dependency) -> Option<Source> {
        let query = match dependency {
            Dependency::Key { path } if self.has_consul() => {
                return Some(Source::Consul { key: path.clone(), recurse: false });
            }
            Dependency::Keys { prefix } if self.has_consul() => {
                return Some(Source::Consul { key: prefix.clone(), recurse: true });
            }
            Dependency::Key { path } => Query::Variable { path: path.rsplit_once('/')?.0.into() },
            Dependency::Keys { prefix } => Query::Variables { prefix: prefix.trim_end_matches('/').to_owned() },
            Dependency::Variable { path, namespace } if self.is_own(namespace.as_deref()) => {
                Query::Variable { path: path.as_str().into() }
            }
            Dependency::Variables { prefix, namespace } if self.is_own(namespace.as_deref()) => {
                Query::Variables { prefix: prefix.clone() }
            }
            Dependency::Service { name } => Query::Service { name: name.as_str().into() },
            Dependency::Services => Query::Services,
            Dependency::Nodes => Query::Nodes,
            Dependency::Datacenters => Query::Datacenters,
            _ => return None,
        };
        Some(Source::Server(query))
    }
}

pub(super) struct DataSnapshot {
    context: Arc<RenderContext>,
    /// Each with its size in bytes.
    values: HashMap<Source, (Arc<Value>, usize)>,
    change_mode: ChangeMode,
}

impl DataSnapshot {
    pub fn new(context: Arc<RenderContext>, subscriptions: &DataSubscriptions, change_mode: ChangeMode) -> Self {
        Self { context, values: subscriptions.values(), change_mode }
    }

    /// A digest of the answers to `used`. The render has been charged for them, so `budget` is only checked for
    /// cancellation.
    pub fn digest(&self, used: &BTreeSet<Dependency>, budget: &mut Budget) -> io::Result<Digest> {
        let mut hasher = Hasher { context: ring::digest::Context::new(&ring::digest::SHA256), budget };
        let mut text = BufWriter::new(&mut hasher);
        // This must match the `Debug` output of a list, since digests are saved.
        write!(text, "[")?;
        for (index, one) in used.iter().enumerate() {
            write!(text, "{}{:?}", if index == 0 { "" } else { ", " }, (one, self.get(one)))?;
        }
        write!(text, "]")?;
        text.flush()?;
        drop(text);
        Ok(hasher.context.finish().as_ref().first_chunk().copied().unwrap_or_default())
    }

    /// Describes a missing dependency, and returns whether its source has answered.
    pub fn explain(&self, missing: &Dependency) -> (String, bool) {
        let kept_as = match missing {
            Dependency::Key { path } if !self.context.has_consul() => match path.rsplit_once('/') {
                Some((variable, item)) => format!(" (item {item} of variable {variable})"),
                None => " (without Consul, a key is written variable/item)".to_owned(),
            },
            _ => String::new(),
        };
        let value = self.context.source_of(missing).and_then(|source| self.values.get(&source));
        match (value.map(|(value, _)| &**value), self.get(missing)) {
            (Some(Value::Unavailable(why)), _) => (format!("{missing}, which cannot be read from {why}"), true),
            (_, Answer::Pending) => (format!("{missing}{kept_as}, about which no server has answered"), false),
            _ => (format!("{missing}{kept_as}, which does not exist yet"), true),
        }
    }

    fn answer_locally(&self, dependency: &Dependency) -> Answer {
        let context = &self.context;
        match dependency {
            Dependency::Key { .. } => Answer::Absent,
            Dependency::File { path } => {
                match context.task_path(path).and_then(|task_path| task_path.read(MAX_FILE_BYTES)) {
                    Ok(content) => Answer::Found(Data::Bytes(content)),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Answer::Absent,
                    Err(error) => Answer::Failed(error.to_string()),
                }
            }
            Dependency::Interfaces => Answer::Found(Data::Interfaces(context.cx.config().interfaces.clone())),
            Dependency::Node { name } if name.as_ref().is_none_or(|name| *name == context.cx.machine.info().name) => {
                Answer::Found(self.own_node())
            }
            Dependency::Variable { .. } | Dependency::Variables { .. } => {
                Answer::Failed("a task can read only the variables of its own namespace".to_owned())
            }
            _ => Answer::Failed("`node` describes only the task's own node; `nodes` lists the others".to_owned()),
        }
    }

    /// This node, with the services that the task's namespace has on it.
    fn own_node(&self) -> Data {
        let node = node(link::NodeSummary::of(&self.context.cx.machine.info()));
        let mut instances = Vec::new();
        for state in self.context.cx.all_allocations().iter().map(|cell| cell.state()) {
            let services =
                state.progress.services.iter().filter(|_| state.assignment.job.namespace == self.context.namespace);
            instances.extend(
                services
                    .map(|one| instance(one, &state.assignment.job.id, state.assignment.id.to_string(), node.clone())),
            );
        }
        Data::Node { node, instances }
    }
}

impl Sources for DataSnapshot {
    fn env(&self, name: &str) -> Option<String> {
        self.context.env.get(name).map(Into::into)
    }

    fn get(&self, dependency: &Dependency) -> Answer {
        self.context.with_reachable_addresses(match self.context.source_of(dependency) {
            Some(source) => self
                .values
                .get(&source)
                .map_or(Answer::Pending, |(value, _)| answer(dependency, value, self.change_mode)),
            None => self.answer_locally(dependency),
        })
    }

    /// The cost of copying the answer, once for the render and once for the digest.
    fn cost(&self, dependency: &Dependency) -> usize {
        match dependency {
            Dependency::File { path } => {
                self.context.task_path(path).map_or(0, |it| cost_of_reading(&it, MAX_FILE_BYTES))
            }
            Dependency::Key { .. } => 0,
            _ => {
                let value = self.context.source_of(dependency).and_then(|source| self.values.get(&source));
                value.map_or(0, |(_, weight)| 2 * weight)
            }
        }
    }
}

struct Hasher<'a> {
    context: ring::digest::Context,
    budget: &'a mut Budget,
}

impl Write for Hasher<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.budget.spend(0).map_err(over_limit)?;
        self.context.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn answer(dependency: &Dependency, value: &Value, change_mode: ChangeMode) -> Answer {
    let found = match (value, dependency) {
        (Value::Unavailable(_), _) => return Answer::Pending,
        (Value::Server(link::Answer::Refused(why)), _) => return Answer::Failed(why.clone()),
        (Value::Server(link::Answer::Identity(_)), _) => None,
        (Value::Keys(keys), Dependency::Key { path }) => keys.get(path).cloned().map(Data::Bytes),
        (Value::Keys(keys), _) => Some(Data::Keys(keys.clone())),
        (Value::Server(link::Answer::Variables(variables)), _) => from_variables(dependency, variables),
        (Value::Server(link::Answer::Instances(entries)), _) => {
            Some(Data::Instances(visible(entries, change_mode).map(listed).collect()))
        }
        (Value::Server(link::Answer::Nodes(all)), _) => Some(Data::Nodes(all.iter().cloned().map(node).collect())),
        (Value::Server(link::Answer::Datacenters(all)), _) => Some(Data::Datacenters(all.clone())),
        (Value::Server(link::Answer::Services(services)), _) => {
            let summary = |one: &link::ServiceSummary| template::ServiceSummary {
                name: one.name.to_string(),
                tags: one.tags.clone(),
            };
            Some(Data::Services(services.iter().map(summary).collect()))
        }
    };
    found.map_or(Answer::Absent, Answer::Found)
}

fn from_variables(dependency: &Dependency, variables: &[OpenVariable]) -> Option<Data> {
    let meta = |variable: &OpenVariable| VariableMeta {
        namespace: variable.namespace.to_string(),
        path: variable.path.to_string(),
        create_index: variable.create_index,
        modify_index: variable.modify_index,
        create_time: variable.create_time.to_jiff(),
        modify_time: variable.modify_time.to_jiff(),
    };
    let keys = variables.iter().flat_map(|variable| {
        variable.items.iter().map(|(item, value)| (format!("{}/{item}", variable.path), value.clone().into_bytes()))
    });
    match dependency {
        Dependency::Key { path } => {
            let value = variables.first()?.items.get(path.rsplit_once('/')?.1)?;
            Some(Data::Bytes(value.clone().into_bytes()))
        }
        Dependency::Keys { prefix } => Some(Data::Keys(keys.filter(|(key, _)| key.starts_with(prefix)).collect())),
        Dependency::Variables { .. } => Some(Data::Variables(variables.iter().map(meta).collect())),
        _ => variables
            .first()
            .map(|variable| Data::Variable(Variable { meta: meta(variable), items: variable.items.clone() })),
    }
}

/// Only a template that restarts its task sees withdrawn instances, in the place of their unhealthy next runs.
fn visible(entries: &[CatalogueEntry], change_mode: ChangeMode) -> impl Iterator<Item = &CatalogueEntry> {
    let shown = entries.iter().filter(|entry| entry.withdrawn && change_mode == ChangeMode::Restart);
    let shown: BTreeSet<_> = shown.map(|entry| &entry.instance.id).collect();
    entries.iter().filter(move |entry| entry.withdrawn == shown.contains(&entry.instance.id))
}

fn node(link::NodeSummary { id, name, address, datacenter, meta }: link::NodeSummary) -> template::Node {
    template::Node { id: id.to_string(), name, address, datacenter, meta }
}

fn listed(entry: &CatalogueEntry) -> Instance {
    let node = template::Node {
        id: entry.node_id.to_string(),
        name: entry.node_name.clone(),
        address: entry.instance.address.clone(),
        datacenter: entry.datacenter.clone(),
        ..template::Node::default()
    };
    let mut instance = instance(&entry.instance, &entry.job.id, entry.alloc_id.to_string(), node);
    // Its checks may pass while its node is down or it has been told to stop.
    if !entry.healthy && instance.health == Health::Passing {
        instance.health = Health::Critical;
    }
    instance
}

fn instance(service: &ServiceInstance, job: &str, alloc_id: String, node: template::Node) -> Instance {
    Instance {
        id: service.id.clone(),
        name: service.name.to_string(),
        address: service.address.clone(),
        port: service.port,
        tags: service.tags.clone(),
        meta: service.meta.clone(),
        health: match service.status() {
            CheckStatus::Passing => Health::Passing,
            CheckStatus::Warning => Health::Warning,
            CheckStatus::Pending | CheckStatus::Critical => Health::Critical,
        },
        job_id: job.to_owned(),
        alloc_id,
        node,
    }
}

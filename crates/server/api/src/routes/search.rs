//! Finds records by the start of their id, or by any part of their name.

use std::{collections::BTreeMap, sync::Arc};

use tarpan_acl::{NodePoolCap, VariableCap};
use tarpan_model::{job::Job, node::Node, pool::NodePool, variable::Variable};
use tarpan_state::Snapshot;
use tarpan_wire::search::{FuzzyMatch, FuzzyRequest, FuzzyResults, SearchRequest, SearchResults};

use super::scaling;
use crate::{
    Capability,
    error::{Error, Result},
    listing::NamespaceScope,
    reply::Reply,
    request::Request,
};

const MAX_BY_PREFIX: usize = 20;
const MAX_FUZZY: usize = 100;
const MIN_FUZZY_CHARS: usize = 2;
const MAX_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
enum Kind {
    Jobs,
    Allocs,
    Nodes,
    Evals,
    Deployments,
    Namespaces,
    Pools,
    ScalingPolicies,
    Variables,
}

impl Kind {
    fn scope(self, request: &Request) -> NamespaceScope {
        match self {
            Self::Namespaces => NamespaceScope::all(request).with_capability(Capability::Any),
            Self::Variables => NamespaceScope::of(request).with_capability(Capability::ListVariables),
            _ => NamespaceScope::of(request).with_capability(Capability::ReadJob),
        }
    }

    /// The caller may read nothing of this kind.
    fn is_hidden(self, request: &Request) -> bool {
        match self {
            Self::Nodes => !request.sees_nodes(),
            Self::Pools => !request.acl().allows_some_node_pool(NodePoolCap::Read),
            Self::Variables if !request.acl().may_list_variables() => true,
            _ => self.scope(request).is_empty(),
        }
    }
}

fn variables<'a>(
    request: &'a Request,
    state: &'a Snapshot,
    prefix: &'a str,
) -> impl Iterator<Item = &'a Arc<Variable>> {
    let rows = Kind::Variables.scope(request).namespaces(state).into_iter().flat_map(|it| state.variables(it, prefix));
    rows.filter(|it| request.acl().allows_variable(&it.namespace, &it.path, VariableCap::List))
}

fn nodes<'a>(request: &'a Request, state: &'a Snapshot, prefix: &'a str) -> impl Iterator<Item = &'a Arc<Node>> {
    state.nodes_with_prefix(prefix).take_while(|_| request.sees_nodes())
}

fn pools<'a>(request: &'a Request, state: &'a Snapshot) -> impl Iterator<Item = &'a Arc<NodePool>> {
    state.pools().filter(|pool| request.sees_pool(&pool.name))
}

const CONTEXTS: [(&str, Kind); 9] = [
    ("jobs", Kind::Jobs),
    ("allocs", Kind::Allocs),
    ("nodes", Kind::Nodes),
    ("evals", Kind::Evals),
    ("deployment", Kind::Deployments),
    ("namespaces", Kind::Namespaces),
    ("node_pools", Kind::Pools),
    ("scaling_policy", Kind::ScalingPolicies),
    ("vars", Kind::Variables),
];

fn contexts(request: &Request, asked: &str) -> Result<Vec<(&'static str, Kind)>> {
    let chosen: Vec<_> =
        CONTEXTS.into_iter().filter(|(name, _)| matches!(asked, "" | "all") || asked == *name).collect();
    if chosen.is_empty() {
        let names = CONTEXTS.map(|(name, _)| name).join(", ");
        return Err(Error::invalid(format!("the context {asked:?} is not one of all, {names}")));
    }
    if chosen.iter().all(|(_, kind)| kind.is_hidden(request)) {
        return Err(Error::denied(format_args!("this token may read nothing in the context {asked:?}")));
    }
    Ok(chosen)
}

/// The first few ids, and whether there are more.
fn starting_with(request: &Request, state: &Snapshot, kind: Kind, prefix: &str) -> (Vec<String>, bool) {
    let scope = &kind.scope(request);
    let namespaces = scope.namespaces(state).into_iter();
    let ids: Box<dyn Iterator<Item = String>> = match kind {
        Kind::Jobs => Box::new(namespaces.flat_map(|it| state.jobs(it, prefix)).map(|(job, _)| job.id.to_string())),
        Kind::Variables => Box::new(variables(request, state, prefix).map(|it| it.path.to_string())),
        Kind::Allocs => Box::new(
            state
                .allocs_with_prefix(prefix)
                .filter(|it| scope.contains(&it.job_key.namespace))
                .map(|it| it.id.to_string()),
        ),
        Kind::Evals => Box::new(
            state
                .evals_with_prefix(prefix)
                .filter(|it| scope.contains(&it.job_key.namespace))
                .map(|it| it.id.to_string()),
        ),
        Kind::Deployments => {
            let visible = state.deployments_with_prefix(prefix).filter(|it| scope.contains(&it.job_key.namespace));
            Box::new(visible.map(|it| it.id.to_string()))
        }
        Kind::ScalingPolicies => {
            Box::new(scaling::with_prefix(state, scope, prefix).into_iter().map(|it| it.id.to_string()))
        }
        Kind::Nodes => Box::new(nodes(request, state, prefix).map(|node| node.id().to_string())),
        Kind::Namespaces => Box::new(namespaces.filter(|it| it.starts_with(prefix)).map(|it| it.to_string())),
        Kind::Pools => {
            Box::new(pools(request, state).filter(|it| it.name.starts_with(prefix)).map(|it| it.name.to_string()))
        }
    };
    let mut ids: Vec<_> = ids.take(MAX_BY_PREFIX + 1).collect();
    let more = ids.len() > MAX_BY_PREFIX;
    ids.truncate(MAX_BY_PREFIX);
    (ids, more)
}

fn check_length(text: &str) -> Result<()> {
    match text.len() {
        0..=MAX_TEXT_BYTES => Ok(()),
        _ => Err(Error::invalid(format!("the text to search for may be at most {MAX_TEXT_BYTES} bytes long"))),
    }
}

pub fn by_prefix(request: &Request, state: &Snapshot) -> Result<Reply> {
    let SearchRequest { prefix, context } = request.body()?;
    check_length(&prefix)?;
    let mut results = SearchResults::default();
    for (name, kind) in contexts(request, &context)? {
        let (ids, more) = starting_with(request, state, kind, &prefix);
        results.matches.insert(name.into(), ids);
        results.truncations.insert(name.into(), more);
    }
    Reply::json(&results).map(Reply::repeating_headers)
}

/// Records that have only an id are matched by its start.
pub fn fuzzy(request: &Request, state: &Snapshot) -> Result<Reply> {
    let FuzzyRequest { text, context } = request.body()?;
    check_length(&text)?;
    if text.chars().count() < MIN_FUZZY_CHARS {
        return Err(Error::invalid(format!("a fuzzy search needs at least {MIN_FUZZY_CHARS} characters")));
    }
    let mut results = FuzzyResults::default();
    for (context, kind) in contexts(request, &context)? {
        request.ensure_wanted()?;
        let scope = kind.scope(request);
        let mut hits = Hits { text: text.to_lowercase(), found: BTreeMap::new(), more: false };
        let namespaces = scope.namespaces(state).into_iter();
        match kind {
            Kind::Jobs => {
                for (job, _) in namespaces.flat_map(|it| state.jobs(it, "")) {
                    request.ensure_wanted()?;
                    hits.offer_job(job);
                }
            }
            Kind::Allocs => {
                for alloc in state.allocs().filter(|alloc| scope.contains(&alloc.job_key.namespace)) {
                    request.ensure_wanted()?;
                    hits.offer(context, &alloc.name(), &[&alloc.job_key.namespace, &alloc.id]);
                }
            }
            Kind::Variables => {
                for variable in variables(request, state, "") {
                    request.ensure_wanted()?;
                    hits.offer(context, &variable.path, &[&variable.namespace, &variable.path]);
                }
            }
            Kind::Nodes => {
                nodes(request, state, "").for_each(|node| hits.offer(context, &node.info.name, &[&node.id()]))
            }
            Kind::Namespaces => namespaces.for_each(|it| hits.offer(context, it, &[])),
            Kind::Pools => pools(request, state).for_each(|pool| hits.offer(context, &pool.name, &[])),
            Kind::Evals | Kind::Deployments | Kind::ScalingPolicies => {
                let (ids, more) = starting_with(request, state, kind, &text);
                ids.iter().for_each(|id| hits.offer(context, id, &[]));
                hits.more = more;
            }
        }
        results.truncations.insert(context.into(), hits.more);
        for (label, found) in hits.found {
            results.matches.insert(label.into(), found.into_iter().map(|(_, hit)| hit).collect());
        }
    }
    Reply::json(&results).map(Reply::repeating_headers)
}

/// The text's offset in a name, then that name's length. Lower is better.
type Rank = (usize, usize);

/// The best matches so far under each label.
struct Hits {
    text: String,
    found: BTreeMap<&'static str, Vec<(Rank, FuzzyMatch)>>,
    more: bool,
}

impl Hits {
    fn offer(&mut self, label: &'static str, name: &str, scope: &[&dyn std::fmt::Display]) {
        let lower = name.to_lowercase();
        // `find` preprocesses the whole text, which is wasted on a name too short to contain it.
        if lower.len() < self.text.len() {
            return;
        }
        let Some(at) = lower.find(&self.text) else { return };
        let (found, rank) = (self.found.entry(label).or_default(), (at, name.len()));
        let place = found.partition_point(|(other, _)| *other <= rank);
        self.more |= found.len() == MAX_FUZZY;
        if place < MAX_FUZZY {
            let scope = scope.iter().map(ToString::to_string).collect();
            found.insert(place, (rank, FuzzyMatch { id: name.into(), scope }));
            found.truncate(MAX_FUZZY);
        }
    }

    fn offer_job(&mut self, job: &Job) {
        self.offer("jobs", &job.name, &[&job.namespace, &job.id]);
        for group in &job.task_groups {
            self.offer("groups", &group.name, &[&job.namespace, &job.id]);
            let in_group: [&dyn std::fmt::Display; 3] = [&job.namespace, &job.id, &group.name];
            group.services.iter().for_each(|service| self.offer("services", &service.name, &in_group));
            for task in &group.tasks {
                self.offer("tasks", &task.name, &in_group);
                let in_task: [&dyn std::fmt::Display; 4] = [&job.namespace, &job.id, &group.name, &task.name];
                task.services.iter().for_each(|service| self.offer("services", &service.name, &in_task));
                for (label, key) in [("images", "image"), ("commands", "command")] {
                    if let Some(value) = task.config.get(key).and_then(|value| value.as_str()) {
                        self.offer(label, value, &in_task);
                    }
                }
            }
        }
    }
}

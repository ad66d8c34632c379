//! A whole state as JSON, each record as its route shows it. No token's secret, key or variable's item is in it.

use serde::Serialize;
use serde_json::Value;
use tarpan_filter::{Filter, FilterError};
use tarpan_model::{job::Object, time::Timestamp};
use tarpan_state::Snapshot;
use tarpan_wire as wire;

use super::{acl::tokens, allocs, jobs};

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

fn all<T: Serialize>(records: impl Iterator<Item = T>) -> serde_json::Result<Vec<Value>> {
    records.map(serde_json::to_value).collect()
}

/// With a filter, a record that lacks one of its fields is left out. It is an error if no record has them.
pub fn dump(state: &Snapshot, filter: Option<&str>) -> Result<Value, DumpError> {
    let filter = filter.map(Filter::parse).transpose()?;
    let entries = || state.all_jobs().map(|(_, entry)| entry);
    let versions = entries().flat_map(|entry| entry.history().map(move |version| jobs::show(entry, version)));
    let policies = state.acl_policies();
    let now = Timestamp::now();
    let tables = [
        (
            "ACLPolicies",
            all(policies.map(|it| wire::acl::Policy { rules: it.rules.clone(), ..wire::acl::Policy::stub(it) })),
        ),
        ("ACLRoles", all(state.acl_roles().map(|it| wire::acl::Role::from(&**it)))),
        ("ACLTokens", all(state.acl_tokens().map(|it| tokens::stub(state, it)))),
        ("Allocs", all(state.allocs().map(|it| allocs::show(state, it, false)))),
        ("Deployments", all(state.deployments().map(|it| wire::deployment::Deployment::from(&**it)))),
        ("Evals", all(state.evals().map(|it| wire::eval::Evaluation::from(&**it)))),
        ("JobSummaries", all(state.all_jobs().map(|(job, entry)| jobs::summarize(state, entry, job)))),
        ("JobVersions", all(versions)),
        ("Jobs", all(entries().filter_map(|entry| Some(jobs::show(entry, entry.current()?))))),
        ("Namespaces", all(state.environments().map(|it| wire::namespace::Namespace::from(&**it)))),
        ("NodePools", all(state.pools().map(|it| wire::pool::NodePool::from(&**it)))),
        ("Nodes", all(state.nodes().map(|it| wire::node::Node::from(&**it)))),
        ("Variables", all(state.all_variables().map(|it| wire::variable::Variable::metadata(it, now)))),
    ];
    let (mut dump, mut has_applied, mut mistake) = (Object::new(), false, None);
    for (name, records) in tables {
        let mut records = records?;
        if let Some(filter) = &filter {
            records.retain(|record| {
                let verdict = filter.matches(record, &[]);
                has_applied |= verdict.is_ok();
                verdict.map_err(|error| mistake = Some(error)).unwrap_or(false)
            });
        }
        dump.insert(name.into(), records.into());
    }
    match mistake.filter(|_| !has_applied) {
        Some(mistake) => Err(mistake.into()),
        None => Ok(dump.into()),
    }
}

//! Resolves a prefix of an id or a name to one record.
//!
//! Invariant: an exact name wins over longer ones that start with it; any other ambiguity is an error that lists the
//! matches.

use std::fmt::Display;

use anyhow::{Result, anyhow, bail, ensure};
use tarpan_client::{Client, Request};
use tarpan_model::alloc::ClientStatus;
use tarpan_model::id::{AllocId, NodeId};
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::deployment::Deployment;
use tarpan_wire::eval::Evaluation;
use tarpan_wire::job::Job;

use crate::output::{Page, Table};
use crate::{alloc, deployment, eval, job, node};

/// How many matches an error lists.
const MAX_LISTED_MATCHES: usize = 20;

pub(crate) fn unique_match<T>(
    kind: &str,
    prefix: &str,
    mut matches: Vec<T>,
    table: &dyn Fn(&[T]) -> Table,
) -> Result<T> {
    if matches.len() > 1 {
        return Err(ambiguous(
            kind,
            prefix,
            &table(&matches[..matches.len().min(MAX_LISTED_MATCHES)]),
            matches.len() > MAX_LISTED_MATCHES,
        ));
    }
    matches.pop().ok_or_else(|| anyhow!("No {kind}(s) with prefix or ID {prefix:?} found"))
}

fn ambiguous(kind: &str, prefix: &str, matches: &Table, has_more: bool) -> anyhow::Error {
    let more = if has_more { "and more" } else { "" };
    anyhow!("Prefix {prefix:?} matched multiple {kind}s\n\n{}{more}", Page::default().table(matches))
}

/// The exact matches if there are any, and otherwise all that start with the prefix.
pub(crate) fn by_name<T>(mut all: Vec<T>, prefix: &str, name: fn(&T) -> &str) -> Vec<T> {
    let exact = all.iter().any(|item| name(item) == prefix);
    all.retain(|item| if exact { name(item) == prefix } else { name(item).starts_with(prefix) });
    all
}

/// A job, and a client in its namespace.
pub(crate) async fn job(client: &Client, prefix: &str) -> Result<(Client, Job)> {
    job_where(client, prefix, "job", None).await
}

/// `filter` narrows what a prefix may stand for.
pub(crate) async fn job_where(
    client: &Client,
    prefix: &str,
    kind: &str,
    filter: Option<&str>,
) -> Result<(Client, Job)> {
    ensure!(!prefix.is_empty(), "the job's ID is empty");
    if client.namespace() != Some("*")
        && let Some(job) = client.job(prefix).find().await?
    {
        return Ok((client.in_namespace(&job.namespace), job));
    }
    let matches = client.jobs().param("prefix", prefix).optional("filter", filter).read().await?;
    let stub = unique_match(kind, prefix, by_name(matches, prefix, |job| &job.id), &|jobs| job::table(jobs, client))?;
    let client = client.in_namespace(&stub.namespace);
    let job = client.job(&stub.id).read().await?;
    Ok((client, job))
}

/// The start of a UUID.
pub(crate) struct IdPrefix(String);

impl IdPrefix {
    pub fn new(kind: &str, text: &str) -> Result<Self> {
        let digits = text.replace('-', "").to_lowercase();
        if AllocId::with_prefix(text).is_none() {
            let hint = if kind == "allocation" { "; 'tarpan job allocs JOB' lists a job's" } else { "" };
            bail!("No {kind}(s) with prefix or ID {text:?} found: an ID has only the digits 0-9 and a-f{hint}");
        }
        ensure!(digits.len() >= 2, "give at least two digits of the {kind}'s ID");
        Ok(Self(digits))
    }

    /// Nomad takes only whole bytes, so the last digit may have to be compared here.
    pub fn filter_request<T>(&self, list: Request<T>) -> Request<T> {
        let mut prefix = self.0[..self.0.len() & !1].to_owned();
        for hyphen in [8, 13, 18, 23] {
            if prefix.len() > hyphen {
                prefix.insert(hyphen, '-');
            }
        }
        list.param("prefix", prefix)
    }

    pub fn starts(&self, id: &dyn Display) -> bool {
        id.to_string().replace('-', "").starts_with(&self.0)
    }
}

/// A UUID means the same in every namespace, so all are searched unless the user named one.
pub(crate) fn across_namespaces(client: &Client) -> Client {
    client.in_namespace(client.namespace().unwrap_or("*"))
}

pub(crate) async fn allocation(client: &Client, text: &str) -> Result<(Client, AllocStub)> {
    let prefix = IdPrefix::new("allocation", text)?;
    let mut matches = prefix.filter_request(across_namespaces(client).allocations()).read().await?;
    matches.retain(|alloc| prefix.starts(&alloc.id));
    let alloc = unique_match("allocation", text, matches, &|allocs| alloc::table(allocs.iter().collect(), false))?;
    Ok((client.in_namespace(&alloc.namespace), alloc))
}

/// The newest of a job's running allocations, or else the newest of all.
pub(crate) async fn allocation_of(client: &Client, job: &Job, group: Option<&str>) -> Result<AllocStub> {
    if let Some(group) = group {
        job::group_named(job, group)?;
    }
    let allocs = client.job_allocations(&job.id).read().await?.into_iter();
    allocs
        .filter(|alloc| group.is_none_or(|group| alloc.task_group == group))
        .max_by_key(|alloc| (alloc.client_status == ClientStatus::Running, alloc.create_index))
        .ok_or_else(|| anyhow!("job {:?} has no allocations; 'tarpan job why' says why", job.id))
}

pub(crate) async fn evaluation(client: &Client, text: &str) -> Result<(Client, Evaluation)> {
    let prefix = IdPrefix::new("evaluation", text)?;
    let mut matches = prefix.filter_request(across_namespaces(client).evaluations()).read().await?;
    matches.retain(|eval| prefix.starts(&eval.id));
    let eval = unique_match("evaluation", text, matches, &|evals| eval::table(evals, false, &[]))?;
    Ok((client.in_namespace(&eval.namespace), eval))
}

pub(crate) async fn deployment(client: &Client, text: &str) -> Result<(Client, Deployment)> {
    let prefix = IdPrefix::new("deployment", text)?;
    let mut matches = prefix.filter_request(across_namespaces(client).deployments()).read().await?;
    matches.retain(|deployment| prefix.starts(&deployment.id));
    let deployment = unique_match("deployment", text, matches, &|all| deployment::table(all, false))?;
    Ok((client.in_namespace(&deployment.namespace), deployment))
}

/// By the start of its ID, or else by its whole name. `None` is the node of the agent that is asked.
pub(crate) async fn node(client: &Client, text: Option<&str>) -> Result<NodeId> {
    let Some(text) = text else {
        let id = client.agent_self().read().await?.node_id();
        return id.ok_or_else(|| anyhow!("the agent at {} is not a node; name one by its ID", client.address()));
    };
    let mut matches = Vec::new();
    if let Ok(prefix) = IdPrefix::new("node", text) {
        matches = prefix.filter_request(client.nodes()).read().await?;
        matches.retain(|node| prefix.starts(&node.id));
    }
    if matches.is_empty() {
        matches = client.nodes().read().await?;
        matches.retain(|node| node.name == text);
    }
    Ok(unique_match("node", text, matches, &|nodes| node::table(nodes, false, &[]))?.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_and_an_ambiguous_prefix_lists_the_matches() {
        let find = |prefix| {
            let matches = by_name(vec!["web", "web2", "worker"], prefix, |name| name);
            unique_match("job", prefix, matches, &|names| {
                let mut table = Table::new(&["ID"]);
                names.iter().for_each(|name| table.row(&[name]));
                table
            })
            .map_err(|error| error.to_string())
        };
        assert_eq!(find("web"), Ok("web"));
        assert_eq!(find("wo"), Ok("worker"));
        assert_eq!(find("we").unwrap_err(), "Prefix \"we\" matched multiple jobs\n\nID\nweb\nweb2\n");
        assert_eq!(find("x").unwrap_err(), "No job(s) with prefix or ID \"x\" found");
    }

    #[test]
    fn an_id_prefix_of_odd_length_is_sent_even_and_compared_whole() {
        let client = Client::new(tarpan_client::Settings::default()).unwrap();
        let prefix = IdPrefix::new("node", "0A1B2C3D-4e5").unwrap();
        assert!(prefix.filter_request(client.nodes()).url().unwrap().ends_with("?prefix=0a1b2c3d-4e"));
        assert!(prefix.starts(&"0a1b2c3d-4e5f") && !prefix.starts(&"0a1b2c3d-4e6f"));
        assert!(["", "a", "-", "web", "éé"].iter().all(|text| IdPrefix::new("node", text).is_err()));
    }
}

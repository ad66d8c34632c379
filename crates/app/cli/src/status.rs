//! `status`: finds out what kind of thing an id names, and shows it.

use anyhow::{Result, bail};
use tarpan_client::Client;

use crate::{alloc, deployment, eval, job, node, output};

/// The kinds that have a status, by the names that a search gives them.
const KINDS: [&str; 5] = ["jobs", "allocs", "nodes", "evals", "deployment"];

/// List jobs, or show the job, allocation, node, evaluation or deployment that an ID names
#[derive(clap::Args)]
pub(crate) struct Status {
    /// Print whole IDs and times
    #[arg(long)]
    verbose: bool,
    /// Any ID, or the start of it
    identifier: Option<String>,
}

impl Status {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self { verbose, identifier } = self;
        let Some(prefix) = identifier else { return job::Status::of(None, verbose).run(client).await };
        let mut found = client.search(&prefix).read().await?.matches;
        found.iter_mut().for_each(|(_, ids)| ids.retain(|id| id.starts_with(&prefix)));
        found.retain(|kind, ids| KINDS.contains(&kind.as_str()) && !ids.is_empty());
        if found.values().any(|ids| ids.contains(&prefix)) {
            found.retain(|_, ids| ids.contains(&prefix));
        }
        // Within one kind, that kind's own command lists the matches.
        match found.keys().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => bail!("Unable to locate any resource with prefix or ID {prefix:?}"),
            ["jobs"] => job::Status::of(Some(prefix), verbose).run(client).await,
            ["allocs"] => alloc::Status::of(prefix, verbose).run(client).await,
            ["nodes"] => node::Status::of(prefix, verbose).run(client).await,
            ["evals"] => eval::Status::of(prefix, verbose).run(client).await,
            ["deployment"] => deployment::Status::of(prefix, verbose).run(client).await,
            _ => {
                let lists: String =
                    found.iter().map(|(kind, ids)| format!("\n{kind}: {}", output::listed(ids))).collect();
                bail!("Multiple matches found for {prefix:?}{lists}")
            }
        }
    }
}

//! `status`: finds out what kind of thing an id names, and shows it.

use anyhow::{Result, bail};
use tarpan_client::Client;

use crate::{alloc, deployment, eval, job, node, output};

/// The kinds that have a status.
#[derive(Clone, Copy)]
pub(crate) enum RecordKind {
    Job,
    Allocation,
    Node,
    Evaluation,
    Deployment,
}

/// By the names that a search gives them.
const KINDS: [(&str, RecordKind); 5] = [
    ("jobs", RecordKind::Job),
    ("allocs", RecordKind::Allocation),
    ("nodes", RecordKind::Node),
    ("evals", RecordKind::Evaluation),
    ("deployment", RecordKind::Deployment),
];

/// List jobs, or show the job, allocation, node, evaluation or deployment that an ID names
#[derive(clap::Args)]
pub(crate) struct Status {
    /// Print whole IDs and times
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// Any ID, or the start of it
    identifier: Option<String>,
}

impl Status {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self { verbose, ui, identifier } = self;
        if ui.is_set() {
            ui.open(client, &crate::ui::page_of(client, identifier.as_deref()).await?).await;
        }
        let Some(prefix) = identifier else { return job::Status::of(None, verbose).run(client).await };
        match kind_of(client, &prefix).await? {
            RecordKind::Job => job::Status::of(Some(prefix), verbose).run(client).await,
            RecordKind::Allocation => alloc::Status::of(prefix, verbose).run(client).await,
            RecordKind::Node => node::Status::of(prefix, verbose).run(client).await,
            RecordKind::Evaluation => eval::Status::of(prefix, verbose).run(client).await,
            RecordKind::Deployment => deployment::Status::of(prefix, verbose).run(client).await,
        }
    }
}

/// Several matches of one kind are left for that kind's own lookup, which lists them.
pub(crate) async fn kind_of(client: &Client, prefix: &str) -> Result<RecordKind> {
    let kind = |name: &str| KINDS.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind);
    let mut found = client.search(prefix).read().await?.matches;
    found.iter_mut().for_each(|(_, ids)| ids.retain(|id| id.starts_with(prefix)));
    found.retain(|name, ids| kind(name).is_some() && !ids.is_empty());
    let is_exact = |ids: &Vec<String>| ids.iter().any(|id| id == prefix);
    if found.values().any(is_exact) {
        found.retain(|_, ids| is_exact(ids));
    }
    match found.keys().filter_map(|name| kind(name)).collect::<Vec<_>>()[..] {
        [] => bail!("Unable to locate any resource with prefix or ID {prefix:?}"),
        [kind] => Ok(kind),
        _ => {
            let lists: String = found.iter().map(|(kind, ids)| format!("\n{kind}: {}", output::listed(ids))).collect();
            bail!("Multiple matches found for {prefix:?}{lists}")
        }
    }
}

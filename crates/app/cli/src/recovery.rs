//! `operator recovery`: what differs between the servers' state and the nodes, and deciding about it.

use anyhow::{Result, bail, ensure};
use tarpan_client::Client;
use tarpan_wire::recovery::{AcceptRequest, Recovery, ReleaseRequest, Stranger, Unsettled};

use crate::command::SUCCESS;
use crate::output::{self, Format, Page, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the nodes that take no orders, and the jobs that a restore has left to decide
    Status {
        #[command(flatten)]
        format: Format,
    },
    /// Have nodes of another cluster, or of a later state of this one, follow these servers
    ///
    /// They keep what they run, as after a restore.
    Accept {
        /// Every node that the status lists as a stranger
        #[arg(long, conflicts_with = "nodes")]
        all: bool,
        /// Names, or prefixes of ids
        #[arg(required_unless_present = "all", value_name = "node")]
        nodes: Vec<String>,
    },
    /// Leave jobs to the scheduler: held work runs, and an unknown job is kept
    ///
    /// To drop one instead, use `tarpan job stop`.
    Release {
        /// Every job that the status lists as held or unknown, in all namespaces
        #[arg(long, conflicts_with = "jobs")]
        all: bool,
        #[arg(required_unless_present = "all", value_name = "job")]
        jobs: Vec<String>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::Status { format } if format.is_machine_readable() => {
                format.print_response(client.recovery().answering()).await
            }
            Self::Status { .. } => show(&client.recovery().read().await?),
            Self::Accept { all, nodes } => {
                let listed = client.recovery().read().await?.strangers;
                ensure!(!listed.is_empty(), "no node is waiting to be accepted");
                let chosen = if all {
                    listed.iter().filter(|node| !node.needs_token).map(Ok).collect()
                } else {
                    choose(&listed, &nodes)
                };
                let node_ids = chosen.into_iter().map(|it| it.map(|it| it.id)).collect::<Result<_>>()?;
                for node in client.accept_nodes(&AcceptRequest { node_ids }).read().await? {
                    output::done(&format!("Node {:?} follows these servers when it next dials", node.name))?;
                }
                Ok(SUCCESS)
            }
            Self::Release { all, jobs } => {
                let listed = if all { client.recovery().read().await?.jobs } else { Vec::new() };
                let listed = listed.into_iter().filter(|job| job.state != Unsettled::Surplus);
                let listed = listed.map(|job| ReleaseRequest { job_id: job.id, namespace: Some(job.namespace) });
                let named = jobs.into_iter().map(|job| ReleaseRequest { job_id: job.into(), namespace: None });
                for job in listed.chain(named) {
                    client.release_job(&job).send().await?;
                    output::done(&format!("Job {:?} is released", job.job_id))?;
                }
                Ok(SUCCESS)
            }
        }
    }
}

fn choose<'a>(listed: &'a [Stranger], names: &[String]) -> Vec<Result<&'a Stranger>> {
    let find = |name: &String| {
        let matches = listed.iter().filter(|it| it.name == *name || it.id.to_string().starts_with(name.as_str()));
        match matches.collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            [] => bail!("no node {name:?} is waiting to be accepted"),
            _ => bail!("{name:?} matches several nodes; give more of the id"),
        }
    };
    names.iter().map(find).collect()
}

fn show(recovery: &Recovery) -> Result<u8> {
    let mut page = Page::default();
    let scheduling = if recovery.gathering { "waits for the nodes to say what they run" } else { "goes on" };
    page.fields(&[
        ("Cluster ID", recovery.cluster_id.to_string()),
        ("Format", recovery.format.to_string()),
        ("Scheduling", scheduling.to_owned()),
    ]);
    for node in &recovery.strangers {
        page.gap().line(format!("Node {:?} ({}) takes no orders: {}.", node.name, node.id.short(), node.reason));
        let first = if node.needs_token { "give it a join token, and " } else { "" };
        page.line(format!("{}; or {first}run `tarpan operator recovery accept {}`.", node.remedy, node.id.short()));
    }
    if !recovery.awaited.is_empty() {
        let mut table = Table::new(&["Node ID", "Name"]);
        recovery.awaited.iter().for_each(|node| table.row(&[&node.id.short(), &node.name]));
        page.gap().line("These nodes have not said what they run:").table(&table);
    }
    if !recovery.jobs.is_empty() {
        let mut table = Table::new(&["Job ID", "Namespace", "State", "Held", "Surplus"]);
        for job in &recovery.jobs {
            table.row(&[&job.id, &job.namespace, &job.state.as_str(), &job.held, &job.surplus.len()]);
        }
        page.gap().table(&table).gap();
        page.line(
            "Run or keep a job with `tarpan operator recovery release JOB`, or drop it with `tarpan job stop JOB`.",
        );
    }
    if recovery.strangers.is_empty() && recovery.awaited.is_empty() && recovery.jobs.is_empty() {
        page.gap().line("Nothing is left to decide");
    }
    page.finish()
}

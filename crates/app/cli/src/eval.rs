//! `eval`: the scheduler's decisions.

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_model::eval::EvalStatus;
use tarpan_wire::eval::Evaluation;

use crate::output::{self, Format, Page, Paging, Table};
use crate::progress::{self, ProgressStyle, Until};
use crate::{alloc, input, lookup};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List evaluations, newest first
    List {
        /// Only this job's
        #[arg(long)]
        job: Option<String>,
        /// Only those that are pending, blocked, complete, failed or canceled
        #[arg(long)]
        status: Option<EvalStatus>,
        /// Print whole IDs
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
    },
    Status(Status),
    /// Delete evaluations, to clear a backlog
    ///
    /// Pause the scheduler first, with: tarpan operator scheduler set-config -pause-eval-broker=true
    Delete {
        /// Delete all that match, such as 'Status == "pending"'
        #[arg(long, value_name = "expression", conflicts_with = "evaluation")]
        filter: Option<String>,
        /// Do not ask first
        #[arg(long)]
        yes: bool,
        /// An evaluation's ID, or the start of it
        evaluation: Option<String>,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::List { job, status, verbose, paging, format } => {
                let list = client.evaluations().param("reverse", true).optional("job", job).optional("status", status);
                let reply = paging.fetch(list.answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                Page::default().table_or(&table(&reply.json::<Vec<_>>()?, verbose, &[]), "No evals found").finish()
            }
            Self::Status(status) => status.run(client).await,
            Self::Delete { filter: Some(filter), yes, .. } => {
                let client = lookup::across_namespaces(client);
                if !yes {
                    let count = client.count_evaluations().param("filter", &filter).read().await?.count;
                    if !input::confirm(&format!("Delete {}?", output::counted(count, "evaluation")))? {
                        return output::done("Cancelling eval deletion");
                    }
                }
                deleted(client.delete_evaluations(&[], &filter).read().await?.count)
            }
            Self::Delete { evaluation, .. } => {
                let (client, eval) =
                    lookup::evaluation(client, &evaluation.context("name an evaluation, or give -filter")?).await?;
                deleted(client.delete_evaluations(&[eval.id], "").read().await?.count)
            }
        }
    }
}

fn deleted(count: usize) -> Result<u8> {
    output::done(&format!("Successfully deleted {}", output::counted(count, "evaluation")))
}

/// Show an evaluation, with what it placed and what it could not
#[derive(Default, clap::Args)]
pub(crate) struct Status {
    /// Follow it to its end, as job run does
    #[arg(long, conflicts_with_all = ["json", "template"])]
    monitor: bool,
    /// Print whole IDs and times
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    /// An evaluation's ID, or the start of it
    evaluation: String,
}

impl Status {
    pub fn of(evaluation: String, verbose: bool) -> Self {
        Self { evaluation, verbose, ..Self::default() }
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, eval) = lookup::evaluation(client, &self.evaluation).await?;
        let verbose = self.verbose;
        if self.monitor {
            return progress::follow(&client, eval.id, Until::Deployed, ProgressStyle::new(verbose)).await;
        }
        let request = client.evaluation(eval.id).param("related", true);
        if self.format.is_machine_readable() {
            return self.format.print_response(request.answering()).await;
        }
        let (eval, allocs) = tokio::try_join!(request.read(), client.evaluation_allocations(eval.id).read())?;
        let description = Some(eval.status_description.as_str()).filter(|text| !text.is_empty());
        let mut fields = vec![
            ("ID", output::id(&eval.id, verbose)),
            ("Create Time", output::when(eval.create_time, verbose)),
            ("Modify Time", output::when(eval.modify_time, verbose)),
            ("Status", eval.status.to_string()),
            ("Status Description", description.unwrap_or(eval.status.as_str()).to_owned()),
            ("Type", eval.kind.to_string()),
            ("TriggeredBy", eval.triggered_by.to_string()),
            ("Job ID", eval.job_id.to_string()),
            ("Namespace", eval.namespace.to_string()),
        ];
        fields.extend(eval.node_id.map(|node| ("Node ID", output::id(&node, verbose))));
        fields.extend([("Priority", eval.priority.to_string()), ("Placement Failures", failures(&eval).to_owned())]);
        fields.extend(eval.wait_until.map(|time| ("Wait Until", output::time(time.0))));
        fields.extend((!eval.waiting_for.is_empty()).then(|| ("Waiting For Jobs", output::listed(&eval.waiting_for))));
        fields.extend([
            ("Previous Eval", output::optional_id(eval.previous_eval, verbose)),
            ("Next Eval", output::optional_id(eval.next_eval, verbose)),
            ("Blocked Eval", output::optional_id(eval.blocked_eval, verbose)),
        ]);
        let mut page = Page::default();
        page.fields(&fields);
        if !eval.related_evals.is_empty() {
            page.heading("Related Evaluations").table(&table(&eval.related_evals, verbose, &["Job ID", "Namespace"]));
        }
        if !allocs.is_empty() {
            page.heading("Placed Allocations").table(&alloc::table(allocs.iter().collect(), verbose));
        }
        if !eval.failed_tg_allocs.is_empty() {
            page.heading("Failed Placements");
        }
        for (group, metrics) in &eval.failed_tg_allocs {
            page.indented("", &progress::explain_failure(group, metrics));
        }
        page.finish()
    }
}

fn failures(eval: &Evaluation) -> &'static str {
    match eval.status {
        EvalStatus::Blocked => "N/A - In Progress",
        _ if eval.failed_tg_allocs.is_empty() => "false",
        _ => "true",
    }
}

pub(crate) fn table(evals: &[Evaluation], verbose: bool, hidden: &[&str]) -> Table {
    let header = ["ID", "Priority", "Triggered By", "Job ID", "Namespace", "Node ID", "Status", "Placement Failures"];
    let mut table = Table::without(&header, hidden);
    for eval in evals {
        let (id, node) = (output::id(&eval.id, verbose), output::optional_id(eval.node_id, verbose));
        let Evaluation { priority, triggered_by, job_id, namespace, status, .. } = eval;
        table.row(&[&id, priority, triggered_by, job_id, namespace, &node, status, &failures(eval)]);
    }
    table
}

//! `job status`: all jobs in a list, or one in detail.

use anyhow::Result;
use serde_json::{Value, json};
use tarpan_client::Client;
use tarpan_model::eval::EvalStatus;
use tarpan_model::time::Timestamp;
use tarpan_wire::eval::Evaluation;
use tarpan_wire::job::{Job, JobAction, JobSummary};

use crate::output::{self, Format, Page, Table};
use crate::progress::explain_failure;
use crate::{alloc, deployment, eval, lookup};

/// List jobs, or show one with its allocations
#[derive(Default, clap::Args)]
pub(crate) struct Status {
    /// Show only the job's own fields
    #[arg(long)]
    short: bool,
    /// Also list its evaluations
    #[arg(long)]
    evals: bool,
    /// Also list the allocations of an earlier job that had this ID
    #[arg(long)]
    all_allocs: bool,
    /// Print whole IDs and times, and list the evaluations
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// A job's ID, or the start of it
    job: Option<String>,
}

impl Status {
    pub fn of(job: Option<String>, verbose: bool) -> Self {
        Self { job, verbose, ..Self::default() }
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        let Some(prefix) = &self.job else {
            self.ui.open(client, "jobs").await;
            return self.list(client).await;
        };
        let (client, job) = &lookup::job(client, prefix).await?;
        self.ui.open_job(client, &job.id).await;
        if self.format.is_machine_readable() {
            return self.format.print(&json!([self.as_json(client, &job.id).await?]));
        }
        let mut page = overview(job);
        if self.short {
            return page.finish();
        }
        let summary = client.job_summary(&job.id).read().await?;
        if job.is_parent() {
            children(client, job, &summary, &mut page).await?;
        } else {
            self.work(client, job, &summary, &mut page).await?;
        }
        page.finish()
    }

    async fn list(&self, client: &Client) -> Result<u8> {
        let jobs = client.jobs().read().await?;
        if !self.format.is_machine_readable() {
            return Page::default().table_or(&super::table(&jobs, client), "No running jobs").finish();
        }
        let mut all = Vec::new();
        for job in jobs {
            all.push(self.as_json(&client.in_namespace(&job.namespace), &job.id).await?);
        }
        self.format.print(&all.into())
    }

    async fn as_json(&self, client: &Client, id: &str) -> Result<Value> {
        let allocs: Value = client.job_allocations(id).param("all", self.all_allocs).answering().read().await?;
        let evals: Value = client.job_evaluations(id).answering().read().await?;
        let deployment: Value = client.latest_deployment(id).answering().read().await?;
        let summary: Value = client.job_summary(id).answering().read().await?;
        Ok(json!({"Allocations": allocs, "Evaluations": evals, "LatestDeployment": deployment, "Summary": summary}))
    }

    async fn work(&self, client: &Client, job: &Job, summary: &JobSummary, page: &mut Page) -> Result<()> {
        let (allocs, mut evals, latest) = tokio::try_join!(
            client.job_allocations(&job.id).param("all", self.all_allocs).read(),
            client.job_evaluations(&job.id).read(),
            client.latest_deployment(&job.id).read(),
        )?;
        let mut table =
            Table::new(&["Task Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"]);
        for (name, n) in &summary.summary {
            table.row(&[name, &n.queued, &n.starting, &n.running, &n.failed, &n.complete, &n.lost, &n.unknown]);
        }
        page.heading("Summary").table(&table);

        evals.sort_by_key(|eval| std::cmp::Reverse(eval.create_index));
        if self.evals || self.verbose {
            page.heading("Evaluations").table(&eval::table(&evals, self.verbose, &["Job ID", "Namespace", "Node ID"]));
        }
        placement_blockers(&evals, page);
        let mut delayed = Table::new(&["Eval ID", "Eval Time"]);
        for eval in evals.iter().filter(|eval| eval.status == EvalStatus::Pending) {
            if let Some(time) = eval.wait_until {
                delayed.row(&[&output::id(&eval.id, self.verbose), &output::when(time.0, self.verbose)]);
            }
        }
        if !delayed.is_empty() {
            page.heading("Future Rescheduling Attempts").table(&delayed);
        }
        if let Some(latest) = latest {
            let described = deployment::describe(&latest, self.verbose, &["Job ID", "Job Version"]);
            page.heading("Latest Deployment").indented("", &described);
        }
        let mut actions = Table::new(&["Action Name", "Task Group", "Task"]);
        for action in JobAction::all_of(job) {
            actions.row(&[&action.name, &action.task_group_name, &action.task_name]);
        }
        if !actions.is_empty() {
            page.heading("Actions").table(&actions);
        }
        let allocs = alloc::table(allocs.iter().collect(), self.verbose);
        page.heading("Allocations").table_or(&allocs, "No allocations placed");
        Ok(())
    }
}

fn overview(job: &Job) -> Page {
    let mut fields = vec![
        ("ID", job.id.to_string()),
        ("Name", job.name.clone()),
        ("Submit Date", output::time(job.submit_time)),
        ("Type", job.kind.to_string()),
        ("Priority", job.priority.to_string()),
        ("Datacenters", job.datacenters.join(",")),
        ("Namespace", job.namespace.to_string()),
        ("Node Pool", job.node_pool.to_string()),
        ("Status", super::status(job.state.status.as_str(), job.stop)),
        ("Periodic", job.periodic.is_some().to_string()),
        ("Parameterized", job.is_parameterized().to_string()),
    ];
    if !job.depends_on.is_empty() {
        fields.push(("Depends On", output::listed(job.depends_on.iter().map(|dependency| &dependency.job))));
    }
    if job.periodic.is_some() {
        fields.push(("Next Periodic Launch", next_launch(job).unwrap_or_default()));
    }
    let mut page = Page::default();
    page.fields(&fields);
    page
}

/// What keeps allocations from being placed now. `evals` are newest first.
fn placement_blockers(evals: &[Evaluation], page: &mut Page) {
    let Some(blocked) = evals.iter().find(|eval| eval.status == EvalStatus::Blocked) else { return };
    if !blocked.waiting_for.is_empty() {
        page.heading("Waiting For Jobs").line(output::listed(&blocked.waiting_for));
    } else if let Some(eval) = [blocked].into_iter().chain(evals).find(|eval| !eval.failed_tg_allocs.is_empty()) {
        page.heading("Placement Failure");
        for (group, metrics) in &eval.failed_tg_allocs {
            page.indented("", &explain_failure(group, metrics));
        }
    }
}

async fn children(client: &Client, job: &Job, summary: &JobSummary, page: &mut Page) -> Result<()> {
    let (summary_heading, heading, if_empty) = match &job.parameterized_job {
        Some(parameters) => {
            page.heading("Parameterized Job").fields(&[
                ("Payload", parameters.payload.to_string()),
                ("Required Metadata", parameters.meta_required.join(", ")),
                ("Optional Metadata", parameters.meta_optional.join(", ")),
            ]);
            ("Parameterized Job Summary", "Dispatched Jobs", "No dispatched instances of parameterized job found")
        }
        None => ("Children Job Summary", "Previously Launched Jobs", "No instances of periodic job found"),
    };
    let mut counts = Table::new(&["Pending", "Running", "Dead"]);
    counts.row(&[&summary.children.pending, &summary.children.running, &summary.children.dead]);
    let mut launched = Table::new(&["ID", "Status"]);
    for child in client.jobs().param("prefix", format!("{}/", job.id)).read().await? {
        if child.parent_id == job.id {
            launched.row(&[&child.id, &child.status]);
        }
    }
    page.heading(summary_heading).table(&counts).heading(heading).table_or(&launched, if_empty);
    Ok(())
}

/// `None` if the job will not launch again.
pub(super) fn next_launch(job: &Job) -> Option<String> {
    let periodic = job.periodic.as_ref().filter(|periodic| periodic.enabled && !job.stop && !job.is_parameterized())?;
    tarpan_model::cron::next_launch(periodic, Timestamp::now()).ok()?.map(upcoming)
}

pub(super) fn upcoming(time: Timestamp) -> String {
    format!("{} ({})", output::time(time), output::when(time, false))
}

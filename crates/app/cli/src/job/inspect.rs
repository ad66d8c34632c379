//! `job inspect`, `job allocs` and `job deployments`: the records of one job.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tarpan_client::Client;

use crate::command::SUCCESS;
use crate::output::{self, Format, Page, Tone};
use crate::{alloc, deployment, lookup};

/// Print a job as the servers hold it
#[derive(clap::Args)]
pub(crate) struct Inspect {
    /// An earlier version
    #[arg(long, value_name = "number")]
    version: Option<u64>,
    /// Print the file that it was submitted as
    #[arg(long, conflicts_with_all = ["json", "template"])]
    hcl: bool,
    /// With -hcl, also print the values of its variables, on standard error
    #[arg(long, requires = "hcl")]
    with_vars: bool,
    #[command(flatten)]
    format: Format,
    /// A job's ID, or the start of it
    job: Option<String>,
}

impl Inspect {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let prefix = match &self.job {
            None if self.format.is_machine_readable() => {
                return self.format.print_response(client.jobs().answering()).await;
            }
            job => job.as_ref().context("name a job, or add -json to list all")?,
        };
        let (client, job) = lookup::job(client, prefix).await?;
        let version = self.version.unwrap_or(job.version);
        if self.hcl {
            let submission = client.job_submission(&job.id, version).find().await?;
            let submission =
                submission.with_context(|| format!("no file was kept for version {version} of the job"))?;
            if self.with_vars {
                let mut page = Page::default();
                page.paragraph(Tone::Plain, &submission.variables);
                for (name, value) in &submission.variable_flags {
                    page.line(format!("{name} = {}", Value::from(value.as_str())));
                }
                page.gap().show_on_stderr();
            }
            return output::document(&submission.source).map(|()| SUCCESS);
        }
        let value = match self.version {
            None => client.job(&job.id).answering().read().await?,
            Some(version) => {
                let history: Value = client.job_versions(&job.id).answering().read().await?;
                let found =
                    history["Versions"].as_array().and_then(|all| all.iter().find(|it| it["Version"] == version));
                found.cloned().ok_or_else(|| anyhow!("job {:?} has no version {version}", job.id))?
            }
        };
        self.format.print(&if self.format.is_machine_readable() { value } else { json!({"Job": value}) })
    }
}

/// List a job's allocations
#[derive(clap::Args)]
pub(crate) struct Allocs {
    /// Also those of an earlier job that had this ID
    #[arg(long)]
    all: bool,
    /// Print whole IDs and times
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    job: String,
}

impl Allocs {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let request = client.job_allocations(&job.id).param("all", self.all);
        if self.format.is_machine_readable() {
            return self.format.print_response(request.answering()).await;
        }
        let table = alloc::table(request.read().await?.iter().collect(), self.verbose);
        Page::default().table_or(&table, "No allocations placed").finish()
    }
}

/// List a job's deployments
#[derive(clap::Args)]
pub(crate) struct Deployments {
    /// Show only the latest, at length
    #[arg(long)]
    latest: bool,
    /// Also those of an earlier job that had this ID
    #[arg(long)]
    all: bool,
    /// Print whole IDs
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    job: String,
}

impl Deployments {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let (latest, all) = (client.latest_deployment(&job.id), client.job_deployments(&job.id).param("all", self.all));
        if self.format.is_machine_readable() {
            return self.format.print_response(if self.latest { latest.answering() } else { all.answering() }).await;
        }
        if !self.latest {
            let mut deployments = all.read().await?;
            deployments.reverse();
            let table = deployment::table(&deployments, self.verbose);
            return Page::default().table_or(&table, "No deployments found").finish();
        }
        match latest.read().await? {
            Some(latest) => deployment::describe(&latest, self.verbose, &[]).finish(),
            None => output::done("No deployment found"),
        }
    }
}

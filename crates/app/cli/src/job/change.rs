//! `job stop`, `start`, `eval` and `promote`: changes to a job that need no file.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tarpan_client::Client;
use tarpan_wire::job::{EvalOptions, EvaluateRequest, RegisterRequest};

use super::run::warn_and_take_eval;
use crate::command::SUCCESS;
use crate::progress::{MonitorOptions, Until};
use crate::{input, lookup, output};

/// Stop jobs
///
/// A stopped job stays listed until it is collected, and job start runs it again.
#[derive(clap::Args)]
pub(crate) struct Stop {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Forget the job at once, with its history
    #[arg(long)]
    purge: bool,
    /// Stop it in all its regions. A job has only one here
    #[arg(long = "global")]
    _global: bool,
    /// Do not wait out any shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// The evaluation's priority, in place of the job's
    #[arg(long, value_name = "priority")]
    eval_priority: Option<u32>,
    /// Do not ask when only the start of an ID was given
    #[arg(long)]
    yes: bool,
    #[arg(required = true)]
    job: Vec<String>,
}

impl Stop {
    /// A job that cannot be stopped does not keep the others from being stopped.
    pub async fn run(self, client: &Client) -> Result<u8> {
        let mut worst = SUCCESS;
        for job in &self.job {
            worst = worst.max(self.stop(client, job).await.unwrap_or_else(|error| output::report_as(&error, 1)));
        }
        Ok(worst)
    }

    async fn stop(&self, client: &Client, prefix: &str) -> Result<u8> {
        let (client, job) = lookup::job(client, prefix).await?;
        if job.id != prefix && !self.yes && !input::confirm(&format!("Stop job {:?}?", job.id))? {
            return output::done("Cancelling job stop");
        }
        let request = client.stop_job(&job.id).param("purge", self.purge).optional("eval_priority", self.eval_priority);
        match warn_and_take_eval(request.param("no_shutdown_delay", self.no_shutdown_delay).read().await?) {
            Some(eval) if self.monitoring.detach => output::done(&eval.to_string()),
            None if !self.monitoring.detach => output::done(&format!("Job {:?} stopped", job.id)),
            eval => self.monitoring.follow(&client, eval, Until::Scheduled).await,
        }
    }
}

/// Run a stopped job again
#[derive(clap::Args)]
pub(crate) struct Start {
    #[command(flatten)]
    monitoring: MonitorOptions,
    job: String,
}

impl Start {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        ensure!(job.stop, "job {:?} has not been stopped; its status is {}", job.id, job.state.status);
        let mut written: tarpan_model::job::Object = client.job(&job.id).answering().read().await?;
        written.insert("Stop".into(), Value::Bool(false));
        let request = RegisterRequest {
            job: written.into(),
            submission: client.job_submission(&job.id, job.version).find().await?,
            enforce_index: true,
            job_modify_index: job.job_modify_index,
            ..RegisterRequest::default()
        };
        let eval = warn_and_take_eval(client.register_job(&request).read().await?);
        if self.monitoring.detach || eval.is_none() {
            output::print_line("Job registration successful")?;
        }
        self.monitoring.follow(&client, eval, Until::Deployed).await
    }
}

/// Have the scheduler look at a job again
#[derive(clap::Args)]
pub(crate) struct Eval {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Replace failed allocations now, even if their reschedule policy would not
    #[arg(long)]
    force_reschedule: bool,
    job: String,
}

impl Eval {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let eval_options = EvalOptions { force_reschedule: self.force_reschedule };
        match warn_and_take_eval(
            client.evaluate_job(&EvaluateRequest { job_id: job.id.clone(), eval_options }).read().await?,
        ) {
            Some(eval) if self.monitoring.detach => {
                output::done(&format!("Created eval ID: {:?}", output::id(&eval, self.monitoring.verbose)))
            }
            eval => self.monitoring.follow(&client, eval, Until::Scheduled).await,
        }
    }
}

/// Promote the canaries of a job's latest deployment
#[derive(clap::Args)]
pub(crate) struct Promote {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Promote only this group. May be repeated
    #[arg(long)]
    group: Vec<String>,
    job: String,
}

impl Promote {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let latest = client.latest_deployment(&job.id).read().await?;
        let latest = latest.with_context(|| format!("job {:?} has no deployment to promote", job.id))?;
        crate::deployment::promote(&client, latest.id, &self.group, self.monitoring).await
    }
}

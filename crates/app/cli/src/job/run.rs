//! `job run`: registers a job, and monitors its evaluation and deployment.

use anyhow::{Context, Result, ensure};
use tarpan_client::Client;
use tarpan_model::id::{EvalId, JobKey};
use tarpan_model::job::JobType;
use tarpan_wire::job::{JobWritten, RegisterRequest};

use super::status::next_launch;
use super::{JobFile, JobOptions};
use crate::command::SUCCESS;
use crate::output;
use crate::progress::{self, MonitorOptions, ProgressStyle, Until};

/// Run a new job, or update one
///
/// Follows the job until it is placed and its deployment has ended; Ctrl-C stops only the following. Exits with 0 if
/// all went well, 2 if some allocations found no node, and 1 for an error or a failed deployment.
#[derive(clap::Args)]
pub(crate) struct Run {
    #[command(flatten)]
    options: JobOptions,
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Follow a batch job to its end, print its tasks' output, and exit with 1 if it failed
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
    /// Print the job as JSON, and contact no agent
    #[arg(long)]
    output: bool,
    /// Register only if the job's modify index is this, as job plan printed it. 0 means that it must not exist
    #[arg(long, value_name = "index")]
    check_index: Option<u64>,
    /// Keep the counts that the job's groups have now
    #[arg(long)]
    preserve_counts: bool,
    /// Keep the resources that the job's tasks have now
    #[arg(long)]
    preserve_resources: bool,
    /// The evaluation's priority, in place of the job's
    #[arg(long, value_name = "priority")]
    eval_priority: Option<u32>,
    /// Override Sentinel's policies. There are none here, so no job needs it
    #[arg(long = "policy-override")]
    _policy_override: bool,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// A job file, or - for standard input
    path: String,
}

impl Run {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let file = self.options.load(&self.path).await?;
        if self.output {
            return output::raw(tarpan_jobspec::to_output(&file.job).as_bytes()).map(|()| SUCCESS);
        }
        if self.wait {
            let is_batch = file.text("Type").and_then(|kind| kind.parse().ok()).is_some_and(JobType::is_batch);
            ensure!(is_batch, "-wait is for batch and sysbatch jobs; any other is followed until it is deployed");
            ensure!(!file.has("Periodic"), "a periodic job never ends; use 'job periodic force -wait' for one launch");
            ensure!(!file.has("ParameterizedJob"), "a parameterized job never ends; use 'job dispatch -wait'");
        }
        let request = RegisterRequest {
            enforce_index: self.check_index.is_some(),
            job_modify_index: self.check_index.unwrap_or(0),
            preserve_counts: self.preserve_counts,
            preserve_resources: self.preserve_resources,
            eval_priority: self.eval_priority.unwrap_or(0),
            ..RegisterRequest::default()
        };
        let submitted = register(client, &file, request).await?;
        let client = &file.namespaced_client(client);
        self.ui.open_job(client, file.id()).await;
        if self.monitoring.detach || submitted.eval.is_none() {
            submitted.announce(client).await?;
        }
        self.monitoring.follow(client, submitted.eval, if self.wait { Until::Finished } else { Until::Deployed }).await
    }
}

/// A job that the servers have accepted.
#[derive(Debug)]
pub struct Submitted {
    key: JobKey,
    is_periodic: bool,
    /// A job that only launches others has none.
    eval: Option<EvalId>,
}

/// Registers the job, and prints any warnings.
pub async fn submit(client: &Client, file: &JobFile) -> Result<Submitted> {
    register(client, file, RegisterRequest::default()).await
}

async fn register(client: &Client, file: &JobFile, options: RegisterRequest) -> Result<Submitted> {
    let client = file.namespaced_client(client);
    let request = RegisterRequest { job: file.job.clone(), submission: Some(file.submission.clone()), ..options };
    let written = file.with_region(client.register_job(&request)).read().await;
    let written = written.with_context(|| format!("cannot submit job {:?}", file.id()))?;
    let key = JobKey::new(client.namespace().unwrap_or_default(), file.id());
    Ok(Submitted { key, is_periodic: file.has("Periodic"), eval: warn_and_take_eval(written) })
}

/// Prints the servers' warnings, and gives the evaluation to follow.
pub(super) fn warn_and_take_eval(written: JobWritten) -> Option<EvalId> {
    show_warnings(&written.warnings);
    written.eval_id
}

pub(super) fn show_warnings(warnings: &str) {
    if !warnings.is_empty() {
        output::Page::default()
            .paragraph(output::Tone::Warning, &format!("Job Warnings:\n{warnings}"))
            .gap()
            .show_on_stderr();
    }
}

impl Submitted {
    /// Prints plain lines until the job is placed and deployed, and gives the exit code of `job run`. Tasks'
    /// events are left to [`crate::follow_logs`].
    pub async fn follow(&self, client: &Client) -> Result<u8> {
        let client = &client.in_namespace(&self.key.namespace);
        let style = ProgressStyle { verbose: false, live: false, events: false };
        match self.eval {
            Some(eval) => progress::follow(client, eval, Until::Deployed, style).await,
            None => self.announce(client).await.map(|()| SUCCESS),
        }
    }

    async fn announce(&self, client: &Client) -> Result<()> {
        output::print_line("Job registration successful")?;
        if self.is_periodic
            && let Some(next) = next_launch(&client.job(&self.key.id).read().await?)
        {
            output::print_line(&format!("Approximate next launch time: {next}"))?;
        }
        Ok(())
    }
}

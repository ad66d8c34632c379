//! `job scale` and `job scaling-events`: the counts of a job's groups.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tarpan_client::Client;
use tarpan_wire::scaling::{ScaleRequest, Target};

use super::run::warn_and_take_eval;
use crate::lookup;
use crate::output::{self, Page, Table};
use crate::progress::{MonitorOptions, Until};

/// Change how many allocations a group has
///
/// The next job run sets the count to the file's again, unless it has -preserve-counts.
#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub(crate) struct Scale {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Scale only if the job's modify index is this
    #[arg(long, value_name = "index")]
    check_index: Option<u64>,
    job: String,
    /// May be left out if the job has only one
    group: Option<String>,
    count: String,
}

impl Scale {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let count = self.count.parse().ok().with_context(|| format!("{:?} is not a count", self.count))?;
        let (client, job) = lookup::job(client, &self.job).await?;
        let group = match (&self.group, job.task_groups.as_slice()) {
            (Some(name), _) => super::group_named(&job, name)?,
            (None, [only]) => only,
            (None, _) => bail!("say which group to scale, before the count: {}", super::group_names(&job)),
        };
        let request = ScaleRequest {
            count: Some(count),
            target: Target { namespace: job.namespace.clone(), job: job.id.clone(), group: group.name.clone() },
            message: "submitted from the command line".into(),
            job_modify_index: self.check_index.unwrap_or(0),
            ..ScaleRequest::default()
        };
        let eval = warn_and_take_eval(client.scale_job(&request).read().await?);
        if self.monitoring.detach || eval.is_none() {
            output::print_line("Job scale successful")?;
        }
        self.monitoring.follow(&client, eval, Until::Deployed).await
    }
}

/// List the latest changes to a job's counts
#[derive(clap::Args)]
pub(crate) struct Events {
    /// Also show each change's message and evaluation
    #[arg(long)]
    verbose: bool,
    job: String,
}

impl Events {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let groups = client.job_scale(&job.id).read().await?.task_groups;
        let mut events: Vec<_> =
            groups.iter().flat_map(|(name, group)| group.events.iter().map(move |event| (name, event))).collect();
        events.sort_by_key(|(_, event)| std::cmp::Reverse(event.time));
        let hidden: &[&str] = if self.verbose { &[] } else { &["Error", "Message", "Eval ID", "Meta"] };
        let header = ["Task Group", "Count", "PrevCount", "Error", "Message", "Eval ID", "Meta", "Date"];
        let mut table = Table::without(&header, hidden);
        for (group, event) in events {
            table.row(&[
                group,
                &event.count.map(|count| count.to_string()).unwrap_or_default(),
                &event.previous_count,
                &event.error,
                &event.message,
                &output::optional_id(event.eval_id, true),
                &Value::Object(event.meta.clone()),
                &output::time(event.time),
            ]);
        }
        Page::default().table_or(&table, "No events found").finish()
    }
}

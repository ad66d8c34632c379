//! `job dispatch` and `job periodic force`: start a child of a job.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_wire::Base64;
use tarpan_wire::job::DispatchRequest;

use super::run::warn_and_take_eval;
use crate::command::SUCCESS;
use crate::output::{self, Page};
use crate::progress::{MonitorOptions, Until};
use crate::{input, lookup};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Launch {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Follow the new job to its end, print its tasks' output, and exit with 1 if it failed
    #[arg(long, conflicts_with = "detach")]
    wait: bool,
}

impl Launch {
    fn until(self) -> Until {
        if self.wait { Until::Finished } else { Until::Scheduled }
    }
}

/// Run an instance of a parameterized job
#[derive(clap::Args)]
pub(crate) struct Dispatch {
    #[command(flatten)]
    launch: Launch,
    /// Give the instance a piece of metadata. May be repeated
    #[arg(long, value_name = "key=value", value_parser = input::pair)]
    meta: Vec<(String, String)>,
    /// Do nothing if an instance with this token exists
    #[arg(long, value_name = "token")]
    idempotency_token: Option<String>,
    /// Text to put into the instance's ID
    #[arg(long, value_name = "text")]
    id_prefix_template: Option<String>,
    /// The instance's priority, in place of the job's
    #[arg(long)]
    priority: Option<u32>,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    job: String,
    /// A file that holds the payload, or - for standard input
    payload: Option<String>,
}

impl Dispatch {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let payload = self.payload.as_deref().map(input::bytes).transpose()?.map(Base64);
        let filter = Some(r#"ParentID == "" and ParameterizedJob is not nil"#);
        let (client, job_id) = match lookup::job_where(client, &self.job, "parameterized job", filter).await {
            Ok((client, job)) => (client, job.id.clone()),
            // A token may be allowed to dispatch a job that it cannot read.
            Err(error) if error.downcast_ref().and_then(tarpan_client::Error::status) == Some(403) => {
                (client.clone(), self.job.into())
            }
            Err(error) => return Err(error),
        };
        let request = client.dispatch_job(&DispatchRequest {
            job_id,
            payload,
            meta: self.meta.into_iter().collect(),
            id_prefix_template: self.id_prefix_template.unwrap_or_default(),
            priority: self.priority.unwrap_or(0),
        });
        let child = request.optional("idempotency_token", self.idempotency_token).read().await?;
        let monitoring = self.launch.monitoring;
        let mut fields = vec![("Dispatched Job ID", child.dispatched_job_id.to_string())];
        fields.extend(child.eval_id.map(|eval| ("Evaluation ID", output::id(&eval, monitoring.verbose))));
        Page::default().fields(&fields).show()?;
        self.ui.open_job(&client, &child.dispatched_job_id).await;
        match child.eval_id {
            _ if monitoring.detach => Ok(SUCCESS),
            // The token named an instance that was dispatched before.
            None if self.launch.wait => {
                let style = crate::progress::ProgressStyle::new(monitoring.verbose);
                crate::progress::follow_batch(&client, &child.dispatched_job_id, style).await
            }
            eval => monitoring.follow(&client, eval, self.launch.until()).await,
        }
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Periodic {
    /// Launch a periodic job now, whatever its schedule
    Force {
        #[command(flatten)]
        launch: Launch,
        job: String,
    },
}

impl Periodic {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let Self::Force { launch, job } = self;
        let (client, job) = lookup::job_where(client, &job, "periodic job", Some("Periodic is not nil")).await?;
        let eval = warn_and_take_eval(client.force_launch(&job.id).read().await?);
        if launch.monitoring.detach {
            output::print_line("Force periodic successful")?;
        }
        launch.monitoring.follow(&client, eval, launch.until()).await
    }
}

//! `deployment`: watching and controlling the rollout of a job version.

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_model::id::DeploymentId;
use tarpan_wire::deployment::{Deployment, DeploymentWritten};

use crate::command::SUCCESS;
use crate::lookup;
use crate::output::{self, Format, Page, Paging, Table};
use crate::progress::{self, MonitorOptions, ProgressStyle};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List deployments, newest first
    List {
        /// Print whole IDs
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        format: Format,
    },
    Status(Status),
    /// Accept a deployment's canaries, so that the other allocations are replaced too
    Promote {
        /// Promote only this group. May be repeated
        #[arg(long)]
        group: Vec<String>,
        #[command(flatten)]
        monitoring: MonitorOptions,
        deployment: String,
    },
    /// Replace no more allocations until it is resumed
    Pause {
        /// Also show how far it has come
        #[arg(long)]
        verbose: bool,
        deployment: String,
    },
    /// Go on with a paused deployment
    Resume {
        #[command(flatten)]
        monitoring: MonitorOptions,
        deployment: String,
    },
    /// Let a deployment go on without its other regions. With one region, none waits for another
    Unblock {
        #[command(flatten)]
        monitoring: MonitorOptions,
        deployment: String,
    },
    /// Give a deployment up. With auto_revert, the last stable version comes back
    Fail {
        #[command(flatten)]
        monitoring: MonitorOptions,
        deployment: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<u8> {
        match self {
            Self::List { verbose, paging, format } => {
                let reply = paging.fetch(client.deployments().param("reverse", true).answering()).await?;
                if format.is_machine_readable() {
                    return format.print(&reply.json()?);
                }
                Page::default().table_or(&table(&reply.json::<Vec<_>>()?, verbose), "No deployments found").finish()
            }
            Self::Status(status) => status.run(client).await,
            Self::Promote { group, monitoring, deployment } => {
                let (client, deployment) = lookup::deployment(client, &deployment).await?;
                promote(&client, deployment.id, &group, monitoring).await
            }
            Self::Pause { verbose, deployment } => {
                let (client, Deployment { id, .. }) = lookup::deployment(client, &deployment).await?;
                client.pause_deployment(id, true).send().await?;
                output::print_line(&format!("Deployment \"{id}\" paused"))?;
                if verbose { describe(&client.deployment(id).read().await?, true, &[]).finish() } else { Ok(SUCCESS) }
            }
            Self::Resume { monitoring, deployment } => {
                let (client, Deployment { id, .. }) = lookup::deployment(client, &deployment).await?;
                let written = client.pause_deployment(id, false).read().await?;
                output::print_line(&format!("Deployment \"{id}\" resumed"))?;
                follow(&client, id, &written, monitoring).await
            }
            Self::Unblock { monitoring, deployment } => {
                let (client, Deployment { id, .. }) = lookup::deployment(client, &deployment).await?;
                let written = client.unblock_deployment(id).read().await?;
                output::print_line(&format!("Deployment \"{id}\" unblocked"))?;
                monitoring.follow(&client, written.eval_id, progress::Until::Deployed).await
            }
            Self::Fail { monitoring, deployment } => {
                let (client, Deployment { id, .. }) = lookup::deployment(client, &deployment).await?;
                let written = client.fail_deployment(id).read().await?;
                let reverted =
                    written.reverted_job_version.map(|version| format!(". Auto-reverted to job version {version}."));
                output::print_line(&format!("Deployment \"{id}\" failed{}", reverted.unwrap_or_default()))?;
                if monitoring.detach {
                    return monitoring.follow(&client, written.eval_id, progress::Until::Scheduled).await;
                }
                let failed = client.deployment(id).read().await?;
                let rollback =
                    progress::follow_rollback(&client, &failed, ProgressStyle::new(monitoring.verbose)).await?;
                Ok(rollback.unwrap_or(SUCCESS))
            }
        }
    }
}

pub(crate) async fn promote(
    client: &Client,
    id: DeploymentId,
    groups: &[String],
    monitoring: MonitorOptions,
) -> Result<u8> {
    let written = client.promote_deployment(id, groups).read().await?;
    follow(client, id, &written, monitoring).await
}

async fn follow(
    client: &Client,
    id: DeploymentId,
    written: &DeploymentWritten,
    monitoring: MonitorOptions,
) -> Result<u8> {
    let code = monitoring.follow(client, written.eval_id, progress::Until::Scheduled).await?;
    if monitoring.detach {
        Ok(code)
    } else {
        progress::follow_deployment(client, id, ProgressStyle::new(monitoring.verbose)).await
    }
}

/// Show how far a deployment has come
#[derive(Default, clap::Args)]
pub(crate) struct Status {
    /// Follow it to its end, and exit with 1 unless it succeeds
    #[arg(long, conflicts_with_all = ["json", "template"])]
    monitor: bool,
    /// Nomad's pause between two looks. -monitor sees each change at once, so it needs none
    #[arg(long = "wait", value_name = "duration")]
    _wait: Option<tarpan_model::time::Nanos>,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// Print whole IDs
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    /// A deployment's ID, or the start of it. Without one, -json and -t list all
    deployment: Option<String>,
}

impl Status {
    pub fn of(deployment: String, verbose: bool) -> Self {
        Self { deployment: Some(deployment), verbose, ..Self::default() }
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        let prefix = match &self.deployment {
            None if self.format.is_machine_readable() => {
                self.ui.open(client, "jobs").await;
                return self.format.print_response(client.deployments().answering()).await;
            }
            prefix => prefix.as_ref().context("name a deployment; 'tarpan deployment list' lists them")?,
        };
        let (client, deployment) = lookup::deployment(client, prefix).await?;
        self.ui.open_job(&client, &deployment.job_id).await;
        if self.format.is_machine_readable() {
            self.format.print_response(client.deployment(deployment.id).answering()).await
        } else if self.monitor {
            progress::follow_deployment(&client, deployment.id, ProgressStyle::new(self.verbose)).await
        } else {
            describe(&deployment, self.verbose, &[]).finish()
        }
    }
}

pub(crate) fn table(deployments: &[Deployment], verbose: bool) -> Table {
    let mut table = Table::new(&["ID", "Job ID", "Job Version", "Status", "Description"]);
    for it in deployments {
        table.row(&[&output::id(&it.id, verbose), &it.job_id, &it.job_version, &it.status, &it.status_description]);
    }
    table
}

/// Columns that say nothing about any group are left out, as are the fields in `hidden`.
pub(crate) fn describe(deployment: &Deployment, verbose: bool, hidden: &[&str]) -> Page {
    let mut fields = vec![
        ("ID", output::id(&deployment.id, verbose)),
        ("Job ID", deployment.job_id.to_string()),
        ("Job Version", deployment.job_version.to_string()),
        ("Status", deployment.status.to_string()),
        ("Description", deployment.status_description.clone()),
    ];
    fields.retain(|(name, _)| !hidden.contains(name));

    let (groups, mut idle) = (|| deployment.task_groups.values(), Vec::new());
    if !groups().any(|group| group.auto_revert) {
        idle.push("Auto Revert");
    }
    if groups().all(|group| group.desired_canaries == 0) {
        idle.extend(["Promoted", "Canaries"]);
    }
    if groups().all(|group| group.progress_deadline.is_zero()) {
        idle.push("Progress Deadline");
    }
    let header = [
        "Task Group",
        "Auto Revert",
        "Promoted",
        "Desired",
        "Canaries",
        "Placed",
        "Healthy",
        "Unhealthy",
        "Progress Deadline",
    ];
    let mut table = Table::without(&header, &idle);
    for (name, group) in &deployment.task_groups {
        table.row(&[
            name,
            &group.auto_revert,
            &if group.desired_canaries > 0 { group.promoted.to_string() } else { "N/A".into() },
            &group.desired_total,
            &group.desired_canaries,
            &group.placed_allocs,
            &group.healthy_allocs,
            &group.unhealthy_allocs,
            &output::optional_time(group.require_progress_by),
        ]);
    }
    let mut page = Page::default();
    page.fields(&fields).heading("Deployed").table(&table);
    page
}

//! `alloc signal`, `restart` and `stop`.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_model::id::{AllocId, TaskName};
use tarpan_model::job::JobType;
use tarpan_wire::task::{RestartRequest, SignalRequest};

use crate::command::SUCCESS;
use crate::progress::{MonitorOptions, Until};
use crate::{lookup, output};

#[derive(clap::Args)]
struct TaskSelector {
    /// Only this task, which may also be the second argument
    #[arg(long = "task", value_name = "task")]
    task_flag: Option<String>,
    /// Say what was done
    #[arg(long)]
    verbose: bool,
    /// An allocation's ID, or the start of it
    allocation: String,
    task: Option<String>,
}

impl TaskSelector {
    /// A task of `None` means all running tasks.
    async fn find(&self, client: &Client) -> Result<(Client, AllocId, Option<TaskName>)> {
        let (client, alloc) = lookup::allocation(client, &self.allocation).await?;
        let task = match self.task_flag.clone().or(self.task.clone()) {
            None => None,
            named => Some(super::task_of(&client, &alloc, named).await?.into()),
        };
        Ok((client, alloc.id, task))
    }

    fn done(&self, verb: &str, id: AllocId) -> Result<u8> {
        if self.verbose { output::done(&format!("{verb} allocation \"{id}\"")) } else { Ok(SUCCESS) }
    }
}

/// Send a signal to an allocation's tasks
#[derive(clap::Args)]
pub(crate) struct Signal {
    /// The signal's name
    #[arg(long = "s", default_value = "SIGKILL")]
    signal: String,
    #[command(flatten)]
    tasks: TaskSelector,
}

impl Signal {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, id, task) = self.tasks.find(client).await?;
        client.signal_allocation(id, &SignalRequest { task, signal: self.signal }).send().await?;
        self.tasks.done("Signalled", id)
    }
}

/// Restart an allocation's tasks where they are
#[derive(clap::Args)]
pub(crate) struct Restart {
    /// Also run the tasks again that have finished, such as prestart ones
    #[arg(long, conflicts_with_all = ["task", "task_flag"])]
    all_tasks: bool,
    #[command(flatten)]
    tasks: TaskSelector,
}

impl Restart {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, id, task_name) = self.tasks.find(client).await?;
        client.restart_allocation(id, &RestartRequest { task_name, all_tasks: self.all_tasks }).send().await?;
        self.tasks.done("Restarted", id)
    }
}

/// Stop an allocation, and have the scheduler replace it
///
/// A batch job's allocation is replaced only if its reschedule block has an attempt left.
#[derive(clap::Args)]
pub(crate) struct Stop {
    #[command(flatten)]
    monitoring: MonitorOptions,
    /// Do not wait out any shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// An allocation's ID, or the start of it
    allocation: String,
}

impl Stop {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, alloc) = lookup::allocation(client, &self.allocation).await?;
        let stop = client.stop_allocation(alloc.id).param("no_shutdown_delay", self.no_shutdown_delay);
        let stopped = stop.param("reschedule", alloc.job_type == JobType::Batch).read().await?;
        if self.monitoring.detach {
            return output::done(&stopped.eval_id.to_string());
        }
        self.monitoring.follow(&client, Some(stopped.eval_id), Until::Scheduled).await
    }
}

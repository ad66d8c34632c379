//! `alloc`: its commands, how an allocation and a task are selected, and how a list of allocations is shown.

mod control;
mod exec;
mod fs;
mod logs;
mod status;
mod tail;
mod terminal;

use anyhow::{Result, bail, ensure};
pub(crate) use exec::{Action, Exec};
pub(crate) use fs::Fs;
pub(crate) use logs::{LogStream, Logs};
pub(crate) use status::{NODE_TIMEOUT, Status, memory_used};
use tarpan_client::Client;
use tarpan_wire::alloc::{AllocStub, Allocation};

use crate::command::CommandFuture;
use crate::lookup;
use crate::output::{self, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Checks(status::Checks),
    Exec(Exec),
    Fs(Fs),
    Logs(Logs),
    Restart(control::Restart),
    Signal(control::Signal),
    Status(Status),
    Stop(control::Stop),
}

impl Command {
    pub fn run(self, client: &Client) -> CommandFuture<'_> {
        match self {
            Self::Checks(command) => Box::pin(command.run(client)),
            Self::Exec(command) => Box::pin(command.run(client)),
            Self::Fs(command) => Box::pin(command.run(client)),
            Self::Logs(command) => Box::pin(command.run(client)),
            Self::Restart(command) => Box::pin(command.run(client)),
            Self::Signal(command) => Box::pin(command.run(client)),
            Self::Status(command) => Box::pin(command.run(client)),
            Self::Stop(command) => Box::pin(command.run(client)),
        }
    }
}

#[derive(clap::Args)]
struct AllocSelector {
    /// Take the first argument as a job, and use the newest of its running allocations
    #[arg(long)]
    job: bool,
    /// With -job, use an allocation of this group
    #[arg(long, requires = "job")]
    group: Option<String>,
    /// An allocation's ID, or the start of it
    allocation: String,
}

impl AllocSelector {
    async fn find(&self, client: &Client) -> Result<(Client, AllocStub)> {
        if !self.job {
            return lookup::allocation(client, &self.allocation).await;
        }
        let (client, job) = lookup::job(client, &self.allocation).await?;
        let alloc = lookup::allocation_of(&client, &job, self.group.as_deref()).await?;
        Ok((client, alloc))
    }
}

/// The task that was named, or else the only one, or the only main one.
async fn task_of(client: &Client, alloc: &AllocStub, named: Option<String>) -> Result<String> {
    let known = |name: &String| alloc.task_states.contains_key(name.as_str());
    match (&named, alloc.task_states.keys().next()) {
        (Some(name), _) if known(name) => Ok(name.clone()),
        (None, Some(only)) if alloc.task_states.len() == 1 => Ok(only.to_string()),
        _ => choose_task(&client.allocation(alloc.id).read().await?, named),
    }
}

fn choose_task(alloc: &Allocation, named: Option<String>) -> Result<String> {
    let group = alloc.detail.job.as_ref().and_then(|job| job.group(&alloc.task_group));
    let tasks = group.map(|group| group.tasks.as_slice()).unwrap_or_default();
    let (id, names) = (alloc.id.short(), output::listed(tasks.iter().map(|task| &task.name)));
    if let Some(name) = named {
        ensure!(
            tasks.iter().any(|task| task.name == name.as_str()),
            "allocation {id:?} has no task {name:?}; it has {names}"
        );
        return Ok(name);
    }
    match tasks.iter().filter(|task| task.lifecycle.is_none()).collect::<Vec<_>>()[..] {
        [only] => Ok(only.name.to_string()),
        _ => bail!("allocation {id:?} has several tasks; choose one with -task: {names}"),
    }
}

/// Newest first.
pub(crate) fn table(mut allocs: Vec<&AllocStub>, verbose: bool) -> Table {
    let header =
        ["ID", "Eval ID", "Node ID", "Node Name", "Task Group", "Version", "Desired", "Status", "Created", "Modified"];
    let mut table = Table::without(&header, if verbose { &[] } else { &["Eval ID", "Node Name"] });
    allocs.sort_by_key(|alloc| std::cmp::Reverse(alloc.create_index));
    for alloc in allocs {
        table.row(&[
            &output::id(&alloc.id, verbose),
            &alloc.eval_id,
            &output::id(&alloc.node_id, verbose),
            &alloc.node_name,
            &alloc.task_group,
            &alloc.job_version,
            &alloc.desired_status,
            &alloc.client_status,
            &output::when(alloc.create_time, verbose),
            &output::when(alloc.modify_time, verbose),
        ]);
    }
    table
}

//! `job`: its commands, and how a list of jobs is shown.

mod change;
mod diff;
mod file;
mod history;
mod init;
mod inspect;
mod launch;
mod plan;
mod restart;
mod run;
mod scale;
mod status;
mod validate;
mod why;

use anyhow::{Result, anyhow};
pub(crate) use change::{Start, Stop};
pub use file::{JobFile, JobOptions};
pub(crate) use init::Init;
pub(crate) use inspect::Inspect;
pub(crate) use plan::Plan;
pub(crate) use run::Run;
pub use run::{Submitted, submit};
pub(crate) use status::Status;
use tarpan_client::Client;
use tarpan_model::job::TaskGroup;
use tarpan_wire::job::{Job, JobStub};
pub(crate) use validate::Validate;
pub(crate) use why::Why;

use crate::alloc::Action;
use crate::output::{self, Table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Action(Action),
    Allocs(inspect::Allocs),
    Deployments(inspect::Deployments),
    Dispatch(launch::Dispatch),
    Eval(change::Eval),
    History(history::History),
    Init(Init),
    Inspect(Inspect),
    /// Work with periodic jobs
    #[command(subcommand)]
    Periodic(launch::Periodic),
    Plan(Plan),
    Promote(change::Promote),
    Restart(restart::Restart),
    Revert(history::Revert),
    Run(Run),
    Scale(scale::Scale),
    ScalingEvents(scale::Events),
    Start(Start),
    Status(Status),
    Stop(Stop),
    /// Name versions of a job, which keeps them in its history
    #[command(subcommand)]
    Tag(history::Tag),
    Validate(Validate),
    Why(Why),
}

impl Command {
    pub fn run(self, client: &Client) -> crate::command::CommandFuture<'_> {
        match self {
            Self::Action(command) => Box::pin(command.run(client)),
            Self::Allocs(command) => Box::pin(command.run(client)),
            Self::Deployments(command) => Box::pin(command.run(client)),
            Self::Dispatch(command) => Box::pin(command.run(client)),
            Self::Eval(command) => Box::pin(command.run(client)),
            Self::History(command) => Box::pin(command.run(client)),
            Self::Init(command) => Box::pin(command.run(client)),
            Self::Inspect(command) => Box::pin(command.run(client)),
            Self::Periodic(command) => Box::pin(command.run(client)),
            Self::Plan(command) => Box::pin(command.run(client)),
            Self::Promote(command) => Box::pin(command.run(client)),
            Self::Restart(command) => Box::pin(command.run(client)),
            Self::Revert(command) => Box::pin(command.run(client)),
            Self::Run(command) => Box::pin(command.run(client)),
            Self::Scale(command) => Box::pin(command.run(client)),
            Self::ScalingEvents(command) => Box::pin(command.run(client)),
            Self::Start(command) => Box::pin(command.run(client)),
            Self::Status(command) => Box::pin(command.run(client)),
            Self::Stop(command) => Box::pin(command.run(client)),
            Self::Tag(command) => Box::pin(command.run(client)),
            Self::Validate(command) => Box::pin(async { command.run(client) }),
            Self::Why(command) => Box::pin(command.run(client)),
        }
    }
}

/// It has a column of namespaces if the client looks in all.
pub(crate) fn table(jobs: &[JobStub], client: &Client) -> Table {
    let hidden: &[&str] = if client.namespace() == Some("*") { &[] } else { &["Namespace"] };
    let mut table = Table::without(&["ID", "Namespace", "Type", "Priority", "Status", "Submit Date"], hidden);
    for job in jobs {
        let periodic = if job.periodic { "/periodic" } else { "" };
        let parameterized = if job.parameterized_job { "/parameterized" } else { "" };
        let (kind, status) = (format!("{}{periodic}{parameterized}", job.kind), status(job.status.as_str(), job.stop));
        table.row(&[&job.id, &job.namespace, &kind, &job.priority, &status, &output::time(job.submit_time)]);
    }
    table
}

fn status(status: &str, stopped: bool) -> String {
    if stopped { format!("{status} (stopped)") } else { status.to_owned() }
}

pub(crate) fn group_named<'a>(job: &'a Job, name: &str) -> Result<&'a TaskGroup> {
    job.group(name).ok_or_else(|| anyhow!("job {:?} has no group {name:?}; it has {}", job.id, group_names(job)))
}

fn group_names(job: &Job) -> String {
    output::listed(job.task_groups.iter().map(|group| &group.name))
}

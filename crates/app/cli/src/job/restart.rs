//! `job restart`: restarts or replaces a job's allocations, a few at a time.
//!
//! Invariant: a batch starts only when the one before it is back, or the user has accepted that it is not.

use std::io::IsTerminal;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream};
use tarpan_client::Client;
use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::eval::EvalStatus;
use tarpan_model::job::JobType;
use tarpan_model::time::Nanos;
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::job::Job;
use tarpan_wire::task::RestartRequest;

use crate::command::SUCCESS;
use crate::output::{self, Page, Tone};
use crate::progress::{FAILED, explain_failure};
use crate::{input, lookup};

/// Each is a connection, of which an agent allows one address 100 by default.
const MAX_CONCURRENT: usize = 64;

/// Restart a job's allocations, a few at a time
///
/// This makes no new version, and is refused while a deployment is under way. Ctrl-C leaves the remaining allocations
/// as they are.
#[derive(clap::Args)]
pub(crate) struct Restart {
    /// Restart only this group. May be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Restart only this task. May be repeated
    #[arg(long, conflicts_with_all = ["all_tasks", "reschedule"])]
    task: Vec<String>,
    /// Also run the tasks again that have finished, such as prestart ones
    #[arg(long)]
    all_tasks: bool,
    /// Replace each allocation with a new one, which may be on another node
    #[arg(long)]
    reschedule: bool,
    /// With -reschedule, do not wait out any shutdown_delay
    #[arg(long, requires = "reschedule")]
    no_shutdown_delay: bool,
    /// How many allocations to restart at once: a number, or a share such as 25%
    #[arg(long, value_name = "size", default_value = "1")]
    batch_size: BatchSize,
    /// How long to wait between batches, or ask
    #[arg(long, value_name = "duration", default_value = "0s")]
    batch_wait: BatchWait,
    /// What to do when a batch fails. Without a terminal, ask means fail
    #[arg(long, default_value = "ask")]
    on_error: OnError,
    /// Answer every question with yes
    #[arg(long)]
    yes: bool,
    /// Print whole IDs
    #[arg(long)]
    verbose: bool,
    job: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum BatchSize {
    Count(usize),
    Percent(usize),
}

impl FromStr for BatchSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix('%').map_or((text.parse(), false), |share| (share.parse(), true)) {
            (Ok(share @ 1..=100), true) => Ok(Self::Percent(share)),
            (Ok(count @ 1..), false) => Ok(Self::Count(count)),
            _ => Err("write a number from 1, or a share from 1% to 100%"),
        }
    }
}

impl BatchSize {
    fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(share) => (total * share).div_ceil(100).max(1),
        }
    }
}

#[derive(Clone, Copy)]
enum BatchWait {
    Ask,
    For(Nanos),
}

impl FromStr for BatchWait {
    type Err = <Nanos as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "ask" { Ok(Self::Ask) } else { text.parse().map(Self::For) }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum OnError {
    Ask,
    Fail,
}

impl Restart {
    pub async fn run(mut self, client: &Client) -> Result<u8> {
        let (client, job) = &lookup::job(client, &self.job).await?;
        let allocs = self.chosen(client, job).await?;
        if allocs.is_empty() {
            return output::done("No allocations to restart");
        }
        let count = output::counted(allocs.len(), "allocation");
        Page::default().milestone(Tone::Bold, &format!("Restarting {count}")).show()?;
        let mut failures = 0;
        let mut batches = allocs.chunks(self.batch_size.of(allocs.len())).peekable();
        while let Some(batch) = batches.next() {
            ensure_not_deploying(client, job).await?;
            let outcomes = stream::iter(batch).map(|alloc| self.restart(client, job, alloc));
            let outcomes: Vec<_> = outcomes.buffered(MAX_CONCURRENT).collect().await;
            let failed_before = failures;
            for (alloc, outcome) in batch.iter().zip(outcomes) {
                if let Err(error) = outcome {
                    let context = format!("cannot restart allocation {:?}", output::id(&alloc.id, self.verbose));
                    output::report(&error.context(context));
                    failures += 1;
                }
            }
            if batches.peek().is_some() && !self.should_continue(failures > failed_before).await? {
                Page::default().milestone(Tone::Bad, "Job restart canceled").show()?;
                return Ok(if failures > 0 { FAILED } else { SUCCESS });
            }
        }
        ensure!(failures == 0, "{} could not be restarted", output::counted(failures, "allocation"));
        Page::default().milestone(Tone::Bold, "Job restart finished").heading("Job restarted successfully!").finish()
    }

    async fn chosen(&self, client: &Client, job: &Job) -> Result<Vec<AllocStub>> {
        ensure!(!self.reschedule || job.kind != JobType::SysBatch, "a sysbatch job's allocations cannot be replaced");
        for group in &self.group {
            super::group_named(job, group)?;
        }
        let in_groups = |name: &str| self.group.is_empty() || self.group.iter().any(|group| group == name);
        for task in &self.task {
            let exists = job.task_groups.iter().any(|group| in_groups(&group.name) && group.task(task).is_some());
            ensure!(exists, "no group to be restarted has a task {task:?}");
        }
        let mut allocs = client.job_allocations(&job.id).read().await?;
        allocs.retain(|alloc| {
            let is_running = alloc.client_status == ClientStatus::Running && alloc.desired_status == DesiredStatus::Run;
            is_running
                && in_groups(&alloc.task_group)
                && (self.task.is_empty() || self.tasks_of(alloc).next().is_some())
        });
        allocs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(allocs)
    }

    fn tasks_of(&self, alloc: &AllocStub) -> impl Iterator<Item = &String> {
        self.task.iter().filter(|task| alloc.task_states.contains_key(task.as_str()))
    }

    async fn should_continue(&mut self, after_failure: bool) -> Result<bool> {
        if after_failure {
            let may_ask = std::io::stdin().is_terminal();
            if self.on_error == OnError::Fail || !(self.yes || (may_ask && input::confirm("Go on with the rest?")?)) {
                return Ok(false);
            }
        }
        if matches!(self.batch_wait, BatchWait::Ask) && !self.yes {
            let answer = input::ask("Go on with the next batch? [Y/n, or a duration to wait from now on]")?;
            match answer.parse() {
                Ok(pause) => self.batch_wait = BatchWait::For(pause),
                Err(_) => return Ok(matches!(answer.as_str(), "" | "y" | "yes")),
            }
        }
        if let BatchWait::For(pause) = self.batch_wait {
            tokio::time::sleep(pause.to_std()).await;
        }
        Ok(true)
    }

    async fn restart(&self, client: &Client, job: &Job, alloc: &AllocStub) -> Result<()> {
        let verb = if self.reschedule { "Rescheduling" } else { "Restarting" };
        let (id, group) = (output::id(&alloc.id, self.verbose), &alloc.task_group);
        Page::default().step(Tone::Plain, &format!("{verb} allocation {id:?} for group {group:?}")).show()?;
        if self.reschedule {
            return self.replace(client, job, alloc).await;
        }
        let mut tasks: Vec<_> = self.tasks_of(alloc).map(|task| Some(task.as_str().into())).collect();
        if tasks.is_empty() {
            tasks.push(None);
        }
        for task_name in tasks {
            client
                .restart_allocation(alloc.id, &RestartRequest { task_name, all_tasks: self.all_tasks })
                .send()
                .await?;
        }
        Ok(())
    }

    async fn replace(&self, client: &Client, job: &Job, old: &AllocStub) -> Result<()> {
        let stopped = client.stop_allocation(old.id).param("no_shutdown_delay", self.no_shutdown_delay).read().await?;
        let mut changes = client.evaluation(stopped.eval_id).watch();
        let mut eval = changes.next().await?;
        while eval.status == EvalStatus::Pending {
            eval = changes.next().await?;
        }
        if let Some(metrics) = eval.failed_tg_allocs.get(&old.task_group) {
            bail!("its replacement found no node\n{}", explain_failure(&old.task_group, metrics));
        }
        let mut changes = client.job_allocations(&job.id).watch();
        loop {
            let replacement = changes.next().await?.into_iter().find(|new| {
                let same_place = new.name == old.name && (!job.kind.is_per_node() || new.node_id == old.node_id);
                same_place && new.create_index >= stopped.index
            });
            // A cancelled evaluation was merged into another, which may not have run yet.
            let replacement = match replacement {
                None if eval.status == EvalStatus::Canceled => continue,
                replacement => replacement.context("the scheduler did not replace it")?,
            };
            match replacement.client_status {
                ClientStatus::Pending => {}
                ClientStatus::Running | ClientStatus::Complete => return Ok(()),
                status => bail!("its replacement {:?} is {status}", output::id(&replacement.id, self.verbose)),
            }
        }
    }
}

/// A restart would take allocations away beside those that the deployment does, and distort its health checks.
async fn ensure_not_deploying(client: &Client, job: &Job) -> Result<()> {
    match client.latest_deployment(&job.id).read().await?.filter(|latest| latest.status.is_active()) {
        Some(it) => bail!("deployment {:?} is {}; restart the job once that has ended", it.id.short(), it.status),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_never_empty_and_a_share_rounds_up() {
        let size = |text: &str, total| text.parse::<BatchSize>().map(|size| size.of(total)).ok();
        assert_eq!([size("3", 10), size("25%", 10), size("1%", 1), size("100%", 7)], [3, 3, 1, 7].map(Some));
        assert_eq!([size("0", 1), size("0%", 1), size("101%", 1), size("-1", 1)], [None; 4]);
    }
}

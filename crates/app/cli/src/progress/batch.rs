//! Follows a job until nothing of it runs or waits to run, and reports whether it succeeded.
//!
//! Invariant: it has succeeded only if every allocation, or the last replacement of it, has completed.

use anyhow::Result;
use tarpan_client::Client;
use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::id::JobKey;
use tarpan_model::job_record::JobStatus;
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::job::Job;

use super::events::TaskEventPrinter;
use super::logs::LogFollower;
use super::{FAILED, ProgressStyle};
use crate::command::SUCCESS;
use crate::output::{self, Page, Tone};

pub(crate) async fn follow(client: &Client, id: &str, style: ProgressStyle) -> Result<u8> {
    Page::default().milestone(Tone::Bold, &format!("Waiting for job {id:?} to finish")).show()?;
    let (tone, result, code) = match until_dead(client, id, style).await? {
        None => (Tone::Good, "completed successfully".to_owned(), SUCCESS),
        Some(failure) => (Tone::Bad, failure, FAILED),
    };
    Page::default().milestone(tone, &format!("Job {id:?} {result}")).show()?;
    Ok(code)
}

/// Prints what the tasks of a job and of its children write, and what goes wrong with them. Once the job is dead and
/// all is printed, says whether it succeeded.
pub async fn follow_logs(client: &Client, job: &JobKey) -> Result<bool> {
    Ok(until_dead(&client.in_namespace(&job.namespace), &job.id, ProgressStyle::new(false)).await?.is_none())
}

/// Returns what went wrong, if anything did.
async fn until_dead(client: &Client, id: &str, style: ProgressStyle) -> Result<Option<String>> {
    let mut changes = client.job(id).watch();
    let mut job = changes.next().await?;
    let (first_version, is_parent, children) = (job.version, job.is_parent(), format!("{id}/"));
    let list = || if is_parent { client.allocations() } else { client.job_allocations(id) };
    let (mut alloc_changes, mut task_events, mut logs) =
        (list().watch(), TaskEventPrinter::default(), LogFollower::default());
    let mut take = |mut allocs: Vec<AllocStub>, logs: &mut LogFollower| {
        allocs.retain(|it| if is_parent { it.job_id.starts_with(&children) } else { it.job_version >= first_version });
        logs.add(client, &allocs);
        let mut page = Page::default();
        task_events.print_new(&allocs, style, &mut page);
        page.show().map(|()| allocs)
    };
    while job.state.status != JobStatus::Dead {
        tokio::select! {
            // Cancel-safe, like the next: a watch marks a change as seen only when it returns it.
            changed = changes.next() => job = changed?,
            allocs = alloc_changes.next() => drop(take(allocs?, &mut logs)?),
            // Cancel-safe: the copies live in `logs`, not in this future.
            ended = logs.advance(), if !logs.is_done() => ended?,
        }
    }
    let allocs = take(list().read().await?, &mut logs)?;
    while !logs.is_done() {
        logs.advance().await?;
    }
    Ok(failure(&job, &allocs))
}

fn failure(job: &Job, allocs: &[AllocStub]) -> Option<String> {
    if job.stop {
        return Some("was stopped".to_owned());
    }
    let last = allocs.iter().filter(|alloc| alloc.job_version == job.version && alloc.next_allocation.is_none());
    let completed =
        |alloc: &AllocStub| alloc.client_status == ClientStatus::Complete && alloc.desired_status == DesiredStatus::Run;
    // An allocation that was stopped or lost has no named successor, but one of the same name takes its place.
    let is_replaced = |alloc: &AllocStub| {
        allocs.iter().any(|other| {
            let same_place = other.name == alloc.name && (!job.kind.is_per_node() || other.node_id == alloc.node_id);
            same_place && other.create_index > alloc.create_index
        })
    };
    let failed = last.filter(|alloc| !completed(alloc) && !is_replaced(alloc)).count();
    (failed > 0).then(|| format!("failed: {} did not complete", output::counted(failed, "allocation")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_attempt_of_each_allocation_counts() {
        let alloc = |name: &str, create_index, client_status| AllocStub {
            name: name.into(),
            create_index,
            client_status,
            ..AllocStub::default()
        };
        let (job, first_try) = (Job::default(), alloc("a[0]", 1, ClientStatus::Failed));
        assert_eq!(failure(&job, &[first_try.clone(), alloc("a[0]", 2, ClientStatus::Complete)]), None);
        assert!(failure(&job, &[first_try, alloc("a[1]", 2, ClientStatus::Complete)]).is_some());
        let killed = AllocStub { desired_status: DesiredStatus::Stop, ..alloc("a[0]", 1, ClientStatus::Complete) };
        assert!(failure(&job, &[killed]).is_some());
    }
}

//! Follows a deployment to its end, and then the rollback that it may have caused.

use anyhow::Result;
use tarpan_client::{Client, Watch};
use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::deployment::DeploymentStatus;
use tarpan_model::eval::EvalStatus;
use tarpan_model::id::DeploymentId;
use tarpan_wire::alloc::AllocStub;
use tarpan_wire::deployment::{Deployment, GroupState};
use tarpan_wire::eval::Evaluation;

use super::events::TaskEventPrinter;
use super::live::LiveLines;
use super::{FAILED, ProgressStyle};
use crate::command::SUCCESS;
use crate::deployment::describe;
use crate::output::{self, Page, Table, Tone};

/// In a larger job, fetching every allocation at each change would cost the servers too much.
const MAX_WATCHED_ALLOCS: u64 = 200;
const MAX_SHOWN_ALLOCS: usize = 8;
const BAR_WIDTH: u64 = 24;

/// A failed deployment gives a failing exit code, even if its rollback succeeds.
pub(crate) async fn follow(client: &Client, id: DeploymentId, style: ProgressStyle) -> Result<u8> {
    let deployment = follow_one(client, id, style).await?;
    let rollback = follow_rollback(client, &deployment, style).await?;
    if rollback.is_none() && deployment.status == DeploymentStatus::Failed {
        let job = output::shell_quoted(&deployment.job_id);
        output::print_note(&format!("\nFor the cause, run: tarpan job why {job}"));
    }
    Ok(exit_code(&deployment))
}

/// `None` if the deployment was not rolled back.
pub(crate) async fn follow_rollback(client: &Client, failed: &Deployment, style: ProgressStyle) -> Result<Option<u8>> {
    let Some(rollback) = rollback_of(client, failed).await? else { return Ok(None) };
    output::print_line("")?;
    Ok(Some(exit_code(&follow_one(client, rollback, style).await?)))
}

fn exit_code(deployment: &Deployment) -> u8 {
    if deployment.status == DeploymentStatus::Successful { SUCCESS } else { FAILED }
}

async fn rollback_of(client: &Client, failed: &Deployment) -> Result<Option<DeploymentId>> {
    if !failed.status_description.contains("- rolling back") {
        return Ok(None);
    }
    // The old version is registered in the commit that fails the deployment, and its evaluation starts the next one.
    let mut evals = client.job_evaluations(&failed.job_id).watch();
    let is_due = |eval: &Evaluation| eval.status == EvalStatus::Pending && eval.wait_until.is_none();
    loop {
        let settled = !evals.next().await?.iter().any(is_due);
        let latest = client.latest_deployment(&failed.job_id).read().await?.filter(|latest| latest.id != failed.id);
        if settled || latest.is_some() {
            return Ok(latest.map(|latest| latest.id));
        }
    }
}

async fn follow_one(client: &Client, id: DeploymentId, style: ProgressStyle) -> Result<Deployment> {
    let mut changes = client.deployment(id).watch();
    let mut deployment = changes.next().await?;
    Page::default().milestone(Tone::Bold, &format!("Monitoring deployment {}", style.id(&id))).show()?;

    let size: u64 = deployment.task_groups.values().map(|group| u64::from(group.desired_total)).sum();
    let job = deployment.job_id.clone();
    let mut alloc_changes = (style.events && size <= MAX_WATCHED_ALLOCS).then(|| client.job_allocations(&job).watch());
    let mut view = DeploymentView {
        style,
        printed: Vec::new(),
        task_events: TaskEventPrinter::default(),
        live: LiveLines::default(),
    };
    let mut allocs = Vec::new();
    while deployment.status.is_active() {
        view.show(&deployment, &allocs)?;
        tokio::select! {
            // Cancel-safe, like the next: a watch marks a change as seen only when it returns it.
            changed = changes.next() => deployment = changed?,
            changed = next_of(&mut alloc_changes) => allocs = changed?,
        }
        allocs.retain(|alloc| alloc.job_version == deployment.job_version);
    }
    if deployment.status == DeploymentStatus::Failed && alloc_changes.is_some() {
        allocs = client.job_allocations(&job).read().await?;
        allocs.retain(|alloc| alloc.job_version == deployment.job_version);
    }
    view.show(&deployment, &allocs)?;

    let tone = if deployment.status == DeploymentStatus::Successful { Tone::Good } else { Tone::Bad };
    let mut page = Page::default();
    page.milestone(tone, &format!("Deployment {} {}", style.id(&id), deployment.status));
    page.gap().indented("    ", &describe(&deployment, style.verbose, &[])).show()?;
    Ok(deployment)
}

async fn next_of(watch: &mut Option<Watch<Vec<AllocStub>>>) -> tarpan_client::Result<Vec<AllocStub>> {
    match watch {
        Some(watch) => watch.next().await,
        None => std::future::pending().await,
    }
}

struct DeploymentView {
    style: ProgressStyle,
    /// The status lines that have been printed and are still current.
    printed: Vec<String>,
    task_events: TaskEventPrinter,
    live: LiveLines,
}

impl DeploymentView {
    fn show(&mut self, deployment: &Deployment, allocs: &[AllocStub]) -> Result<()> {
        let mut page = Page::default();
        self.task_events.print_new(allocs, self.style, &mut page);
        let active = deployment.status.is_active();
        if self.style.live {
            return self.live.draw(&page, &if active { live_summary(deployment, allocs) } else { Page::default() });
        }
        let groups = deployment.task_groups.iter().map(|(name, group)| format!("Group {name:?}: {}", counts(group)));
        let state = [deployment.status_description.clone()].into_iter().chain(groups).chain(next_action(deployment));
        let state: Vec<String> = state.collect();
        for line in state.iter().filter(|line| active && !self.printed.contains(line)) {
            page.step(Tone::Plain, line);
        }
        self.printed = state;
        page.show()
    }
}

fn awaits_promotion(group: &GroupState) -> bool {
    group.desired_canaries > 0 && !group.promoted
}

fn goal(group: &GroupState) -> u32 {
    if awaits_promotion(group) { group.desired_canaries } else { group.desired_total }
}

fn counts(group: &GroupState) -> String {
    let what = if awaits_promotion(group) { " canaries" } else { "" };
    let counts = format!("{} of {}{what} healthy, {} placed", group.healthy_allocs, goal(group), group.placed_allocs);
    if group.unhealthy_allocs > 0 { format!("{counts}, {} unhealthy", group.unhealthy_allocs) } else { counts }
}

/// What the user must do for it to go on.
fn next_action(deployment: &Deployment) -> Option<String> {
    let id = deployment.id.short();
    let waiting: Vec<_> = deployment.task_groups.values().filter(|group| awaits_promotion(group)).collect();
    if deployment.status == DeploymentStatus::Paused {
        Some(format!("To go on, run: tarpan deployment resume {id}"))
    } else {
        let ready = waiting.iter().all(|group| group.healthy_allocs >= group.desired_canaries);
        (ready && waiting.iter().any(|group| !group.auto_promote))
            .then(|| format!("The canaries are healthy. To go on, run: tarpan deployment promote {id}"))
    }
}

fn bar(group: &GroupState) -> String {
    let cells = |count: u32| (u64::from(count) * BAR_WIDTH / u64::from(goal(group).max(1))).min(BAR_WIDTH) as usize;
    let healthy = cells(group.healthy_allocs);
    let started = cells(group.placed_allocs.saturating_sub(group.unhealthy_allocs)).max(healthy);
    ["█".repeat(healthy), "▒".repeat(started - healthy), "·".repeat(BAR_WIDTH as usize - started)].concat()
}

fn live_summary(deployment: &Deployment, allocs: &[AllocStub]) -> Page {
    let mut page = Page::default();
    page.toned(Tone::Bold, format!("Version {}: {}", deployment.job_version, deployment.status_description));
    let width = deployment.task_groups.keys().map(|name| name.chars().count()).max().unwrap_or(0);
    for (name, group) in &deployment.task_groups {
        let tone = match group {
            _ if group.healthy_allocs >= goal(group) => Tone::Good,
            _ if group.unhealthy_allocs > 0 => Tone::Warning,
            _ => Tone::Plain,
        };
        page.toned(tone, format!("{name:width$}  {}  {}", bar(group), counts(group)));
    }
    let undecided = allocs.iter().filter(|alloc| {
        let health = alloc.deployment_status.as_ref().and_then(|status| status.healthy);
        health.is_none() && alloc.desired_status == DesiredStatus::Run && !alloc.client_status.is_terminal()
    });
    let mut table = Table::new(&["Waiting for", "Name", "Node", "State"]);
    for alloc in undecided.take(MAX_SHOWN_ALLOCS) {
        let latest = alloc.task_states.values().filter_map(|task| task.events.last()).max_by_key(|event| event.time);
        let state = match (alloc.client_status, latest) {
            (ClientStatus::Pending, Some(event)) => event.display_message.as_str(),
            (ClientStatus::Running, _) => "running, not yet healthy",
            (status, _) => status.as_str(),
        };
        table.row(&[&alloc.id.short(), &alloc.name, &alloc.node_name, &state]);
    }
    if !table.is_empty() {
        page.gap().table(&table);
    }
    if let Some(next_action) = next_action(deployment) {
        page.gap().toned(Tone::Warning, next_action);
    }
    let mut indented = Page::default();
    indented.indented("    ", &page);
    indented
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bar_keeps_its_width_whatever_the_counts() {
        let group = |desired_total, placed_allocs, healthy_allocs| GroupState {
            desired_total,
            placed_allocs,
            healthy_allocs,
            ..GroupState::default()
        };
        assert_eq!(bar(&group(4, 2, 1)), "██████▒▒▒▒▒▒············");
        for odd in [group(0, 0, 0), group(1, 9, 5), group(3, 0, 2), group(u32::MAX, u32::MAX, 1)] {
            assert_eq!(bar(&odd).chars().count(), 24);
        }
    }

    #[test]
    fn promotion_is_advised_only_once_the_canaries_are_healthy() {
        let advised = |healthy_allocs, auto_promote| {
            let group = GroupState { desired_canaries: 2, healthy_allocs, auto_promote, ..GroupState::default() };
            next_action(&Deployment { task_groups: [("g".into(), group)].into(), ..Deployment::default() }).is_some()
        };
        assert_eq!([advised(1, false), advised(2, true), advised(2, false)], [false, false, true]);
    }
}

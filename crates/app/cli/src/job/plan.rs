//! `job plan`: what running a job file would change.

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_wire::diff::DiffType;
use tarpan_wire::plan::{DesiredUpdates, PlanRequest};

use super::run::show_warnings;
use super::status::upcoming;
use super::{JobOptions, diff};
use crate::command::SUCCESS;
use crate::output::{self, Table, Tone};
use crate::progress::explain_failure;

const WOULD_CHANGE: u8 = 1;

/// Show what running a job file would change
///
/// Changes nothing. Exits with 1 if the file would change the job so that allocations are created or stopped, with 255
/// for an error, and otherwise with 0.
#[derive(clap::Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    options: JobOptions,
    /// Show how the file differs from the registered job
    #[arg(long, default_value_t = true)]
    diff: bool,
    /// Also show the settings of groups and tasks that are added or removed
    #[arg(long)]
    verbose: bool,
    /// Override Sentinel's policies. There are none here, so no job needs it
    #[arg(long = "policy-override")]
    _policy_override: bool,
    /// A job file, or - for standard input
    path: String,
}

impl Plan {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let file = self.options.load(&self.path).await?;
        let request =
            file.namespaced_client(client).plan_job(file.id(), &PlanRequest { job: file.job.clone(), diff: true });
        let plan =
            file.with_region(request).read().await.with_context(|| format!("cannot plan job {:?}", file.id()))?;
        show_warnings(&plan.warnings);

        let mut page =
            plan.diff.as_ref().filter(|_| self.diff).map(|diff| diff::page(diff, self.verbose)).unwrap_or_default();
        page.heading("Scheduler dry-run:");
        let failed = plan.failed_tg_allocs.unwrap_or_default();
        if !failed.is_empty() {
            page.toned(Tone::Warning, "- WARNING: Failed to place all allocations.");
        } else if plan.waiting_for.is_empty() {
            page.toned(Tone::Good, "- All tasks successfully allocated.");
        }
        for (group, metrics) in &failed {
            page.indented("  ", &explain_failure(group, metrics));
        }
        for job in &plan.waiting_for {
            page.toned(Tone::Warning, format!("- Placement would wait until job {job:?} is ready."));
        }
        if let Some(next) = plan.next_periodic_launch.filter(|next| next.0.0 > 0) {
            page.line(format!("- If submitted now, next periodic launch would be at {}.", upcoming(next.0)));
        }
        let mut preempted = Table::new(&["Alloc ID", "Job ID", "Task Group"]);
        for alloc in &plan.annotations.preempted_allocs {
            preempted.row(&[&alloc.id, &alloc.job_id, &alloc.task_group]);
        }
        if !preempted.is_empty() {
            page.heading("Preemptions:").table(&preempted);
        }

        let index = plan.job_modify_index;
        let namespace = client.namespace().map(|namespace| format!("-namespace={namespace}"));
        let words = namespace.into_iter().chain(self.options.flags()).chain([self.path]);
        let words: Vec<_> = words.map(|word| output::shell_quoted(&word).into_owned()).collect();
        page.heading(&format!("Job Modify Index: {index}"));
        page.line("To submit the job only if nobody has changed it since this plan, run:");
        page.gap().line(format!("tarpan job run -check-index {index} {}", words.join(" "))).show()?;
        let changes =
            !plan.waiting_for.is_empty() || plan.annotations.desired_tg_updates.values().any(changes_allocations);
        let is_unchanged = plan.diff.is_some_and(|diff| diff.kind == DiffType::None);
        Ok(if changes && !is_unchanged { WOULD_CHANGE } else { SUCCESS })
    }
}

fn changes_allocations(updates: &DesiredUpdates) -> bool {
    [updates.place, updates.stop, updates.migrate, updates.destructive_update, updates.canary].iter().any(|n| *n > 0)
}

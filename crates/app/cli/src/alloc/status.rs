//! `alloc status` and `alloc checks`.
//!
//! Invariant: what the servers know is shown even if the allocation's node cannot be reached.

use std::time::Duration;

use anyhow::{Context, Result};
use tarpan_client::Client;
use tarpan_model::alloc::ClientStatus;
use tarpan_model::job::Task;
use tarpan_model::time::Timestamp;
use tarpan_wire::alloc::Allocation;
use tarpan_wire::service::Check;
use tarpan_wire::stats::{AllocStats, Usage};
use tarpan_wire::task::TaskState;

use crate::lookup;
use crate::output::{self, Format, Page, Table};

/// How long a node gets to report optional usage figures.
pub(crate) const NODE_TIMEOUT: Duration = Duration::from_secs(3);

/// Show an allocation with its tasks and their events
#[derive(Default, clap::Args)]
pub(crate) struct Status {
    /// Show the tasks in one table, without their events
    #[arg(long)]
    short: bool,
    /// Show each task's use of memory and CPU in detail
    #[arg(long)]
    stats: bool,
    /// Print whole IDs and times, and how the node was chosen
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// An allocation's ID, or the start of it. Without one, -json and -t list all
    allocation: Option<String>,
}

impl Status {
    pub fn of(allocation: String, verbose: bool) -> Self {
        Self { allocation: Some(allocation), verbose, ..Self::default() }
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        let prefix = match &self.allocation {
            None if self.format.is_machine_readable() => {
                self.ui.open(client, "allocations").await;
                return self.format.print_response(client.allocations().answering()).await;
            }
            prefix => prefix.as_ref().context("name an allocation, or add -json to list all")?,
        };
        let (client, stub) = lookup::allocation(client, prefix).await?;
        self.ui.open(&client, &format!("allocations/{}", stub.id)).await;
        if self.format.is_machine_readable() {
            return self.format.print_response(client.allocation(stub.id).answering()).await;
        }
        let alloc = client.allocation(stub.id).read().await?;
        let mut page = overview(&alloc, self.verbose);
        if self.short {
            let mut table = Table::new(&["Name", "State", "Last Event", "Time"]);
            for (name, task) in &alloc.task_states {
                let last = task.events.last().cloned().unwrap_or_default();
                table.row(&[name, &task.state, &last.kind, &output::time(last.time)]);
            }
            return page.heading("Tasks").table(&table).finish();
        }
        addresses(&alloc, &mut page);

        let mut stats = AllocStats::default();
        if alloc.client_status == ClientStatus::Running {
            let asked = async {
                tokio::join!(client.allocation_checks(alloc.id).read(), client.allocation_stats(alloc.id).read())
            };
            match tokio::time::timeout(NODE_TIMEOUT, asked).await {
                Ok((checks, measured)) => {
                    check_table(checks.unwrap_or_default().values().collect(), &mut page);
                    match measured {
                        Ok(measured) => stats = measured,
                        Err(error) => output::warn(&format!("no usage figures: {error}")),
                    }
                }
                Err(_) => output::warn("no usage figures: the node does not answer"),
            }
        }
        let group = alloc.detail.job.as_ref().and_then(|job| job.group(&alloc.task_group));
        for task in group.iter().flat_map(|group| &group.tasks) {
            let usage = stats.tasks.get(&task.name).map(|stats| &stats.resource_usage);
            let state = alloc.task_states.get(&task.name).cloned().unwrap_or_default();
            page.heading(&format!("Task {:?}{} is \"{}\"", task.name, role(task), state.state));
            resources(&alloc, task, usage, self.stats, &mut page);
            events(&state, &mut page);
        }
        page.finish()
    }
}

fn overview(alloc: &Allocation, verbose: bool) -> Page {
    let version = alloc.detail.job.as_ref().map_or(alloc.job_version, |job| job.version);
    let mut fields = vec![
        ("ID", alloc.id.to_string()),
        ("Eval ID", output::id(&alloc.eval_id, verbose)),
        ("Name", alloc.name.clone()),
        ("Node ID", output::id(&alloc.node_id, verbose)),
        ("Node Name", alloc.node_name.clone()),
        ("Job ID", alloc.job_id.to_string()),
        ("Job Version", version.to_string()),
        ("Client Status", alloc.client_status.to_string()),
        ("Client Description", alloc.client_description.to_string()),
        ("Desired Status", alloc.desired_status.to_string()),
        ("Desired Description", alloc.desired_description.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("Created", output::when(alloc.create_time, verbose)),
        ("Modified", output::when(alloc.modify_time, verbose)),
    ];
    if let Some(deployment) = alloc.deployment_id {
        let status = alloc.deployment_status.clone().unwrap_or_default();
        let health = status.healthy.map_or("unset", |healthy| if healthy { "healthy" } else { "unhealthy" });
        fields.extend([("Deployment ID", output::id(&deployment, verbose)), ("Deployment Health", health.into())]);
        fields.extend(status.canary.then(|| ("Canary", "true".into())));
    }
    fields.extend(alloc.reschedule_tracker.as_ref().map(|it| ("Reschedule Attempts", it.events.len().to_string())));
    fields.extend(alloc.next_allocation.map(|next| ("Replacement Alloc ID", output::id(&next, verbose))));
    fields.extend(alloc.followup_eval_id.map(|eval| ("Follow-up Eval ID", output::id(&eval, verbose))));
    fields.extend(alloc.preempted_by_allocation.map(|by| ("Preempted By", output::id(&by, verbose))));
    if verbose {
        let metrics = &alloc.detail.metrics;
        fields.extend([
            ("Evaluated Nodes", metrics.nodes_evaluated.to_string()),
            ("Filtered Nodes", metrics.nodes_filtered.to_string()),
            ("Exhausted Nodes", metrics.nodes_exhausted.to_string()),
        ]);
    }
    let mut page = Page::default();
    page.fields(&fields);
    page
}

fn addresses(alloc: &Allocation, page: &mut Page) {
    let Some(shared) = alloc.allocated_resources.as_ref().map(|resources| &resources.shared) else { return };
    let network = shared.networks.first().cloned().unwrap_or_default();
    let mut table = Table::new(&["Label", "Dynamic", "Address"]);
    for port in &shared.ports {
        let is_static = network.reserved_ports.iter().any(|fixed| *fixed.label == *port.label);
        let mapped = if port.to > 0 { format!(" -> {}", port.to) } else { String::new() };
        let address = format!("{}{mapped}", output::address(&port.host_ip, port.value));
        table.row(&[&format!("*{}", port.label), &if is_static { "no" } else { "yes" }, &address]);
    }
    if !table.is_empty() {
        let mode =
            if matches!(&*network.mode, "" | "host") { String::new() } else { format!(" (mode = {:?})", network.mode) };
        page.heading(&format!("Allocation Addresses{mode}:")).table(&table);
    }
}

fn task_of(check: &Check) -> &str {
    check.task.as_deref().unwrap_or("(group)")
}

fn check_table(mut checks: Vec<&Check>, page: &mut Page) {
    checks.sort_by_key(|check| (&check.service, &check.check));
    let mut table = Table::new(&["Service", "Task", "Name", "Mode", "Status"]);
    for check in checks {
        table.row(&[&check.service, &task_of(check), &check.check, &check.mode, &check.status]);
    }
    if !table.is_empty() {
        page.heading("Service Checks:").table(&table);
    }
}

fn role(task: &Task) -> String {
    task.lifecycle.map(|it| format!(" ({}{})", it.hook, if it.sidecar { " sidecar" } else { "" })).unwrap_or_default()
}

/// Cgroup v2 has no figure for resident memory.
pub(crate) fn memory_used(usage: &Usage) -> u64 {
    if usage.memory_stats.rss > 0 { usage.memory_stats.rss } else { usage.memory_stats.usage }
}

fn resources(alloc: &Allocation, task: &Task, usage: Option<&Usage>, in_detail: bool, page: &mut Page) {
    let held = alloc.detail.task_resources.get(&task.name).cloned().unwrap_or_default();
    let (mut cpu, mut memory) = (format!("{} MHz", held.cpu), output::mebibytes(held.memory_mb));
    if let Some(usage) = usage {
        cpu = format!("{:.0}/{cpu}", usage.cpu_stats.total_ticks);
        memory = format!("{}/{memory}", output::bytes(memory_used(usage)));
    }
    if let Some(max) = u64::try_from(held.memory_max_mb).ok().filter(|max| *max > held.memory_mb) {
        memory = format!("{memory} (max {})", output::mebibytes(max));
    }
    let mut table = Table::new(&["CPU", "Memory", "Disk"]);
    table.row(&[&cpu, &memory, &output::mebibytes(alloc.detail.shared_resources.disk_mb)]);
    page.line("Task Resources:").table(&table);

    let Some(Usage { memory_stats: memory, cpu_stats: cpu }) = usage.filter(|_| in_detail) else { return };
    let mut table = Table::new(&["RSS", "Cache", "Swap", "Usage", "Max Usage"]);
    let [rss, cache, swap, all, peak] =
        [memory.rss, memory.cache, memory.swap, memory.usage, memory.max_usage].map(output::bytes);
    table.row(&[&rss, &cache, &swap, &all, &peak]);
    page.gap().line("Memory Stats").table(&table);
    let mut table = Table::new(&["Percent", "User Mode", "System Mode", "Throttled Periods"]);
    let [all, user, system] = [cpu.percent, cpu.user_mode, cpu.system_mode].map(|share| format!("{share:.2}%"));
    table.row(&[&all, &user, &system, &cpu.throttled_periods]);
    page.gap().line("CPU Stats").table(&table);
}

fn events(state: &TaskState, page: &mut Page) {
    page.gap().line("Task Events:").fields(&[
        ("Started At", output::optional_time(state.started_at)),
        ("Finished At", output::optional_time(state.finished_at)),
        ("Total Restarts", state.restarts.to_string()),
        ("Last Restart", output::optional_time(state.last_restart)),
    ]);
    let mut table = Table::new(&["Time", "Type", "Description"]);
    for event in state.events.iter().rev() {
        table.row(&[&output::time(event.time), &event.kind, &event.display_message]);
    }
    page.gap().line("Recent Events:").table(&table);
}

/// Show the latest result of each of an allocation's checks
#[derive(clap::Args)]
pub(crate) struct Checks {
    /// Also name the allocation by its whole ID
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    format: Format,
    /// An allocation's ID, or the start of it
    allocation: String,
}

impl Checks {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, alloc) = lookup::allocation(client, &self.allocation).await?;
        if self.format.is_machine_readable() {
            return self.format.print_response(client.allocation_checks(alloc.id).answering()).await;
        }
        let checks = client.allocation_checks(alloc.id).read().await?;
        let mut page = Page::default();
        let of = if self.verbose { format!(" of allocation {}", alloc.id) } else { String::new() };
        page.heading(&format!("Status of {}{of}", output::counted(checks.len(), "Service Check")));
        for check in checks.values() {
            let mut fields = vec![
                ("ID", check.id.clone()),
                ("Name", check.check.clone()),
                ("Group", check.group.clone()),
                ("Task", task_of(check).to_owned()),
                ("Service", check.service.to_string()),
                ("Status", check.status.clone()),
            ];
            fields.extend(check.status_code.map(|code| ("StatusCode", code.to_string())));
            fields.extend([
                ("Mode", check.mode.clone()),
                ("Timestamp", output::time(Timestamp::from_unix_seconds(check.timestamp))),
                ("Output", check.output.trim_end().to_owned()),
            ]);
            page.gap().fields(&fields);
        }
        page.finish()
    }
}

//! `node status`: all nodes in a list, or one in detail.
//!
//! Invariant: what the servers know is shown even if the node cannot be reached.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::future::join_all;
use tarpan_client::Client;
use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::node::NodeStatus;
use tarpan_model::time::Nanos;
use tarpan_wire::alloc::Allocation;
use tarpan_wire::node::{Node, NodeStub};
use tarpan_wire::stats::HostStats;

use crate::alloc::{self, NODE_TIMEOUT};
use crate::lookup;
use crate::output::{self, Format, Page, Paging, Table};

/// Measuring costs a request for each allocation, so it is skipped on a node with more than this.
const MAX_MEASURED_ALLOCS: usize = 64;

/// List nodes, or show one with its resources and allocations
#[derive(Default, clap::Args)]
pub(crate) struct Status {
    /// Show the node of the agent that is asked
    #[arg(long = "self", conflicts_with = "node")]
    own: bool,
    /// Leave out its events and resources
    #[arg(long)]
    short: bool,
    /// Show its use of CPU, memory and disk in detail
    #[arg(long)]
    stats: bool,
    /// In the list, count each node's running allocations
    #[arg(long)]
    allocs: bool,
    /// In the list, show each node's operating system
    #[arg(long)]
    os: bool,
    /// List only IDs
    #[arg(long)]
    quiet: bool,
    /// Print whole IDs, and a node's drivers, attributes and metadata
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    ui: crate::ui::UiFlag,
    /// A node's ID, the start of it, or its name
    node: Option<String>,
}

impl Status {
    pub fn of(node: String, verbose: bool) -> Self {
        Self { node: Some(node), verbose, ..Self::default() }
    }

    pub async fn run(self, client: &Client) -> Result<u8> {
        if !self.own && self.node.is_none() {
            self.ui.open(client, "nodes").await;
            return self.list(client).await;
        }
        let id = lookup::node(client, self.node.as_deref()).await?;
        self.ui.open(client, &format!("nodes/{id}")).await;
        if self.format.is_machine_readable() {
            return self.format.print_response(client.node(id).answering()).await;
        }
        let (node, allocs) = tokio::try_join!(client.node(id).read(), client.node_allocations(id).read())?;
        let mut host = None;
        if node.status == NodeStatus::Ready && !self.short {
            match tokio::time::timeout(NODE_TIMEOUT, client.node_stats(id).read()).await {
                Ok(Ok(stats)) => host = Some(stats),
                Ok(Err(error)) => output::warn(&format!("no usage figures: {error}")),
                Err(_) => output::warn("no usage figures: the node does not answer"),
            }
        }
        let mut page = overview(&node, host.as_ref());
        if !self.short {
            let mut events = Table::new(&["Time", "Subsystem", "Message"]);
            for event in node.events.iter().rev() {
                events.row(&[&output::time(event.timestamp.0), &event.subsystem, &event.message]);
            }
            page.heading("Node Events").table(&events);
            allocated(&node, &allocs, &mut page);
        }
        if let Some(host) = &host {
            used_by_allocations(client, &node, &allocs, &mut page).await;
            used_by_host(&node, host, self.stats, &mut page);
        }
        let allocs = allocs.into_iter().map(|Allocation { mut stub, detail }| {
            stub.job_version = detail.job.map_or(stub.job_version, |job| job.version);
            stub
        });
        let table = alloc::table(allocs.collect::<Vec<_>>().iter().collect(), self.verbose);
        page.heading("Allocations").table_or(&table, "No allocations placed");
        if self.verbose {
            let mut drivers = Table::new(&["Driver", "Detected", "Healthy", "Message"]);
            for (name, driver) in &node.drivers {
                drivers.row(&[name, &driver.detected, &driver.healthy, &driver.health_description]);
            }
            page.heading("Drivers").table(&drivers);
            page.heading("Attributes").labels(&node.attributes).heading("Meta").labels(&node.meta);
        }
        page.finish()
    }

    async fn list(&self, client: &Client) -> Result<u8> {
        let reply = self.paging.fetch(client.nodes().param("os", self.os).answering()).await?;
        if self.format.is_machine_readable() {
            return self.format.print(&reply.json()?);
        }
        let (nodes, mut page): (Vec<NodeStub>, _) = (reply.json()?, Page::default());
        if self.quiet {
            for node in &nodes {
                page.line(node.id.to_string());
            }
            return page.finish();
        }
        let mut running = Vec::new();
        if self.allocs {
            let mut counts = BTreeMap::new();
            for alloc in client.in_namespace("*").allocations().param("task_states", false).read().await? {
                *counts.entry(alloc.node_id).or_default() += usize::from(alloc.client_status == ClientStatus::Running);
            }
            running.extend(nodes.iter().map(|node| counts.get(&node.id).copied().unwrap_or(0)));
        }
        page.table_or(&super::table(&nodes, self.verbose, &running), "No nodes registered").finish()
    }
}

fn overview(node: &Node, host: Option<&HostStats>) -> Page {
    let drain = match &node.drain_strategy {
        None => "false".to_owned(),
        Some(drain) => {
            let deadline = match drain.force_deadline {
                _ if drain.deadline < Nanos::ZERO => "force drain".to_owned(),
                Some(time) => format!("{} deadline", output::time(time.0)),
                None => "no deadline".to_owned(),
            };
            format!("true; {deadline}{}", if drain.ignore_system_jobs { "; ignoring system jobs" } else { "" })
        }
    };
    let drivers = node.drivers.iter().filter(|(_, driver)| driver.detected);
    let drivers =
        drivers.map(|(name, driver)| if driver.healthy { name.clone() } else { format!("{name} (unhealthy)") });
    let mut fields = vec![
        ("ID", node.id.to_string()),
        ("Name", node.name.clone()),
        ("Node Pool", node.node_pool.to_string()),
        ("Class", node.node_class.clone()),
        ("DC", node.datacenter.clone()),
        ("Drain", drain),
        ("Eligibility", node.scheduling_eligibility.as_str().to_owned()),
        ("Status", node.status.to_string()),
    ];
    fields.extend(host.map(|host| ("Uptime", Nanos::from(std::time::Duration::from_secs(host.uptime)).to_string())));
    fields.extend([
        ("Host Volumes", output::listed(node.host_volumes.keys())),
        ("Host Networks", output::listed(node.host_networks.keys())),
        ("Driver Status", drivers.collect::<Vec<_>>().join(",")),
    ]);
    let mut page = Page::default();
    page.fields(&fields);
    page
}

/// What allocations may use in all: MHz, and MiB of memory and of disk.
fn capacity(node: &Node) -> [u64; 3] {
    let (total, reserved) = (&node.node_resources, &node.reserved_resources);
    [
        total.cpu.cpu_shares.saturating_sub(reserved.cpu.cpu_shares),
        total.memory.memory_mb.saturating_sub(reserved.memory.memory_mb),
        total.disk.disk_mb.saturating_sub(reserved.disk.disk_mb),
    ]
}

fn share(used: u64, all: u64) -> String {
    format!("{}/{}", output::bytes(used), output::bytes(all))
}

fn allocated(node: &Node, allocs: &[Allocation], page: &mut Page) {
    let live = allocs.iter().filter(|it| it.desired_status == DesiredStatus::Run && !it.client_status.is_terminal());
    let held: Vec<_> = live.map(|alloc| &alloc.detail.resources).collect();
    let [cpu, memory, disk] = capacity(node);
    let mut table = Table::new(&["CPU", "Memory", "Disk", "Alloc Count"]);
    table.row(&[
        &format!("{}/{cpu} MHz", held.iter().map(|it| it.cpu).sum::<u64>()),
        &share(held.iter().map(|it| it.memory_mb).sum::<u64>() << 20, memory << 20),
        &share(held.iter().map(|it| it.disk_mb).sum::<u64>() << 20, disk << 20),
        &held.len(),
    ]);
    page.heading("Allocated Resources").table(&table);
}

/// Left out unless every running allocation was measured: part of a sum would mislead.
async fn used_by_allocations(client: &Client, node: &Node, allocs: &[Allocation], page: &mut Page) {
    let running: Vec<_> = allocs.iter().filter(|alloc| alloc.client_status == ClientStatus::Running).collect();
    if running.len() > MAX_MEASURED_ALLOCS {
        return;
    }
    let asked = join_all(running.iter().map(|it| client.in_namespace(&it.namespace).allocation_stats(it.id).read()));
    let answers = tokio::time::timeout(NODE_TIMEOUT, asked).await.ok();
    let Some(all) = answers.and_then(|all| all.into_iter().collect::<Result<Vec<_>, _>>().ok()) else { return };
    let [cpu, memory, _] = capacity(node);
    let mut table = Table::new(&["CPU", "Memory"]);
    table.row(&[
        &format!("{:.0}/{cpu} MHz", all.iter().fold(0.0, |sum, it| sum + it.resource_usage.cpu_stats.total_ticks)),
        &share(all.iter().map(|it| alloc::memory_used(&it.resource_usage)).sum(), memory << 20),
    ]);
    page.heading("Allocation Resource Utilization").table(&table);
}

fn used_by_host(node: &Node, host: &HostStats, in_detail: bool, page: &mut Page) {
    let mut table = Table::new(&["CPU", "Memory", "Disk"]);
    table.row(&[
        &format!("{:.0}/{} MHz", host.cpu_ticks_consumed, node.node_resources.cpu.cpu_shares),
        &share(host.memory.used, host.memory.total),
        &share(host.alloc_dir_stats.used, host.alloc_dir_stats.size),
    ]);
    page.heading("Host Resource Utilization").table(&table);
    if !in_detail {
        return;
    }
    let percent = |share: f64| format!("{share:.2}%");
    let mut cores = Table::new(&["CPU", "User", "System", "Idle"]);
    for core in &host.cpu {
        cores.row(&[&core.cpu, &percent(core.user), &percent(core.system), &percent(core.idle)]);
    }
    let memory = &host.memory;
    let memory =
        [("Total", memory.total), ("Available", memory.available), ("Used", memory.used), ("Free", memory.free)];
    let mut disks = Table::new(&["Device", "Mount Point", "Size", "Used", "Available", "Inodes Used"]);
    for disk in &host.disk_stats {
        let [size, used, available] = [disk.size, disk.used, disk.available].map(output::bytes);
        disks.row(&[&disk.device, &disk.mountpoint, &size, &used, &available, &percent(disk.inodes_used_percent)]);
    }
    page.heading("CPU Stats").table(&cores);
    page.heading("Memory Stats").fields(&memory.map(|(name, size)| (name, output::bytes(size))));
    page.heading("Disk Stats").table(&disks);
}

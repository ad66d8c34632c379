//! `node drain` and `node eligibility`: taking a node out of service, and back in.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use tarpan_client::Client;
use tarpan_model::alloc::{ClientStatus, DesiredStatus};
use tarpan_model::id::{AllocId, NodeId};
use tarpan_model::node::DrainStatus;
use tarpan_model::time::{Nanos, Timestamp};
use tarpan_wire::alloc::Allocation;
use tarpan_wire::node::{DrainRequest, DrainSpec, Eligibility, EligibilityRequest};

use crate::command::SUCCESS;
use crate::progress::FAILED;
use crate::{input, lookup, output};

#[derive(clap::Args)]
struct NodeSelector {
    /// The node of the agent that is asked
    #[arg(long = "self", conflicts_with = "node")]
    own: bool,
    /// A node's ID, the start of it, or its name
    node: Option<String>,
}

impl NodeSelector {
    async fn find(&self, client: &Client) -> Result<NodeId> {
        ensure!(self.own || self.node.is_some(), "name a node, or add -self");
        lookup::node(client, self.node.as_deref()).await
    }
}

/// Say whether new allocations may be placed on a node
#[derive(clap::Args)]
pub(crate) struct SetEligibility {
    /// They may
    #[arg(long)]
    enable: bool,
    /// They may not. What runs there stays
    #[arg(long)]
    disable: bool,
    #[command(flatten)]
    selector: NodeSelector,
}

impl SetEligibility {
    pub async fn run(self, client: &Client) -> Result<u8> {
        ensure!(self.enable != self.disable, "give either -enable or -disable");
        let (id, eligibility) = (self.selector.find(client).await?, Eligibility::of(self.enable));
        client.set_eligibility(id, &EligibilityRequest { eligibility: Some(eligibility) }).send().await?;
        output::done(&format!("Node \"{id}\" scheduling eligibility set: {} for scheduling", eligibility.as_str()))
    }
}

/// Move all allocations off a node, or stop doing so
///
/// Allocations move as their migrate blocks allow. Afterwards the node takes no work until it is made eligible again.
#[derive(clap::Args)]
pub(crate) struct Drain {
    /// Start draining
    #[arg(long)]
    enable: bool,
    /// Stop draining, and let the node take work again
    #[arg(long, conflicts_with_all = ["deadline", "force", "no_deadline", "ignore_system"])]
    disable: bool,
    /// Only follow a drain that is under way
    #[arg(long, conflicts_with_all = ["deadline", "force", "no_deadline", "ignore_system", "detach"])]
    monitor: bool,
    /// Stop whatever is still there after this long
    #[arg(long, value_name = "duration", default_value = "1h")]
    deadline: Nanos,
    /// Stop everything at once
    #[arg(long, conflicts_with_all = ["deadline", "no_deadline"])]
    force: bool,
    /// Wait for as long as it takes
    #[arg(long, conflicts_with = "deadline")]
    no_deadline: bool,
    /// Leave the allocations of system jobs running
    #[arg(long)]
    ignore_system: bool,
    /// With -disable, go on keeping new work off the node
    #[arg(long)]
    keep_ineligible: bool,
    /// Note why, for whoever looks later
    #[arg(long = "m", value_name = "message")]
    message: Option<String>,
    /// Note anything else. May be repeated
    #[arg(long, value_name = "key=value", value_parser = input::pair)]
    meta: Vec<(String, String)>,
    /// Return without following the drain
    #[arg(long)]
    detach: bool,
    /// Do not ask when only the start of an ID was given
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    selector: NodeSelector,
}

impl Drain {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let modes = [self.enable, self.disable, self.monitor].iter().filter(|given| **given).count();
        ensure!(modes == 1, "give one of -enable, -disable and -monitor");
        ensure!(self.deadline > Nanos::ZERO, "the deadline must be positive; -force and -no-deadline are the extremes");
        let node = client.node(self.selector.find(client).await?).read().await?;
        let id = node.id;
        if self.monitor {
            return if node.drain_strategy.is_some() {
                follow(client, id).await
            } else {
                output::done("No drain strategy set")
            };
        }
        let is_partial =
            self.selector.node.as_ref().is_some_and(|given| *given != id.to_string() && *given != node.name);
        let verb = if self.enable { "Drain" } else { "Stop draining" };
        if is_partial && !self.yes && !input::confirm(&format!("{verb} node {:?} ({id})?", node.name))? {
            return output::done("Canceling drain toggle");
        }
        let deadline = match (self.force, self.no_deadline) {
            (true, _) => Nanos::seconds(-1),
            (_, true) => Nanos::ZERO,
            _ => self.deadline,
        };
        let message_key = if self.enable { "message" } else { "cancel_message" };
        let request = DrainRequest {
            drain_spec: self.enable.then_some(DrainSpec { deadline, ignore_system_jobs: self.ignore_system }),
            mark_eligible: self.disable && !self.keep_ineligible,
            meta: self.meta.into_iter().chain(self.message.map(|message| (message_key.into(), message))).collect(),
        };
        client.drain_node(id, &request).send().await?;
        if self.disable || self.detach {
            return output::done(&format!(
                "Node \"{id}\" drain strategy {}",
                if self.enable { "set" } else { "unset" }
            ));
        }
        print_step("Ctrl-C to stop monitoring: will not cancel the node drain")?;
        print_step(&format!("Node \"{id}\" drain strategy set"))?;
        follow(client, id).await
    }
}

fn print_step(message: &str) -> Result<()> {
    output::print_line(&format!("{}: {message}", output::time(Timestamp::now())))
}

/// Ends when the drain has, and the allocations that it stopped have too.
async fn follow(client: &Client, id: NodeId) -> Result<u8> {
    let (mut changes, mut alloc_changes) = (client.node(id).watch(), client.node_allocations(id).watch());
    let (mut node, mut progress) = (changes.next().await?, DrainProgress::default());
    while node.drain_strategy.is_some() {
        tokio::select! {
            // Cancel-safe, like the next: a watch marks a change as seen only when it returns it.
            changed = changes.next() => node = changed?,
            allocs = alloc_changes.next() => progress.print_changes(&allocs?)?,
        }
    }
    if node.last_drain.is_some_and(|drain| drain.status == DrainStatus::Canceled) {
        return print_step(&format!("The drain of node {id} was canceled")).map(|()| FAILED);
    }
    print_step(&format!("Drain complete for node {id}"))?;
    // A new watch, so that the first list is from after the drain's end.
    let mut alloc_changes = client.node_allocations(id).watch();
    loop {
        let allocs = alloc_changes.next().await?;
        progress.print_changes(&allocs)?;
        if !allocs.iter().any(|alloc| matches!(stage(alloc), DrainStage::Marked | DrainStage::Stopping)) {
            return print_step(&format!("All allocations on node \"{id}\" have stopped")).map(|()| SUCCESS);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum DrainStage {
    Staying,
    Marked,
    Stopping,
    /// It has ended, or its node is out of reach.
    Gone,
}

fn stage(alloc: &Allocation) -> DrainStage {
    match alloc.desired_status {
        _ if alloc.client_status.is_terminal() || alloc.client_status == ClientStatus::Unknown => DrainStage::Gone,
        DesiredStatus::Stop | DesiredStatus::Evict => DrainStage::Stopping,
        DesiredStatus::Run if alloc.desired_transition.migrate == Some(true) => DrainStage::Marked,
        DesiredStatus::Run => DrainStage::Staying,
    }
}

#[derive(Default)]
struct DrainProgress(BTreeMap<AllocId, (DrainStage, ClientStatus)>);

impl DrainProgress {
    fn print_changes(&mut self, allocs: &[Allocation]) -> Result<()> {
        for alloc in allocs {
            let (id, now) = (alloc.id, stage(alloc));
            match (self.0.insert(id, (now, alloc.client_status)), now) {
                (Some((before, _)), _) if before == now => {}
                (_, DrainStage::Marked) => print_step(&format!("Alloc \"{id}\" marked for migration"))?,
                (_, DrainStage::Stopping) => print_step(&format!("Alloc \"{id}\" draining"))?,
                (Some((_, was)), DrainStage::Gone) => {
                    print_step(&format!("Alloc \"{id}\" status {was} -> {}", alloc.client_status))?
                }
                (None, DrainStage::Gone) | (_, DrainStage::Staying) => {}
            }
        }
        Ok(())
    }
}

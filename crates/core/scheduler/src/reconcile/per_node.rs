//! The slots of a system or sysbatch group: one on each node that suits it.
//!
//! A node runs one allocation of the group, so a canary replaces the old one, and stays if its deployment fails.

use tarpan_model::{alloc::Allocation, deployment::GroupRollout, id::NodeId, node::NodeInfo, stop::StopReason};

use super::{
    Alloc, Cause, GroupReconciler, GroupWork, PassContext, PlacementRequest,
    slot::{AllocCondition, LeftBecause, Slot, SlotAlloc},
};
use crate::{fleet::Partitions, requirements::Requirements, rules::RuleCache};

impl<'a> GroupReconciler<'a> {
    pub(super) fn per_node(
        &self,
        requirements: &Requirements<'_>,
        partitions: &mut Partitions,
        rules: &mut RuleCache<'a>,
    ) -> GroupWork<'a> {
        if self.group.count == 0 {
            return self.context.retire(self.allocs.iter().copied());
        }
        let mut work = GroupWork::default();
        let PassContext { fleet, meter, .. } = self.context;
        let Some(partition) = partitions.by(&requirements.properties(), &self.job.namespace, fleet, meter) else {
            return work;
        };
        let open = partition.nodes_where(fleet, |node| meter.spend(1) && requirements.allow(node, 0));
        if !meter.spend(4 * open.len()) || !meter.list(open.len().saturating_sub(self.allocs.len())) {
            return work;
        }
        let is_open = |node: &NodeId| open.binary_search(node).is_ok();
        let mut slots = self.taken_slots(requirements, &mut work);
        // No allocation can be started on the other nodes, so nothing there is waited for.
        slots.retain(|(node, slot)| is_open(node) || !matches!(slot, Slot::Vacant(_)));
        let untaken = open.iter().filter(|node| slots.binary_search_by_key(node, |slot| &slot.0).is_err());
        // A launch that has begun is not for nodes that join later.
        let has_begun = !self.job.parent_id.is_empty() && !self.job_allocs.is_empty();
        let came_later = |id: NodeId| fleet.node(id).is_some_and(|node| node.create_index > self.job.create_index);
        let untaken = untaken.filter(|node| !(has_begun && came_later(**node)));
        slots.extend(untaken.map(|node| (*node, Slot::Vacant(None))).collect::<Vec<_>>());
        let occupants = || slots.iter().filter_map(|(_, slot)| slot.occupant());

        let holders: Vec<_> = slots.iter().filter_map(|(_, slot)| slot.holder()).collect();
        let mut outdated = self.update_in_place(requirements, &holders, &mut work);
        outdated.retain(|alloc| is_open(&alloc.node_id));

        let is_canary = |alloc: &Allocation| alloc.canary && self.in_rollout(alloc);
        let canaries = occupants().filter(|alloc| is_canary(alloc)).count();
        let asked = match self.rollout() {
            Some((_, rollout)) if rollout.needs_promotion() => rollout.desired_canaries as usize,
            Some(_) => 0,
            None if self.job.kind.is_batch() => 0,
            None => (self.canary_setting(&holders) as usize * open.len()).div_ceil(100),
        };
        // An empty slot of an older version is filled with that version, and can then be given a canary.
        let refilled = slots.iter().filter(|(_, slot)| {
            matches!(slot, Slot::Vacant(Some(last)) if self.rollout().is_some() && !self.is_current(last.alloc))
        });
        let desired_canaries = asked.min(canaries + outdated.len() + refilled.count());

        // While the rollout is held back, a new node gets what most others run.
        let held = desired_canaries > 0 || self.holds_back(occupants());
        let older_allocs = holders.iter().filter(|alloc| held && !self.is_current(alloc) && !alloc.canary);
        let newcomers_job = older_allocs.max_by_key(|alloc| alloc.job_revision).map_or(self.job, |alloc| &alloc.job);
        for (node, slot) in &slots {
            let wanted = match slot {
                Slot::Vacant(None) => {
                    Some(PlacementRequest { job: newcomers_job, ..self.wanted(0, None, Cause::Vacancy) })
                }
                _ if is_open(node) => self.fill(0, *slot, held, &mut work),
                _ => None,
            };
            let canary = desired_canaries > 0 && slot.occupant().is_some_and(|alloc| is_canary(alloc));
            let wanted = wanted.filter(|wanted| self.version_suits(wanted, *node, rules));
            work.placements.extend(wanted.map(|wanted| PlacementRequest { node: Some(*node), canary, ..wanted }));
        }

        work.allowance = self.allowance(occupants(), &outdated);
        let most = if desired_canaries > 0 { desired_canaries.saturating_sub(canaries) } else { usize::MAX };
        let update = |old: &Alloc<'a>| PlacementRequest {
            node: Some(old.node_id),
            canary: desired_canaries > 0,
            ..self.wanted(0, Some(old), Cause::Update)
        };
        work.updates = outdated.iter().take(most.min(work.allowance)).map(update).collect();

        // Nodes that are new to the deployment are added to its total as their allocations are placed.
        let enrolled = occupants().filter(|alloc| self.in_rollout(alloc)).count();
        let desired_canaries = desired_canaries.try_into().unwrap_or(u32::MAX);
        work.rollout = self.new_rollout(enrolled + work.in_place.len() + outdated.len(), desired_canaries).map(|new| {
            let promoted = self.rollout().map(|(_, rollout)| rollout).filter(|rollout| rollout.promoted);
            GroupRollout { desired_canaries: promoted.unwrap_or(&new).desired_canaries, ..new }
        });
        work.outdated |= !outdated.is_empty();
        let mut waited_for =
            slots.iter().filter(|(_, slot)| slot.occupant().is_some_and(|alloc| self.in_rollout(alloc)));
        work.unsettled = work.outdated || desired_canaries > 0 || waited_for.any(|(_, slot)| self.is_unsettled(slot));
        work.nowhere = slots.is_empty() && open.is_empty();
        work
    }

    /// The slots that have or had an allocation, by node. Stops those on nodes that the job rules out.
    fn taken_slots(&self, requirements: &Requirements<'_>, work: &mut GroupWork<'a>) -> Vec<(NodeId, Slot<'a>)> {
        let mut members = Vec::with_capacity(self.allocs.len());
        for alloc in self.allocs {
            let member = self.context.observe(alloc, work);
            // A version whose deployment is halted does not get to empty nodes.
            let ruled_out =
                || !self.is_halted() && self.info(alloc.node_id).is_none_or(|node| !requirements.allow_existing(node));
            match member.state {
                AllocCondition::Irrelevant => {}
                AllocCondition::Left(LeftBecause::Failed) if self.info(alloc.node_id).is_none() => {
                    self.context.stop_for_good(member, StopReason::NotNeeded, work);
                }
                AllocCondition::Present | AllocCondition::Disconnected if ruled_out() => {
                    self.context.stop_for_good(member, StopReason::NotNeeded, work)
                }
                _ => members.push(member),
            }
        }
        members.sort_by_cached_key(|member: &SlotAlloc<'a>| (member.alloc.node_id, member.alloc.create_index));
        let by_node = members.chunk_by(|a, b| a.alloc.node_id == b.alloc.node_id);
        by_node.map(|members| (members[0].alloc.node_id, self.resolve_slot(requirements, members, work))).collect()
    }

    /// An older version may ask other things of a node than the current one.
    fn version_suits(&self, wanted: &PlacementRequest<'a>, node: NodeId, rules: &mut RuleCache<'a>) -> bool {
        let older = self.group_in(wanted.job).zip(self.info(node));
        wanted.job.job_modify_index == self.job.job_modify_index
            || older.is_some_and(|(group, node)| rules.requirements(wanted.job, group).allow(node, 0))
    }

    fn info(&self, node: NodeId) -> Option<&'a NodeInfo> {
        self.context.fleet.node(node).map(|node| &*node.info)
    }
}

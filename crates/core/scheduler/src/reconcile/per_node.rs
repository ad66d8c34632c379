//! The seats of a system or sysbatch group: one on each node that suits it.
//!
//! A node runs one allocation of the group, so a canary replaces the old one, and stays if its deployment fails.

use tarpan_model::{alloc::Allocation, deployment::GroupRollout, id::NodeId, node::NodeInfo, stop::StopReason};

use super::{
    Alloc, Cause, Situation, Subject, Wanted, Work,
    seat::{Fate, Leaving, Member, Seat},
};
use crate::{fleet::Partitions, needs::Needs, rules::Rulebook};

impl<'a> Subject<'a> {
    pub(super) fn per_node(
        &self,
        needs: &Needs<'_>,
        partitions: &mut Partitions,
        rules: &mut Rulebook<'a>,
    ) -> Work<'a> {
        if self.group.count == 0 {
            return self.situation.retire(self.allocs.iter().copied());
        }
        let mut work = Work::default();
        let Situation { fleet, meter, .. } = self.situation;
        let Some(partition) = partitions.by(&needs.properties(), &self.job.namespace, fleet, meter) else {
            return work;
        };
        let open = partition.nodes_where(fleet, |node| meter.spend(1) && needs.allow(node, 0));
        if !meter.spend(4 * open.len()) || !meter.list(open.len().saturating_sub(self.allocs.len())) {
            return work;
        }
        let is_open = |node: &NodeId| open.binary_search(node).is_ok();
        let mut seats = self.taken_seats(needs, &mut work);
        // No allocation can be started on the other nodes, so nothing there is waited for.
        seats.retain(|(node, seat)| is_open(node) || !matches!(seat, Seat::Vacant(_)));
        let untaken = open.iter().filter(|node| seats.binary_search_by_key(node, |seat| &seat.0).is_err());
        // A launch that has begun is not for nodes that join later.
        let has_begun = !self.job.parent_id.is_empty() && !self.job_allocs.is_empty();
        let came_later = |id: NodeId| fleet.node(id).is_some_and(|node| node.create_index > self.job.create_index);
        let untaken = untaken.filter(|node| !(has_begun && came_later(**node)));
        seats.extend(untaken.map(|node| (*node, Seat::Vacant(None))).collect::<Vec<_>>());
        let occupants = || seats.iter().filter_map(|(_, seat)| seat.occupant());

        let holders: Vec<_> = seats.iter().filter_map(|(_, seat)| seat.holder()).collect();
        let mut outdated = self.update_in_place(needs, &holders, &mut work);
        outdated.retain(|alloc| is_open(&alloc.node_id));

        let is_canary = |alloc: &Allocation| alloc.canary && self.in_rollout(alloc);
        let canaries = occupants().filter(|alloc| is_canary(alloc)).count();
        let asked = match self.rollout() {
            Some((_, rollout)) if rollout.needs_promotion() => rollout.desired_canaries as usize,
            Some(_) => 0,
            None if self.job.kind.is_batch() => 0,
            None => (self.canary_setting(&holders) as usize * open.len()).div_ceil(100),
        };
        // An empty seat of an older version is filled with that version, and can then be given a canary.
        let refilled = seats.iter().filter(|(_, seat)| {
            matches!(seat, Seat::Vacant(Some(last)) if self.rollout().is_some() && !self.is_current(last.alloc))
        });
        let desired_canaries = asked.min(canaries + outdated.len() + refilled.count());

        // While the rollout is held back, a new node gets what most others run.
        let held = desired_canaries > 0 || self.holds_back(occupants());
        let elders = holders.iter().filter(|alloc| held && !self.is_current(alloc) && !alloc.canary);
        let newcomers_job = elders.max_by_key(|alloc| alloc.job_revision).map_or(self.job, |alloc| &alloc.job);
        for (node, seat) in &seats {
            let wanted = match seat {
                Seat::Vacant(None) => Some(Wanted { job: newcomers_job, ..self.wanted(0, None, Cause::Vacancy) }),
                _ if is_open(node) => self.fill(0, *seat, held, &mut work),
                _ => None,
            };
            let canary = desired_canaries > 0 && seat.occupant().is_some_and(|alloc| is_canary(alloc));
            let wanted = wanted.filter(|wanted| self.version_suits(wanted, *node, rules));
            work.placements.extend(wanted.map(|wanted| Wanted { node: Some(*node), canary, ..wanted }));
        }

        work.allowance = self.allowance(occupants(), &outdated);
        let most = if desired_canaries > 0 { desired_canaries.saturating_sub(canaries) } else { usize::MAX };
        let update = |old: &Alloc<'a>| Wanted {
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
            seats.iter().filter(|(_, seat)| seat.occupant().is_some_and(|alloc| self.in_rollout(alloc)));
        work.unsettled = work.outdated || desired_canaries > 0 || waited_for.any(|(_, seat)| self.is_unsettled(seat));
        work.nowhere = seats.is_empty() && open.is_empty();
        work
    }

    /// The seats that have or had an allocation, by node. Stops those on nodes that the job rules out.
    fn taken_seats(&self, needs: &Needs<'_>, work: &mut Work<'a>) -> Vec<(NodeId, Seat<'a>)> {
        let mut members = Vec::with_capacity(self.allocs.len());
        for alloc in self.allocs {
            let member = self.situation.observe(alloc, work);
            // A version whose deployment is halted does not get to empty nodes.
            let ruled_out = || !self.is_halted() && self.info(alloc.node_id).is_none_or(|node| !needs.tolerate(node));
            match member.fate {
                Fate::Past => {}
                Fate::Left(Leaving::Failed) if self.info(alloc.node_id).is_none() => {
                    self.situation.dismiss(member, StopReason::NotNeeded, work);
                }
                Fate::Here | Fate::Away if ruled_out() => self.situation.dismiss(member, StopReason::NotNeeded, work),
                _ => members.push(member),
            }
        }
        members.sort_by_cached_key(|member: &Member<'a>| (member.alloc.node_id, member.alloc.create_index));
        let by_node = members.chunk_by(|a, b| a.alloc.node_id == b.alloc.node_id);
        by_node.map(|members| (members[0].alloc.node_id, self.settle(needs, members, work))).collect()
    }

    /// An older version may ask other things of a node than the current one.
    fn version_suits(&self, wanted: &Wanted<'a>, node: NodeId, rules: &mut Rulebook<'a>) -> bool {
        let older = self.group_in(wanted.job).zip(self.info(node));
        wanted.job.job_modify_index == self.job.job_modify_index
            || older.is_some_and(|(group, node)| rules.needs(wanted.job, group).allow(node, 0))
    }

    fn info(&self, node: NodeId) -> Option<&'a NodeInfo> {
        self.situation.fleet.node(node).map(|node| &*node.info)
    }
}

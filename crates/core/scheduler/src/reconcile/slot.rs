//! Decides which of a slot's allocations holds it, and stops the others.
//!
//! Invariant: a slot is left with at most one live allocation on a node that is not silent.

use tarpan_model::{
    alloc::{Allocation, ClientStatus, DesiredStatus},
    eval::Trigger,
    job::{Job, Reconcile},
    node::NodeStatus,
    stop::StopReason,
    task_state::{TaskEventType, TaskState},
    time::Timestamp,
};
use tarpan_state::Snapshot;

use super::{Alloc, Edit, GroupReconciler, GroupWork, PassContext, WakeUp, steps_to_find_group};
use crate::requirements::Requirements;

/// What has become of an allocation, once the edits of [`PassContext::observe`] are made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AllocCondition {
    Present,
    /// Its node is silent, and it is not lost yet.
    Disconnected,
    /// Batch work that ran to its end.
    Finished,
    /// It has left its slot, and nothing has replaced it.
    Left(LeftBecause),
    /// It has no bearing on its slot any more.
    Irrelevant,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LeftBecause {
    Failed,
    Migrated,
    /// Its node has been silent since then.
    Lost(Timestamp),
    /// It was evicted or suspended, or it ended though it is a service.
    Ended,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SlotAlloc<'a> {
    pub alloc: Alloc<'a>,
    pub state: AllocCondition,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Slot<'a> {
    Held(Alloc<'a>),
    /// Its allocation is disconnected and must not be replaced.
    Kept(Alloc<'a>),
    Finished,
    /// With the last allocation that had it, which is disconnected or has left.
    Vacant(Option<SlotAlloc<'a>>),
}

impl<'a> Slot<'a> {
    pub fn holder(&self) -> Option<Alloc<'a>> {
        if let Self::Held(alloc) = self { Some(alloc) } else { None }
    }

    /// The allocation that has the slot or last had it.
    pub fn occupant(&self) -> Option<Alloc<'a>> {
        match self {
            Self::Held(alloc) | Self::Kept(alloc) => Some(alloc),
            Self::Vacant(last) => last.map(|member| member.alloc),
            Self::Finished => None,
        }
    }
}

/// The job is past its first placement: the allocation runs, is owed a replacement, or is of this very version.
pub(crate) fn has_begun(job: &Job, alloc: &Allocation) -> bool {
    alloc.is_live()
        || alloc.job_revision == job.job_modify_index
        || (!job.kind.is_batch() && matches!(state_of_ended(alloc), AllocCondition::Left(_)))
}

fn state_of_ended(alloc: &Allocation) -> AllocCondition {
    let stopped = alloc.desired != DesiredStatus::Run;
    // A stop may cross the report that the work was done.
    let ended_by_itself = |task: &TaskState| {
        let saw = |kind| task.events.iter().any(|event| event.kind == kind);
        !task.failed && saw(TaskEventType::Terminated) && !saw(TaskEventType::Killing) && !saw(TaskEventType::Killed)
    };
    let tasks = &alloc.observed.tasks;
    let done = alloc.status() == ClientStatus::Complete && alloc.job.kind.is_batch();
    if done && (!stopped || (!tasks.is_empty() && tasks.iter().all(ended_by_itself))) {
        return AllocCondition::Finished;
    }

    match (stopped, alloc.status(), alloc.stop_reason()) {
        _ if !alloc.holds_slot() => AllocCondition::Irrelevant,
        (false, ClientStatus::Failed, _) => AllocCondition::Left(LeftBecause::Failed),
        (_, _, Some(StopReason::Migrating)) => AllocCondition::Left(LeftBecause::Migrated),
        (_, _, Some(StopReason::Lost)) => {
            AllocCondition::Left(LeftBecause::Lost(alloc.lineage().disconnected_at.unwrap_or_default()))
        }
        _ => AllocCondition::Left(LeftBecause::Ended),
    }
}

impl<'a> PassContext<'a> {
    /// Since when the node of an allocation that has not ended has been silent.
    fn silence(&self, alloc: &Allocation) -> Option<Timestamp> {
        let noted = alloc.lineage().disconnected_at.filter(|_| alloc.status() == ClientStatus::Unknown);
        match self.fleet.node(alloc.node_id) {
            Some(node) if node.keeps_allocs() => None,
            Some(node) => noted.or(Some(node.status_since)),
            None => noted.or(Some(self.now)),
        }
    }

    /// Nothing about its node or its environment calls for a change to it.
    pub fn may_stay(&self, alloc: &Allocation) -> bool {
        alloc.is_live() && alloc.transition.migrate != Some(true) && !self.suspended && self.silence(alloc).is_none()
    }

    /// Deals with an allocation's node and with a request to move it.
    pub(super) fn observe(&self, alloc: Alloc<'a>, work: &mut GroupWork<'a>) -> SlotAlloc<'a> {
        let silence = if alloc.status().is_terminal() { None } else { self.silence(alloc) };
        let unknown = alloc.status() == ClientStatus::Unknown;
        let left =
            |how| if alloc.lineage().next.is_some() { AllocCondition::Irrelevant } else { AllocCondition::Left(how) };
        let state = if !alloc.is_live() {
            work.edits.extend(silence.map(|since| (alloc, Edit::Lose(since))));
            state_of_ended(alloc)
        } else if alloc.transition.migrate == Some(true) {
            self.stop(alloc, StopReason::Migrating, work);
            left(LeftBecause::Migrated)
        } else if self.suspended {
            self.stop(alloc, StopReason::Suspended, work);
            left(LeftBecause::Ended)
        } else if silence.is_some() || unknown {
            // A node that is back has the time that is left to say what became of it.
            let since = silence.or(alloc.lineage().disconnected_at).unwrap_or(alloc.modify_time);
            if self.awaits(alloc, since, work) {
                work.edits.extend((!unknown).then_some((alloc, Edit::Disconnect(since))));
                AllocCondition::Disconnected
            } else {
                work.edits.extend([(alloc, Edit::Stop(StopReason::Lost)), (alloc, Edit::Lose(since))]);
                left(LeftBecause::Lost(since))
            }
        } else {
            AllocCondition::Present
        };
        SlotAlloc { alloc, state }
    }

    /// The group's `disconnect` block says to go on waiting for an allocation that fell silent at `since`.
    fn awaits(&self, alloc: Alloc<'a>, since: Timestamp, work: &mut GroupWork<'a>) -> bool {
        if !self.meter.spend(2 * steps_to_find_group(&alloc.job, &alloc.group)) {
            return true;
        }
        let Some(group) = alloc.task_group().filter(|_| self.fleet.node(alloc.node_id).is_some()) else { return false };
        if group.disconnect.as_ref().is_some_and(|disconnect| !disconnect.replace) {
            return true;
        }
        let until = group.lost_after().map(|after| since + after).filter(|until| *until > self.now);
        work.wakes.extend(until.map(|at| WakeUp { alloc, at, trigger: Trigger::MaxDisconnectTimeout }));
        until.is_some()
    }

    fn stop(&self, alloc: Alloc<'a>, reason: StopReason, work: &mut GroupWork<'a>) {
        work.edits.push((alloc, Edit::Stop(reason)));
        if alloc.is_live() {
            work.edits.extend(self.silence(alloc).map(|since| (alloc, Edit::Lose(since))));
        }
    }

    /// Stops it if it runs, and sees that nothing replaces it.
    pub(super) fn stop_for_good(&self, member: SlotAlloc<'a>, reason: StopReason, work: &mut GroupWork<'a>) {
        match member.state {
            AllocCondition::Present | AllocCondition::Left(_) => self.stop(member.alloc, reason, work),
            AllocCondition::Disconnected => {
                work.given_up.insert(member.alloc.id);
                self.stop(member.alloc, reason, work);
            }
            AllocCondition::Finished | AllocCondition::Irrelevant => {}
        }
    }

    /// The work for allocations whose job cannot be planned: they stay, unless their node or environment says
    /// otherwise.
    pub fn leave_alone(&self, allocs: &[Alloc<'a>]) -> GroupWork<'a> {
        let mut work = GroupWork::default();
        for alloc in allocs {
            self.observe(alloc, &mut work);
        }
        work
    }

    /// The work for allocations whose job or group is stopped or gone.
    pub fn retire(&self, allocs: impl IntoIterator<Item = Alloc<'a>>) -> GroupWork<'a> {
        let mut work = GroupWork::default();
        for alloc in allocs {
            self.stop_for_good(self.observe(alloc, &mut work), StopReason::NotNeeded, &mut work);
        }
        work
    }
}

impl<'a> GroupReconciler<'a> {
    /// `members` are oldest first.
    pub(super) fn resolve_slot(
        &self,
        requirements: &Requirements<'_>,
        members: &[SlotAlloc<'a>],
        work: &mut GroupWork<'a>,
    ) -> Slot<'a> {
        let with = |state| members.iter().filter(move |member| member.state == state).map(|member| member.alloc);
        if with(AllocCondition::Finished).any(|alloc| self.is_current(alloc)) {
            members.iter().for_each(|member| self.context.stop_for_good(*member, StopReason::NotNeeded, work));
            return Slot::Finished;
        }
        let holder = with(AllocCondition::Present).reduce(|older, newer| self.choose(requirements, older, newer));
        let unreplaced = |member: &&SlotAlloc<'a>| match member.state {
            AllocCondition::Disconnected => member.alloc.lineage().next.is_none(),
            state => matches!(state, AllocCondition::Left(_)),
        };
        let last = members.iter().rfind(unreplaced).copied();
        let kept = holder.or(last.map(|member| member.alloc)).map(|alloc| alloc.id);
        let contested = with(AllocCondition::Present).any(|alloc| has_returned(alloc));
        for member in members.iter().filter(|member| Some(member.alloc.id) != kept) {
            // One that is disconnected and has been replaced is compared with its replacement when it returns.
            if member.state != AllocCondition::Disconnected || contested || (holder.is_some() && unreplaced(&member)) {
                let reason = if contested { StopReason::OtherKept } else { StopReason::NotNeeded };
                self.context.stop_for_good(*member, reason, work);
            }
        }
        match (holder, last) {
            (Some(holder), _) => {
                work.edits.extend(has_returned(holder).then_some((holder, Edit::Reconnect)));
                Slot::Held(holder)
            }
            (None, Some(SlotAlloc { alloc, state: AllocCondition::Disconnected }))
                if !self.replaces_when_disconnected(alloc) =>
            {
                Slot::Kept(alloc)
            }
            (None, last) => Slot::Vacant(last),
        }
    }

    /// Replacing an allocation that may still run counts as rescheduling it.
    fn replaces_when_disconnected(&self, alloc: &Allocation) -> bool {
        let allowed = !self.context.meter.is_aborted()
            && alloc.task_group().is_some_and(|group| {
                let policy = group.reschedule_policy.as_ref();
                group.disconnect.as_ref().is_some_and(|disconnect| disconnect.replace)
                    && policy.is_some_and(|policy| alloc.has_reschedules_left(policy, self.context.now))
            });
        // A node that is back is about to say whether it still runs.
        let is_back = self.context.fleet.node(alloc.node_id).is_some_and(|node| node.status == NodeStatus::Ready);
        allowed && !is_back && !self.job.kind.is_per_node()
    }

    /// Which of two that both run in one slot stays: a promoted canary and the older version, or one that has returned
    /// and its replacement.
    fn choose(&self, requirements: &Requirements<'_>, older: Alloc<'a>, newer: Alloc<'a>) -> Alloc<'a> {
        if older.job_revision > newer.job_revision {
            return older;
        }
        let outdated = older.job_revision < newer.job_revision && self.is_destructive(&older.job, &newer.job);
        if outdated || !has_returned(older) {
            return newer;
        }
        let score = |alloc: &Allocation| {
            let node = self.context.fleet.node(alloc.node_id);
            (alloc.status() == ClientStatus::Running, node.map(|node| requirements.affinity(&node.info)))
        };
        let keep_older = match self.group.disconnect.as_ref().map(|it| it.reconcile).unwrap_or_default() {
            Reconcile::KeepOriginal => true,
            Reconcile::KeepReplacement => false,
            Reconcile::BestScore => score(older) >= score(newer),
            Reconcile::LongestRunning => {
                running_since(self.context.view, older) <= running_since(self.context.view, newer)
            }
        };
        if keep_older { older } else { newer }
    }
}

fn has_returned(alloc: &Allocation) -> bool {
    alloc.lineage().disconnected_at.is_some()
}

/// The end of time if it has not started. Without a note of its start, it has run since it was placed.
fn running_since(view: &Snapshot, alloc: &Allocation) -> Timestamp {
    let placed = || alloc.longest_running_task().map(|_| view.clock().corrected(alloc.create_time, alloc.create_index));
    alloc
        .report_times
        .as_ref()
        .and_then(|report_times| report_times.started)
        .or_else(placed)
        .unwrap_or(Timestamp(i64::MAX))
}

//! The latest entries, for those who follow changes rather than state.
//!
//! Invariant: each environment has a share of its own, and so have the cluster's rows. A flood in one pushes out only
//! its own changes, and only those who follow them miss anything.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use tarpan_model::{Index, id::Namespace};
use tarpan_state::{Entry, Touched};

/// Bounds the memory that old rows are kept alive for. A share's newest entry stays whatever its size.
const CHANGES_PER_SHARE: u64 = 8192;
const KEPT_CHANGES: u64 = 4 * CHANGES_PER_SHARE;
/// A change counts once more for each multiple of this in its row's weight.
const BYTES_PER_CHANGE: u64 = 8 << 10;

/// An environment, or `None` for the cluster.
type Owner = Option<Namespace>;

#[derive(Debug, Clone, Default)]
pub struct RecentEntries {
    /// Each with only the changes and effects that were asked for.
    pub entries: Vec<Arc<Entry>>,
    /// Some changes before these were asked for and are no longer kept.
    pub missed: bool,
    /// If some were missed, the index after which none is.
    pub whole_after: Index,
    /// The index up to which the backlog was read.
    pub until: Index,
}

pub(crate) struct Backlog {
    /// The changes of each entry, split by owner.
    parts: BTreeMap<Index, Vec<(Owner, Arc<Entry>)>>,
    shares: HashMap<Owner, Share>,
    changes: u64,
    /// Of any share.
    forgotten_until: Index,
    /// No share has forgotten anything after this.
    complete_after: Index,
}

#[derive(Default)]
struct Share {
    /// Each with the number of changes that it counts for.
    entries: VecDeque<(Index, u64)>,
    changes: u64,
    forgotten_until: Index,
}

/// One owner's changes of an entry, and how many they count for.
pub(crate) struct Part(Owner, Arc<Entry>, u64);

/// Most entries have one owner, and are not copied.
pub(crate) fn split(entry: Arc<Entry>, touched: &Touched) -> Vec<Part> {
    let counted =
        || touched.writes(&entry).map(|(change, owner, weight)| (change, owner, 1 + weight / BYTES_PER_CHANGE));
    let mut counts = BTreeMap::<Option<&Namespace>, u64>::new();
    counted().for_each(|(_, owner, count)| *counts.entry(owner).or_default() += count);
    for effect in &entry.effects {
        *counts.entry(effect.environment()).or_default() += effect.weight().map_or(0, |it| 1 + it / BYTES_PER_CHANGE);
    }
    let mut owned = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    if counts.len() > 1 {
        counted().for_each(|(change, owner, _)| owned.entry(owner).or_default().0.push(change.clone()));
        entry.effects.iter().for_each(|effect| owned.entry(effect.environment()).or_default().1.push(effect.clone()));
    }
    let parts = counts.into_iter().map(|(owner, count)| {
        let own = owned.remove(&owner);
        let own = own.map(|(changes, effects)| Entry { changes, effects, cause: entry.cause.clone(), ..*entry });
        Part(owner.cloned(), own.map_or_else(|| entry.clone(), Arc::new), count.min(CHANGES_PER_SHARE))
    });
    parts.collect()
}

impl Backlog {
    pub(crate) fn starting_after(index: Index) -> Self {
        let (parts, shares) = Default::default();
        Self { parts, shares, changes: 0, forgotten_until: index, complete_after: index }
    }

    pub(crate) fn push(&mut self, Part(owner, entry, count): Part) {
        while self.shares.get(&owner).is_some_and(|share| share.changes + count > CHANGES_PER_SHARE) {
            self.forget_oldest(&owner);
        }
        let share = self.shares.entry(owner.clone()).or_default();
        share.entries.push_back((entry.index, count));
        share.changes += count;
        self.changes += count;
        self.parts.entry(entry.index).or_insert_with(|| Vec::with_capacity(1)).push((owner, entry));
        while self.changes > KEPT_CHANGES
            && let Some((index, parts)) = self.parts.pop_first()
        {
            self.forgotten_until = index;
            for (owner, _) in parts {
                self.forget_oldest(&owner);
                if self.shares.get(&owner).is_some_and(|share| share.entries.is_empty()) {
                    self.shares.remove(&owner);
                }
            }
        }
    }

    fn forget_oldest(&mut self, owner: &Owner) {
        let Some(share) = self.shares.get_mut(owner) else { return };
        let Some((index, count)) = share.entries.pop_front() else { return };
        (share.changes, share.forgotten_until) = (share.changes - count, index);
        (self.changes, self.complete_after) = (self.changes - count, self.complete_after.max(index));
        if let Some(parts) = self.parts.get_mut(&index) {
            parts.retain(|(other, _)| other != owner);
            if parts.is_empty() {
                self.parts.remove(&index);
            }
        }
    }

    /// Reads at most `most` entries, wanted or not.
    pub(crate) fn after(&self, index: Index, most: usize, wants: &dyn Fn(Option<&Namespace>) -> bool) -> RecentEntries {
        let mut whole_after = self.forgotten_until;
        if index < self.complete_after {
            let lost =
                self.shares.iter().filter(|(owner, share)| index < share.forgotten_until && wants(owner.as_ref()));
            whole_after = lost.map(|(_, share)| share.forgotten_until).fold(whole_after, Index::max);
        }
        let mut recent = RecentEntries { entries: Vec::new(), missed: index < whole_after, whole_after, until: index };
        for (index, parts) in self.parts.range(index.saturating_add(1)..).take(most) {
            recent.until = *index;
            let mut wanted = parts.iter().filter(|(owner, _)| wants(owner.as_ref())).map(|(_, part)| part);
            let Some(mut entry) = wanted.next().cloned() else { continue };
            for part in wanted {
                let whole = Arc::make_mut(&mut entry);
                whole.changes.extend_from_slice(&part.changes);
                whole.effects.extend_from_slice(&part.effects);
            }
            recent.entries.push(entry);
        }
        recent
    }
}

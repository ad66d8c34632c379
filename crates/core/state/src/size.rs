//! How much state each environment stores, and how much it may.
//!
//! Invariant: an environment's total is the sum of the [weights](crate::weight) of its rows, in which a tagged version
//! that a stop would copy counts twice. What only an operator can write, such as the environment's own record and the
//! policies attached to it, is not among those.

use std::{fmt, sync::Arc};

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    id::{JobKey, Namespace},
    job_record::JobVersion,
};

use crate::{
    Change, Snapshot, Topic, Touched,
    table::{self, EnvironmentRows, TableSpec},
};

/// For a state whose leader has named no limit.
pub const DEFAULT_STATE_LIMIT: u64 = 6 << 30;
/// What a write copies of the maps that hold its row.
const COPIED_BYTES: u64 = 4 << 10;

#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    bytes: OrdMap<Namespace, u64>,
    nearly_full: OrdSet<Namespace>,
    superseded: u64,
}

/// The state of one environment, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateSize {
    pub bytes: u64,
    pub limit: u64,
}

impl StateSize {
    pub fn room(self) -> u64 {
        self.limit.saturating_sub(self.bytes)
    }

    pub fn is_full(self) -> bool {
        self.room() == 0
    }

    /// It is also past the extra 25% that scaling down and the versions of stopped jobs may take.
    pub fn is_past_reserve(self) -> bool {
        self.bytes > self.limit.saturating_add(self.limit / 4)
    }

    fn is_nearly_full(self) -> bool {
        self.room() < self.limit / 8
    }
}

impl fmt::Display for StateSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bytes, limit] = [self.bytes, self.limit].map(|bytes| bytes as f64 / f64::from(1 << 20));
        write!(f, "{bytes:.1} MiB of state, and its limit is {limit:.1} MiB")
    }
}

impl Snapshot {
    pub fn state_size(&self, name: &str) -> StateSize {
        StateSize { bytes: self.totals.bytes.get(name).copied().unwrap_or(0), limit: self.state_limit(name) }
    }

    /// An estimate of the bytes that writes have replaced or deleted so far. So the difference between two states is
    /// what the older one keeps alive. It is not saved, and starts anew when rows are loaded.
    pub fn superseded_bytes(&self) -> u64 {
        self.totals.superseded
    }

    /// Those with less than an eighth of their limit left. [`Topic::NearlyFull`] signals a new one.
    pub fn nearly_full_environments(&self) -> impl Iterator<Item = &Namespace> {
        self.totals.nearly_full.iter()
    }

    fn state_limit(&self, name: &str) -> u64 {
        let own = self.environment(name).map_or(0, |environment| environment.max_state_mb.saturating_mul(1 << 20));
        [own, self.scheduler_config().state_limit].into_iter().find(|limit| *limit > 0).unwrap_or(DEFAULT_STATE_LIMIT)
    }

    /// Counts a write or deletion that is about to be applied, and returns the weight of the row that it replaces.
    #[inline(always)] // So that the functions in `table`, which is a constant, are called directly.
    pub(crate) fn count_row<T: TableSpec>(
        &mut self,
        table: EnvironmentRows<T>,
        key: &T::Key,
        new: Option<&T::Row>,
        weight: u64,
        touched: &mut Touched,
    ) -> u64 {
        let old = (table.get)(self, key);
        let old_weight = old.as_ref().map_or(0, T::weight);
        let name = new.or(old.as_ref()).map(table.environment);
        if new.is_none() {
            touched.note_deleted(name, if table.shared_with_other_rows { old_weight } else { 0 });
        }
        if let Some(name) = name.filter(|_| old_weight != weight) {
            self.recount(name, old_weight, weight, table.written_by_failed_plans && new.is_some(), touched);
        }
        old_weight
    }

    pub(crate) fn count_superseded(&mut self, replaced_weight: u64) {
        self.totals.superseded += replaced_weight + COPIED_BYTES;
    }

    /// A stop is never refused, and its copy of a tagged version cannot take that one's place. So the copy is counted
    /// in advance.
    pub(crate) fn version_counted_twice(&self, key: &JobKey) -> Option<Arc<JobVersion>> {
        self.job_entry(key)?.current().filter(|version| version.tag.is_some() && !version.job.stop).cloned()
    }

    /// After a change of a job's record or versions, with its [`Self::version_counted_twice`] from before.
    pub(crate) fn count_stop(&mut self, key: &JobKey, old: Option<Arc<JobVersion>>, touched: &mut Touched) {
        let new = self.version_counted_twice(key);
        if old.as_ref().map(Arc::as_ptr) != new.as_ref().map(Arc::as_ptr) {
            let [was, is] = [old, new].map(|version| version.map_or(0, |it| Change::PutJobVersion(it).weight()));
            self.recount(&key.namespace, was, is, false, touched);
        }
    }

    fn recount(&mut self, name: &Namespace, was: u64, is: u64, is_from_failed_plan: bool, touched: &mut Touched) {
        let before = self.state_size(name);
        let after = StateSize { bytes: (before.bytes + is).saturating_sub(was), ..before };
        table::set(&mut self.totals.bytes, name.clone(), (after.bytes > 0).then_some(after.bytes));
        if before.is_nearly_full() != after.is_nearly_full() {
            self.note_fullness(name, touched);
        }
        if is < was && !is_from_failed_plan && before.bytes > before.limit / 2 {
            touched.mark(Topic::Capacity);
        }
    }

    pub(crate) fn note_fullness(&mut self, name: &Namespace, touched: &mut Touched) {
        let is_nearly_full = self.state_size(name).is_nearly_full();
        table::set_member(&mut self.totals.nearly_full, name, is_nearly_full);
        if is_nearly_full {
            touched.mark(Topic::NearlyFull);
        }
    }

    /// After a change of the cluster's limit.
    pub(crate) fn note_all_fullness(&mut self, touched: &mut Touched) {
        for name in self.totals.bytes.clone().keys() {
            self.note_fullness(name, touched);
        }
    }
}

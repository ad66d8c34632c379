//! How good a node is for one more allocation, among nodes that the job's affinities and spreads like equally.

use tarpan_model::{resources::Amount, scheduling::Algorithm};

use crate::reconcile::Alloc;

/// A greater score is better, and any node with room beats any that needs evictions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Score {
    Evicts(i64),
    Fits(i64),
}

impl Score {
    /// For a node that would have `used` of `capacity`, and already has `siblings` of the group's `count` allocations.
    ///
    /// Fullness runs from 0 to 1, and each resource counts for more the emptier it is, so bin packing prefers a node
    /// that is filled evenly. Siblings halve it and take their share off, so a small group is kept apart and a large
    /// one doubles up only on nodes that are well filled.
    pub fn of_fit(algorithm: Algorithm, used: Amount, capacity: Amount, siblings: i64, count: u32) -> Self {
        let emptiness = |used: u64, all: u64| (std::f64::consts::LN_10 * (1.0 - used as f64 / all.max(1) as f64)).exp();
        let fullness =
            (20.0 - emptiness(used.cpu, capacity.cpu) - emptiness(used.memory_mb, capacity.memory_mb)) / 18.0;
        let mut score = match algorithm {
            Algorithm::Binpack => fullness,
            Algorithm::Spread => 1.0 - fullness,
        };
        if siblings > 0 {
            score = (score - (siblings + 1) as f64 / f64::from(count.max(1))) / 2.0;
        }
        Self::Fits((score * 1e12) as i64)
    }

    /// The less important the most important victim the better, and then the fewer the better.
    pub fn of_eviction(victims: &[Alloc<'_>]) -> Self {
        let highest = victims.iter().map(|alloc| i64::from(alloc.job.priority)).max().unwrap_or(0);
        Self::Evicts(-(highest << 24) - victims.len() as i64)
    }

    pub fn fits(self) -> bool {
        matches!(self, Self::Fits(_))
    }
}

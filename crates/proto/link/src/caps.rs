//! What one allocation, and one environment, may hold of a node and of its connection.
//!
//! Invariant: only a charge that grows is refused, so the one who passes a cap is the one who fails. Whether a set of
//! charges fits does not depend on their order, so a node and its server agree.

use std::{collections::HashMap, fmt, hash::Hash, sync::Arc};

use parking_lot::Mutex;
use tarpan_model::id::{AllocId, Namespace};

#[derive(Debug, PartialEq, Eq)]
pub struct Cap {
    /// Completes "more than 100 …".
    pub what: &'static str,
    pub counts_bytes: bool,
    pub per_allocation: usize,
    /// For all the allocations of one environment on one node.
    pub per_environment: usize,
    /// This much of each allocation's does not count for its environment, so a modest one never fails.
    pub exempt: usize,
}

impl Cap {
    pub const LOOKUPS: Self = Self {
        what: "template lookups",
        counts_bytes: false,
        per_allocation: 4096,
        per_environment: 32_768,
        exempt: 128,
    };

    /// By [`Answer::weight`](crate::Answer::weight). One answer can be this large, and must fit a frame.
    pub const LOOKUP_DATA: Self = Self {
        what: "of data for templates",
        counts_bytes: true,
        per_allocation: 48 << 20,
        per_environment: 256 << 20,
        exempt: 256 << 10,
    };

    pub const STREAMS: Self = Self {
        what: "open logs, files and exec sessions",
        counts_bytes: false,
        per_allocation: 256,
        per_environment: 1024,
        exempt: 0,
    };
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OverCap {
    #[error("the allocation would have more than {} {}, which is the limit", Amount(.0, .0.per_allocation), .0.what)]
    Allocation(&'static Cap),
    #[error(
        "environment {} would have more than {} {} on this node, which is the limit",
        .1, Amount(.0, .0.per_environment), .0.what
    )]
    Environment(&'static Cap, Namespace),
}

struct Amount<'a>(&'a Cap, usize);

impl fmt::Display for Amount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.counts_bytes { write!(f, "{} MiB", self.1 >> 20) } else { self.1.fmt(f) }
    }
}

/// Counts what is held under one cap on one node. Clones share the count.
#[derive(Clone)]
pub struct Ledger {
    cap: &'static Cap,
    totals: Arc<Mutex<Totals>>,
}

#[derive(Default)]
struct Totals {
    allocations: HashMap<AllocId, usize>,
    environments: HashMap<Namespace, usize>,
}

/// A part of what an allocation holds. It is given back when this is dropped.
pub struct Charge {
    ledger: Ledger,
    alloc: AllocId,
    environment: Namespace,
    amount: usize,
}

impl Ledger {
    pub fn new(cap: &'static Cap) -> Self {
        Self { cap, totals: Arc::default() }
    }

    /// A charge of nothing yet.
    pub fn open(&self, alloc: AllocId, environment: &Namespace) -> Charge {
        Charge { ledger: self.clone(), alloc, environment: environment.clone(), amount: 0 }
    }

    pub fn charge(&self, alloc: AllocId, environment: &Namespace, amount: usize) -> Result<Charge, OverCap> {
        let mut charge = self.open(alloc, environment);
        charge.set(amount).map(|()| charge)
    }
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// The most that it could be set to now.
    pub fn room(&self) -> usize {
        let (cap, (own, others)) = (self.ledger.cap, self.beside(&self.ledger.totals.lock()));
        cap.per_allocation.min(cap.exempt + cap.per_environment - others) - own
    }

    /// If it is refused, the charge stays as it was.
    pub fn set(&mut self, amount: usize) -> Result<(), OverCap> {
        if amount == self.amount {
            return Ok(());
        }
        let (cap, mut totals) = (self.ledger.cap, self.ledger.totals.lock());
        let (own, others) = self.beside(&totals);
        let of_allocation = own.saturating_add(amount);
        if of_allocation > cap.per_allocation {
            return Err(OverCap::Allocation(cap));
        }
        let of_environment = others + of_allocation.saturating_sub(cap.exempt);
        if of_environment > cap.per_environment {
            return Err(OverCap::Environment(cap, self.environment.clone()));
        }
        store(&mut totals.allocations, &self.alloc, of_allocation);
        store(&mut totals.environments, &self.environment, of_environment);
        self.amount = amount;
        Ok(())
    }

    pub fn lower_to(&mut self, most: usize) {
        // Less is never refused.
        let _ = self.set(self.amount.min(most));
    }

    pub fn release(&mut self) {
        self.lower_to(0);
    }

    /// The allocation's other charges, and what the other allocations count for in the environment.
    fn beside(&self, totals: &Totals) -> (usize, usize) {
        let of_allocation = totals.allocations.get(&self.alloc).copied().unwrap_or(0);
        let of_environment = totals.environments.get(&self.environment).copied().unwrap_or(0);
        let counted = of_allocation.saturating_sub(self.ledger.cap.exempt);
        (of_allocation - self.amount, of_environment.saturating_sub(counted))
    }
}

fn store<K: Hash + Eq + Clone>(totals: &mut HashMap<K, usize>, key: &K, total: usize) {
    if total == 0 {
        totals.remove(key);
    } else {
        totals.insert(key.clone(), total);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAP: Cap = Cap { what: "things", counts_bytes: false, per_allocation: 10, per_environment: 12, exempt: 2 };

    #[test]
    fn the_one_who_passes_a_cap_is_the_one_who_fails() {
        let ledger = Ledger::new(&CAP);
        let charge = |alloc, environment: &str, amount| {
            ledger.charge(AllocId::from_u128(alloc), &environment.into(), amount).map_err(|over| over.to_string())
        };
        let (mut first, second) = (charge(1, "a", 6).unwrap(), charge(1, "a", 4).unwrap());
        assert_eq!(
            charge(1, "a", 1).err().unwrap(),
            "the allocation would have more than 10 things, which is the limit"
        );
        assert!(charge(2, "a", 7).err().unwrap().starts_with("environment a would have more than 12 things"));
        let mut last = charge(2, "a", 6).unwrap();
        assert_eq!((first.room(), last.room()), (6, 6));

        // The environment is full, but not for a modest allocation, and no other environment is.
        assert!(charge(3, "a", 3).is_err() && charge(3, "a", 2).is_ok() && charge(4, "b", 10).is_ok());
        first.set(2).unwrap();
        last.set(10).unwrap();
        drop((first, second, last));
        let totals = ledger.totals.lock();
        assert!(totals.allocations.is_empty() && totals.environments.is_empty());
    }
}

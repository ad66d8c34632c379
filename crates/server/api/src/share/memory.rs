//! Budgets the memory that an agent holds on behalf of its callers.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    sync::Arc,
};

use hyper::StatusCode;
use parking_lot::Mutex;

use super::{MIB, Requester, Tenant};
use crate::error::{Error, Result};

/// Up to this size, a body or an answer is not charged, and so never refused.
pub(crate) const SMALL_BYTES: usize = 128 << 10;

/// In bytes. Once any of the three is reached, further charges are refused.
#[derive(Clone, Copy)]
pub(super) struct MemoryLimits {
    pub tenant: usize,
    pub requester: usize,
    pub all: usize,
}

pub(super) struct MemoryBudget {
    what: &'static str,
    limits: MemoryLimits,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    tenants: HashMap<Tenant, usize>,
    requesters: HashMap<Requester, usize>,
    all: usize,
}

impl MemoryBudget {
    pub fn new(what: &'static str, limits: MemoryLimits) -> Arc<Self> {
        Arc::new(Self { what, limits, used: Mutex::default() })
    }

    /// Starts a charge of zero bytes.
    pub fn charge(self: &Arc<Self>, tenant: Tenant) -> MemoryCharge {
        MemoryCharge { budget: self.clone(), tenant, bytes: 0 }
    }
}

/// The memory that one body or answer is charged for, until this is dropped.
pub(crate) struct MemoryCharge {
    budget: Arc<MemoryBudget>,
    tenant: Tenant,
    bytes: usize,
}

impl MemoryCharge {
    /// Fails if a limit has been reached, so that the charge may not grow.
    pub fn check(&self) -> Result<()> {
        let (MemoryBudget { what, limits, .. }, used) = (&*self.budget, self.budget.used.lock());
        let levels = [
            ("this environment", used.tenants.get(&self.tenant).copied().unwrap_or(0), limits.tenant),
            ("this caller", used.requesters.get(&self.tenant.requester).copied().unwrap_or(0), limits.requester),
            ("all callers", used.all, limits.all),
        ];
        match levels.into_iter().find(|(_, used, limit)| used >= limit) {
            None => Ok(()),
            Some((whom, _, limit)) => Err(Error::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("this agent holds {} MiB of {what} for {whom}, which is the limit; try again", limit / MIB),
            )),
        }
    }

    /// A charge is capped, so that one huge charge cannot take a tenant from its own limit to its requester's.
    pub fn grow(&mut self, bytes: usize) {
        let MemoryLimits { tenant, requester, .. } = self.budget.limits;
        let more = bytes.min((requester - tenant) / 2 - self.bytes);
        if more > 0 {
            let mut used = self.budget.used.lock();
            *used.tenants.entry(self.tenant.clone()).or_default() += more;
            *used.requesters.entry(self.tenant.requester.clone()).or_default() += more;
            used.all += more;
            self.bytes += more;
        }
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut used = self.budget.used.lock();
            release(&mut used.tenants, self.tenant.clone(), self.bytes);
            release(&mut used.requesters, self.tenant.requester.clone(), self.bytes);
            used.all -= self.bytes;
        }
    }
}

fn release<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K, bytes: usize) {
    if let Entry::Occupied(mut count) = counts.entry(key) {
        *count.get_mut() -= bytes;
        if *count.get() == 0 {
            count.remove();
        }
    }
}

/// For [`bytes::Bytes::from_owner`]: the guard is dropped with the last handle on the bytes.
pub(crate) struct GuardedBytes<G> {
    pub bytes: Vec<u8>,
    pub _guard: G,
}

impl<G> AsRef<[u8]> for GuardedBytes<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_that_fills_its_share_leaves_some_for_others() {
        let budget = MemoryBudget::new("things", MemoryLimits { tenant: 4 * MIB, requester: 8 * MIB, all: 12 * MIB });
        let mut held = Vec::new();
        let mut fill = |host: u8, environment: &str, bytes: usize| {
            let tenant = Tenant { environment: Some(environment.into()), ..Tenant::at([192, 0, 2, host].into()) };
            loop {
                let mut charge = budget.charge(tenant.clone());
                if let Err(error) = charge.check() {
                    return error.message;
                }
                charge.grow(bytes);
                held.push(charge);
            }
        };
        assert!(fill(1, "a", usize::MAX).contains("4 MiB of things for this environment"));
        assert!(fill(1, "b", MIB).contains("for this environment"));
        assert!(fill(1, "c", MIB).contains("8 MiB of things for this caller"));
        assert!(fill(2, "a", MIB).contains("for this environment"));
        assert!(fill(3, "a", MIB).contains("12 MiB of things for all callers"));
        assert_eq!(held.len(), 2 + 4 + 4);
        drop(held);
        let used = budget.used.lock();
        assert!(used.all == 0 && used.tenants.is_empty() && used.requesters.is_empty());
    }
}

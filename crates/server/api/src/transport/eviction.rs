//! Tracks each HTTP connection by tenant, so that a process that runs out of file descriptors can evict one of the
//! heaviest user's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::share::{Requester, Tenant};

/// A requester with at most this many connections never has one evicted.
const NEVER_EVICT_UP_TO: usize = 16;

/// Covers all ports of this process.
pub(super) static OPEN_CONNECTIONS: LazyLock<ConnectionTable> = LazyLock::new(ConnectionTable::default);

#[derive(Default)]
pub(super) struct ConnectionTable(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    last_number: u64,
    by_tenant: HashMap<Tenant, BTreeMap<u64, CancellationToken>>,
}

impl Entries {
    fn remove(&mut self, tenant: &Tenant, number: u64) -> Option<CancellationToken> {
        let own = self.by_tenant.get_mut(tenant)?;
        let removed = own.remove(&number);
        if own.is_empty() {
            self.by_tenant.remove(tenant);
        }
        removed
    }
}

impl ConnectionTable {
    pub fn track(&'static self, tenant: Tenant) -> TrackedConnection {
        let (mut entries, evicted) = (self.0.lock(), CancellationToken::new());
        entries.last_number += 1;
        let number = entries.last_number;
        entries.by_tenant.entry(tenant.clone()).or_default().insert(number, evicted.clone());
        TrackedConnection { table: self, number, tenant: Mutex::new(tenant), evicted }
    }

    /// Evicts the oldest connection of the largest tenant of the largest requester. False if no requester has many.
    pub fn evict_one(&self) -> bool {
        let mut entries = self.0.lock();
        let mut requesters = HashMap::<&Requester, usize>::new();
        for (tenant, own) in &entries.by_tenant {
            *requesters.entry(&tenant.requester).or_default() += own.len();
        }
        let candidates =
            entries.by_tenant.iter().filter(|(tenant, _)| requesters[&tenant.requester] > NEVER_EVICT_UP_TO);
        let largest = candidates.max_by_key(|(tenant, own)| (requesters[&tenant.requester], own.len()));
        let oldest = largest.and_then(|(tenant, own)| Some((tenant.clone(), *own.first_key_value()?.0)));
        let evicted = oldest.and_then(|(tenant, number)| entries.remove(&tenant, number));
        evicted.inspect(CancellationToken::cancel).is_some()
    }
}

/// A connection's entry in the table, which is removed on drop.
pub(crate) struct TrackedConnection {
    table: &'static ConnectionTable,
    number: u64,
    tenant: Mutex<Tenant>,
    /// Cancelled when it must close.
    pub(super) evicted: CancellationToken,
}

impl TrackedConnection {
    /// A connection belongs to whoever sent its latest request.
    pub fn set_tenant(&self, tenant: &Tenant) {
        let mut present = self.tenant.lock();
        if *present != *tenant {
            let mut entries = self.table.0.lock();
            if let Some(evicted) = entries.remove(&present, self.number) {
                entries.by_tenant.entry(tenant.clone()).or_default().insert(self.number, evicted);
            }
            present.clone_from(tenant);
        }
    }
}

impl Drop for TrackedConnection {
    fn drop(&mut self) {
        self.table.0.lock().remove(self.tenant.get_mut(), self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_requester_with_most_connections_loses_one_however_it_spreads_them() {
        let table: &ConnectionTable = Box::leak(Box::default());
        let track = |host: u8, environment: usize| {
            let tracked = table.track(Tenant::at([192, 0, 2, 9].into()));
            let environment = Some(environment.to_string().as_str().into());
            tracked.set_tenant(&Tenant { environment, ..Tenant::at([192, 0, 2, host].into()) });
            tracked
        };
        let modest: Vec<_> = (0..NEVER_EVICT_UP_TO).map(|_| track(1, 0)).collect();
        let greedy: Vec<_> = (0..=NEVER_EVICT_UP_TO).map(|number| track(2, number.max(1))).collect();
        assert!(table.evict_one() && !table.evict_one());
        let evicted = |entries: &[TrackedConnection]| entries.iter().position(|tracked| tracked.evicted.is_cancelled());
        assert_eq!((evicted(&modest), evicted(&greedy)), (None, Some(0)));
        drop((modest, greedy));
        assert!(table.0.lock().by_tenant.is_empty());
    }
}

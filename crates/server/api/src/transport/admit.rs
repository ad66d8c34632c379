//! Counts open connections by the address or the environment that they come from.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tarpan_model::id::Namespace;

use super::crowd::CROWD;
use crate::share::Party;

/// On all ports of this process.
static OPEN: AtomicU64 = AtomicU64::new(0);

/// Leaves some files for the store and for tasks, however many callers there are.
fn has_room() -> bool {
    let Some(files) = getrlimit(Resource::Nofile).current else { return true };
    let spare = (files / 4).min(1024);
    let Some(excess) = OPEN.load(Relaxed).checked_sub(files - spare) else { return true };
    // One that gives way takes a moment to close.
    CROWD.make_room() && excess < spare / 2
}

/// Counts a socket among those of the process until it is dropped.
pub(super) struct Counted(());

impl Counted {
    pub fn new() -> Self {
        OPEN.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<HashMap<Party, usize>>>);

/// Counts as one connection until it is dropped.
pub struct Seat {
    connections: Connections,
    peer: Party,
    _counted: Counted,
}

impl Connections {
    /// `None` if the peer already has `limit`. Loopback has no limit, and neither has anyone if it is 0.
    ///
    /// If the process is running out of files, whoever has the most connections loses one. If nobody has many, this
    /// is `None` for anyone.
    pub fn admit(&self, peer: IpAddr, limit: usize) -> Option<Seat> {
        let peer = peer.to_canonical();
        self.seat(Party::Address(peer), if peer.is_loopback() { 0 } else { limit })
    }

    /// The same for the tasks and hooks of one environment.
    pub(super) fn admit_tenant(&self, environment: Namespace, limit: usize) -> Option<Seat> {
        self.seat(Party::Environment(environment), limit)
    }

    fn seat(&self, peer: Party, limit: usize) -> Option<Seat> {
        let mut counts = self.0.lock();
        let is_at_limit = limit > 0 && counts.get(&peer).is_some_and(|count| *count >= limit);
        if is_at_limit || !has_room() {
            return None;
        }
        *counts.entry(peer.clone()).or_default() += 1;
        Some(Seat { connections: self.clone(), peer, _counted: Counted::new() })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.connections.0.lock().entry(self.peer.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_but_loopback_has_its_own_limit() {
        let connections = Connections::default();
        let admit = |peer: &str| connections.admit(peer.parse().unwrap(), 1);
        let first = admit("192.0.2.1").unwrap();
        assert!(admit("::ffff:192.0.2.1").is_none());
        assert!(admit("192.0.2.2").is_some());
        assert!([admit("127.0.0.1"), admit("127.0.0.1")].iter().all(Option::is_some));
        drop(first);
        assert!(admit("192.0.2.1").is_some());
        assert!(connections.0.lock().is_empty());
    }
}

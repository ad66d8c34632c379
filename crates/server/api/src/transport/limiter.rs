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

use super::eviction::OPEN_CONNECTIONS;
use crate::share::Requester;

/// Covers all ports of this process.
static OPEN_SOCKETS: AtomicU64 = AtomicU64::new(0);

/// Leaves some file descriptors for the store and for tasks, however many callers there are.
fn has_spare_descriptors() -> bool {
    let Some(files) = getrlimit(Resource::Nofile).current else { return true };
    let spare = (files / 4).min(1024);
    let Some(excess) = OPEN_SOCKETS.load(Relaxed).checked_sub(files - spare) else { return true };
    // An evicted connection takes a moment to close.
    OPEN_CONNECTIONS.evict_one() && excess < spare / 2
}

/// Counts a socket among those of the process until it is dropped.
pub(super) struct OpenSocketGuard(());

impl OpenSocketGuard {
    pub fn new() -> Self {
        OPEN_SOCKETS.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for OpenSocketGuard {
    fn drop(&mut self) {
        OPEN_SOCKETS.fetch_sub(1, Relaxed);
    }
}

#[derive(Clone, Default)]
pub struct ConnectionLimiter(Arc<Mutex<HashMap<Requester, usize>>>);

/// Counts as one connection until it is dropped.
pub struct ConnectionPermit {
    connections: ConnectionLimiter,
    peer: Requester,
    _open_socket: OpenSocketGuard,
}

impl ConnectionLimiter {
    /// `None` if the peer already has `limit`. Loopback has no limit, and neither has anyone if it is 0.
    ///
    /// If the process is running out of file descriptors, the requester with the most connections loses one. If none
    /// has many, this is `None` for every peer.
    pub fn admit(&self, peer: IpAddr, limit: usize) -> Option<ConnectionPermit> {
        let peer = peer.to_canonical();
        self.permit(Requester::Address(peer), if peer.is_loopback() { 0 } else { limit })
    }

    /// The same for the tasks and hooks of one environment.
    pub(super) fn admit_tenant(&self, environment: Namespace, limit: usize) -> Option<ConnectionPermit> {
        self.permit(Requester::Environment(environment), limit)
    }

    fn permit(&self, peer: Requester, limit: usize) -> Option<ConnectionPermit> {
        let mut counts = self.0.lock();
        let is_at_limit = limit > 0 && counts.get(&peer).is_some_and(|count| *count >= limit);
        if is_at_limit || !has_spare_descriptors() {
            return None;
        }
        *counts.entry(peer.clone()).or_default() += 1;
        Some(ConnectionPermit { connections: self.clone(), peer, _open_socket: OpenSocketGuard::new() })
    }
}

impl Drop for ConnectionPermit {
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
        let connections = ConnectionLimiter::default();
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

//! Counts the memory that callers keep an agent holding.

use std::{
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
    sync::Arc,
};

use hyper::StatusCode;
use parking_lot::Mutex;

use super::{MIB, Party, Tenant};
use crate::error::{Error, Result};

/// Up to this size, a body or an answer is not counted, and so never refused.
pub(crate) const SMALL_BYTES: usize = 128 << 10;

/// In bytes. Whoever has reached one gets no more.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub tenant: usize,
    pub party: usize,
    pub all: usize,
}

pub(super) struct Room {
    what: &'static str,
    limits: Limits,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    tenants: HashMap<Tenant, usize>,
    parties: HashMap<Party, usize>,
    all: usize,
}

impl Room {
    pub fn new(what: &'static str, limits: Limits) -> Arc<Self> {
        Arc::new(Self { what, limits, used: Mutex::default() })
    }

    /// An empty one.
    pub fn claim(self: &Arc<Self>, tenant: Tenant) -> Claim {
        Claim { room: self.clone(), tenant, bytes: 0 }
    }
}

/// The room that one body or answer takes, until this is dropped.
pub(crate) struct Claim {
    room: Arc<Room>,
    tenant: Tenant,
    bytes: usize,
}

impl Claim {
    /// Whether it may grow.
    pub fn check(&self) -> Result<()> {
        let (Room { what, limits, .. }, used) = (&*self.room, self.room.used.lock());
        let levels = [
            ("this environment", used.tenants.get(&self.tenant).copied().unwrap_or(0), limits.tenant),
            ("this caller", used.parties.get(&self.tenant.party).copied().unwrap_or(0), limits.party),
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

    /// A huge one counts only so far that it cannot carry its tenant from its own limit to its party's.
    pub fn grow(&mut self, bytes: usize) {
        let Limits { tenant, party, .. } = self.room.limits;
        let more = bytes.min((party - tenant) / 2 - self.bytes);
        if more > 0 {
            let mut used = self.room.used.lock();
            *used.tenants.entry(self.tenant.clone()).or_default() += more;
            *used.parties.entry(self.tenant.party.clone()).or_default() += more;
            used.all += more;
            self.bytes += more;
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut used = self.room.used.lock();
            release(&mut used.tenants, self.tenant.clone(), self.bytes);
            release(&mut used.parties, self.tenant.party.clone(), self.bytes);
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
pub(crate) struct Held<G> {
    pub bytes: Vec<u8>,
    pub _guard: G,
}

impl<G> AsRef<[u8]> for Held<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_fills_a_share_leaves_room_for_others() {
        let room = Room::new("things", Limits { tenant: 4 * MIB, party: 8 * MIB, all: 12 * MIB });
        let mut held = Vec::new();
        let mut fill = |host: u8, environment: &str, bytes: usize| {
            let tenant = Tenant { environment: Some(environment.into()), ..Tenant::at([192, 0, 2, host].into()) };
            loop {
                let mut claim = room.claim(tenant.clone());
                if let Err(error) = claim.check() {
                    return error.message;
                }
                claim.grow(bytes);
                held.push(claim);
            }
        };
        assert!(fill(1, "a", usize::MAX).contains("4 MiB of things for this environment"));
        assert!(fill(1, "b", MIB).contains("for this environment"));
        assert!(fill(1, "c", MIB).contains("8 MiB of things for this caller"));
        assert!(fill(2, "a", MIB).contains("for this environment"));
        assert!(fill(3, "a", MIB).contains("12 MiB of things for all callers"));
        assert_eq!(held.len(), 2 + 4 + 4);
        drop(held);
        let used = room.used.lock();
        assert!(used.all == 0 && used.tenants.is_empty() && used.parties.is_empty());
    }
}

//! Knows whose each HTTP connection is, so that a process that runs out of files can close one of whoever has most.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::share::{Party, Tenant};

/// A party with no more than this is never made to give way.
const FEW: usize = 16;

/// On all ports of this process.
pub(super) static CROWD: LazyLock<Crowd> = LazyLock::new(Crowd::default);

#[derive(Default)]
pub(super) struct Crowd(Mutex<Members>);

#[derive(Default)]
struct Members {
    last_number: u64,
    by_tenant: HashMap<Tenant, BTreeMap<u64, CancellationToken>>,
}

impl Members {
    fn remove(&mut self, tenant: &Tenant, number: u64) -> Option<CancellationToken> {
        let own = self.by_tenant.get_mut(tenant)?;
        let removed = own.remove(&number);
        if own.is_empty() {
            self.by_tenant.remove(tenant);
        }
        removed
    }
}

impl Crowd {
    pub fn join(&'static self, tenant: Tenant) -> Member {
        let (mut members, evicted) = (self.0.lock(), CancellationToken::new());
        members.last_number += 1;
        let number = members.last_number;
        members.by_tenant.entry(tenant.clone()).or_default().insert(number, evicted.clone());
        Member { crowd: self, number, tenant: Mutex::new(tenant), evicted }
    }

    /// Has the oldest connection closed of the largest tenant of the largest party. False if nobody has many.
    pub fn make_room(&self) -> bool {
        let mut members = self.0.lock();
        let mut parties = HashMap::<&Party, usize>::new();
        for (tenant, own) in &members.by_tenant {
            *parties.entry(&tenant.party).or_default() += own.len();
        }
        let crowding = members.by_tenant.iter().filter(|(tenant, _)| parties[&tenant.party] > FEW);
        let largest = crowding.max_by_key(|(tenant, own)| (parties[&tenant.party], own.len()));
        let oldest = largest.and_then(|(tenant, own)| Some((tenant.clone(), *own.first_key_value()?.0)));
        let evicted = oldest.and_then(|(tenant, number)| members.remove(&tenant, number));
        evicted.inspect(CancellationToken::cancel).is_some()
    }
}

/// One connection.
pub(crate) struct Member {
    crowd: &'static Crowd,
    number: u64,
    tenant: Mutex<Tenant>,
    /// Cancelled when it must close.
    pub(super) evicted: CancellationToken,
}

impl Member {
    /// A connection belongs to whoever sent its latest request.
    pub fn belongs_to(&self, tenant: &Tenant) {
        let mut present = self.tenant.lock();
        if *present != *tenant {
            let mut members = self.crowd.0.lock();
            if let Some(evicted) = members.remove(&present, self.number) {
                members.by_tenant.entry(tenant.clone()).or_default().insert(self.number, evicted);
            }
            present.clone_from(tenant);
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.crowd.0.lock().remove(self.tenant.get_mut(), self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_one_who_has_most_gives_way_however_it_spreads_them() {
        let crowd: &Crowd = Box::leak(Box::default());
        let join = |host: u8, environment: usize| {
            let member = crowd.join(Tenant::at([192, 0, 2, 9].into()));
            let environment = Some(environment.to_string().as_str().into());
            member.belongs_to(&Tenant { environment, ..Tenant::at([192, 0, 2, host].into()) });
            member
        };
        let modest: Vec<_> = (0..FEW).map(|_| join(1, 0)).collect();
        let greedy: Vec<_> = (0..=FEW).map(|number| join(2, number.max(1))).collect();
        assert!(crowd.make_room() && !crowd.make_room());
        let evicted = |members: &[Member]| members.iter().position(|member| member.evicted.is_cancelled());
        assert_eq!((evicted(&modest), evicted(&greedy)), (None, Some(0)));
        drop((modest, greedy));
        assert!(crowd.0.lock().by_tenant.is_empty());
    }
}

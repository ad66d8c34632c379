//! A subscriber's copy of the service instances that it has been sent, counted at its peak size.

use std::collections::HashMap;

use tarpan_model::{id::AllocId, weight};
use tarpan_wire::service::Registration;

use crate::{
    error::Result,
    share::{MemoryCharge, SMALL_BYTES},
};

pub(super) struct SentInstances {
    instances: HashMap<AllocId, Vec<Registration>>,
    bytes: usize,
    counted: usize,
    charge: MemoryCharge,
}

impl SentInstances {
    pub fn new(charge: MemoryCharge) -> Self {
        Self { instances: HashMap::new(), bytes: 0, counted: 0, charge }
    }

    pub fn take(&mut self, id: AllocId) -> Vec<Registration> {
        let old = self.instances.remove(&id).unwrap_or_default();
        self.bytes -= weight_of(&old);
        old
    }

    /// For an allocation that it does not have.
    pub fn add(&mut self, id: AllocId, instances: Vec<Registration>) -> Result<()> {
        if instances.is_empty() {
            return Ok(());
        }
        self.bytes += weight_of(&instances);
        self.instances.insert(id, instances);
        if self.bytes > self.counted + SMALL_BYTES {
            self.charge.check()?;
            self.charge.grow(self.bytes - self.counted);
            self.counted = self.bytes;
        }
        Ok(())
    }
}

fn weight_of(instances: &[Registration]) -> usize {
    instances.iter().map(|instance| weight::of(instance) as usize).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::share::TenantAccount;

    #[test]
    fn the_copies_of_one_tenant_count_together_and_a_replaced_instance_once() {
        let (account, id) = (TenantAccount::for_test(), AllocId::MIN);
        let large = vec![Registration { tags: vec!["x".repeat(4 << 20)], ..Default::default() }];
        let subscribe = || {
            let mut sent_instances = SentInstances::new(account.charge_for_instances());
            sent_instances.add(id, large.clone()).map(|()| sent_instances)
        };
        let mut first = subscribe().unwrap();
        for _ in 0..100 {
            let old = first.take(id);
            first.add(id, old).unwrap();
        }
        let others: Vec<_> = (0..100).map_while(|_| subscribe().ok()).collect();
        assert_eq!(others.len(), 63);
        assert!(subscribe().err().unwrap().message.contains("256 MiB of subscribers' service instances"));
        drop(first);
        assert!(subscribe().is_ok());
    }
}

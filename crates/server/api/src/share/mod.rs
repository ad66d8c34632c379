//! What all callers of one agent share: threads for heavy work, and memory for large bodies and answers.
//!
//! Invariant: a [`Tenant`] that has used up its share waits or is refused, and leaves some for every other. Knows
//! nothing of what the routes do.

mod memory;
mod tenant;
mod work;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use self::{
    memory::{GuardedBytes, MemoryCharge, SMALL_BYTES},
    tenant::{Requester, Tenant},
    work::{WorkClass, begin_in_turn},
};
use self::{
    memory::{MemoryBudget, MemoryLimits},
    work::WorkTurns,
};
use crate::error::Result;

const MIB: usize = 1 << 20;
const BODIES: MemoryLimits = MemoryLimits { tenant: 64 * MIB, requester: 96 * MIB, all: 128 * MIB };
const ANSWERS: MemoryLimits = MemoryLimits { tenant: 256 * MIB, requester: 512 * MIB, all: 768 * MIB };

pub(crate) struct Shares {
    turns: WorkTurns,
    bodies: Arc<MemoryBudget>,
    answers: Arc<MemoryBudget>,
}

impl Default for Shares {
    fn default() -> Self {
        let (bodies, answers) =
            (MemoryBudget::new("large requests", BODIES), MemoryBudget::new("unread answers", ANSWERS));
        Self { turns: WorkTurns::default(), bodies, answers }
    }
}

/// One tenant's handle on the shared threads and memory.
#[derive(Clone)]
pub(crate) struct TenantAccount {
    pub shares: Arc<Shares>,
    pub tenant: Tenant,
}

impl TenantAccount {
    pub fn charge_for_body(&self) -> MemoryCharge {
        self.shares.bodies.charge(self.tenant.clone())
    }

    pub fn charge_for_answer(&self) -> MemoryCharge {
        self.shares.answers.charge(self.tenant.clone())
    }

    /// Charges an answer, or a chunk of one, to the budget until it has been sent.
    pub fn charge_answer(&self, bytes: Vec<u8>) -> Result<Bytes> {
        if bytes.len() > SMALL_BYTES {
            self.charge_for_answer().check()?;
        }
        Ok(self.charge_answer_unchecked(bytes))
    }

    /// For the answer to a change, which has been made and so cannot be refused.
    pub fn charge_answer_unchecked(&self, mut bytes: Vec<u8>) -> Bytes {
        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        bytes.shrink_to_fit();
        let mut charge = self.charge_for_answer();
        charge.grow(bytes.len());
        Bytes::from_owner(GuardedBytes { bytes, _guard: charge })
    }
}

#[cfg(test)]
impl TenantAccount {
    pub fn for_test() -> Self {
        Self { shares: Arc::default(), tenant: Tenant::at([127, 0, 0, 1].into()) }
    }
}

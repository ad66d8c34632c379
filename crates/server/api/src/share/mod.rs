//! What all callers of one agent share: threads for heavy work, and memory for large bodies and answers.
//!
//! Invariant: a [`Tenant`] that has used up its share waits or is refused, and leaves some for every other. Knows
//! nothing of what the routes do.

mod room;
mod tenant;
mod work;

use std::sync::Arc;

use bytes::Bytes;

pub(crate) use self::{
    room::{Claim, Held, SMALL_BYTES},
    tenant::{Party, Tenant},
    work::{Lane, begin_in_turn},
};
use self::{
    room::{Limits, Room},
    work::Lanes,
};
use crate::error::Result;

const MIB: usize = 1 << 20;
const BODIES: Limits = Limits { tenant: 64 * MIB, party: 96 * MIB, all: 128 * MIB };
const ANSWERS: Limits = Limits { tenant: 256 * MIB, party: 512 * MIB, all: 768 * MIB };
const INSTANCES: Limits = ANSWERS;

pub(crate) struct Shares {
    lanes: Lanes,
    bodies: Arc<Room>,
    answers: Arc<Room>,
    instances: Arc<Room>,
}

impl Default for Shares {
    fn default() -> Self {
        let (bodies, answers) = (Room::new("large requests", BODIES), Room::new("unread answers", ANSWERS));
        let instances = Room::new("subscribers' service instances", INSTANCES);
        Self { lanes: Lanes::default(), bodies, answers, instances }
    }
}

/// One tenant's way to the shares.
#[derive(Clone)]
pub(crate) struct Account {
    pub shares: Arc<Shares>,
    pub tenant: Tenant,
}

impl Account {
    pub fn room_for_body(&self) -> Claim {
        self.shares.bodies.claim(self.tenant.clone())
    }

    pub fn room_for_answer(&self) -> Claim {
        self.shares.answers.claim(self.tenant.clone())
    }

    /// For an event subscriber's copy of the service catalogue.
    pub fn room_for_instances(&self) -> Claim {
        self.shares.instances.claim(self.tenant.clone())
    }

    /// Counts an answer, or a piece of one, until it has been sent.
    pub fn hold_answer(&self, bytes: Vec<u8>) -> Result<Bytes> {
        if bytes.len() > SMALL_BYTES {
            self.room_for_answer().check()?;
        }
        Ok(self.hold_answer_anyway(bytes))
    }

    /// For the answer to a change, which has been made and so cannot be refused.
    pub fn hold_answer_anyway(&self, mut bytes: Vec<u8>) -> Bytes {
        if bytes.len() <= SMALL_BYTES {
            return bytes.into();
        }
        bytes.shrink_to_fit();
        let mut claim = self.room_for_answer();
        claim.grow(bytes.len());
        Bytes::from_owner(Held { bytes, _guard: claim })
    }
}

#[cfg(test)]
impl Account {
    pub fn for_test() -> Self {
        Self { shares: Arc::default(), tenant: Tenant::at([127, 0, 0, 1].into()) }
    }
}

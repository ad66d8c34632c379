//! The work that is suspected of a crash, and its form on disk.

use std::fmt;

use tarpan_model::Index;
use tarpan_model::id::{AllocId, EvalId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Planning an evaluation from the state at this index.
    Planning { eval: EvalId, index: Index },
    /// Anything that a node does for an allocation.
    Allocation(AllocId),
}

impl Work {
    pub(crate) fn to_words(self) -> [u64; 4] {
        let (kind, id, index) = match self {
            Self::Planning { eval, index } => (1, eval.as_u128(), index),
            Self::Allocation(id) => (2, id.as_u128(), 0),
        };
        [kind, (id >> 64) as u64, id as u64, index]
    }

    pub(crate) fn from_words([kind, high, low, index]: [u64; 4]) -> Option<Self> {
        let id = u128::from(high) << 64 | u128::from(low);
        match kind {
            1 => Some(Self::Planning { eval: EvalId::from_u128(id), index }),
            2 => Some(Self::Allocation(AllocId::from_u128(id))),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Abort = 1,
    Fault,
    KilledGrowing,
    KilledComputing,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Abort => "it aborted, as it does when it is refused memory",
            Self::Fault => "it overflowed its stack, or made a bad memory access",
            Self::KilledGrowing => "it was killed while it took ever more memory",
            Self::KilledComputing => "it was killed while it computed without a pause",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Suspect {
    pub work: Work,
    pub cause: Cause,
}

/// Five little-endian `u64`: the cause, the kind of work, the two halves of its id, and its index. Zeros for none.
pub(crate) type Encoded = [u8; 40];
pub(crate) const NO_SUSPECT: Encoded = [0; _];

impl Suspect {
    pub(crate) fn encode(self) -> Encoded {
        let mut bytes = NO_SUSPECT;
        let words = [self.cause as u64].into_iter().chain(self.work.to_words());
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let [cause, work @ ..] = bytes.as_chunks().0.first_chunk::<5>()?.map(u64::from_le_bytes);
        let causes = [Cause::Abort, Cause::Fault, Cause::KilledGrowing, Cause::KilledComputing];
        Some(Self { work: Work::from_words(work)?, cause: causes.into_iter().find(|it| *it as u64 == cause)? })
    }
}

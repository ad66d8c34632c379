//! An environment: what Nomad's API calls a namespace, with a life, a quota and workers of its own.

use std::{collections::BTreeMap, ops};

use serde::{Deserialize, Serialize};

use crate::{
    Index, Labels,
    id::Namespace,
    resources::Amount,
    restrictions::Restrictions,
    time::{Nanos, Timestamp},
};

words!(
    /// It only ever moves forward. To an observer, an environment that is not found is dead.
    Life { Alive = "alive", Dying = "dying", Dead = "dead" }
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub name: Namespace,
    pub description: String,
    pub meta: Labels,
    pub life: Life,
    /// As it was last set; zero for none.
    pub ttl: Nanos,
    /// When it starts dying by itself.
    pub expires_at: Option<Timestamp>,
    /// In each part, zero is no limit.
    pub quota: QuotaAmount,
    /// How much state it may store; zero for the cluster's limit.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub max_state_mb: u64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub restrictions: Restrictions,
    /// Nothing runs in it, and its definitions stay.
    pub suspended: bool,
    /// Work outside the state that must be undone before it can die, by the name of the worker that will undo it.
    pub holds: BTreeMap<String, Hold>,
    /// When its destruction was forced.
    pub forced_at: Option<Timestamp>,
    /// What a forced destruction did not wait for, in sentences.
    pub left_behind: Vec<String>,
    pub create_index: Index,
    pub modify_index: Index,
    pub modify_time: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    /// What is still there, for people: `entries in registry "aws"`.
    pub what: String,
    /// The environment's jobs keep running until it is released.
    pub before_jobs: bool,
}

/// What live allocations take from a quota. Addition and subtraction saturate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaAmount {
    pub cpu: u64,
    pub memory_mb: u64,
    pub allocs: u64,
}

impl QuotaAmount {
    /// That of one allocation.
    pub fn of(amount: Amount) -> Self {
        Self { cpu: amount.cpu, memory_mb: amount.memory_mb, allocs: 1 }
    }

    /// The first part in which it is over `quota`, worded as in Nomad's placement failures.
    pub fn exceeds(self, quota: Self) -> Option<String> {
        [
            ("cpu", self.cpu, quota.cpu),
            ("memory", self.memory_mb, quota.memory_mb),
            ("allocs", self.allocs, quota.allocs),
        ]
        .into_iter()
        .find(|&(_, needed, limit)| limit > 0 && needed > limit)
        .map(|(part, needed, limit)| format!("{part} exhausted ({needed} needed > {limit} limit)"))
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: combine(self.cpu, other.cpu),
            memory_mb: combine(self.memory_mb, other.memory_mb),
            allocs: combine(self.allocs, other.allocs),
        }
    }
}

impl ops::Add for QuotaAmount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl ops::Sub for QuotaAmount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

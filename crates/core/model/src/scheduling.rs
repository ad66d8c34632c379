//! The cluster-wide settings of the scheduler.

use serde::{Deserialize, Serialize};

use crate::{Index, clock::Clock, is_default, job::JobType, pool::NodePool, time::Nanos};

words!(Algorithm { Binpack = "binpack", Spread = "spread" });

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SchedulerConfig {
    pub algorithm: Algorithm,
    pub preempt_for_system: bool,
    pub preempt_for_sysbatch: bool,
    pub preempt_for_service: bool,
    pub preempt_for_batch: bool,
    /// New allocations may use up to their tasks' `memory_max`.
    pub memory_oversubscription: bool,
    /// Jobs cannot be registered, scaled or dispatched.
    pub reject_job_registration: bool,
    /// Evaluations stay pending.
    pub paused: bool,
    /// Not a setting. It is stored in this row because every release can read a row with a field that it does not know.
    #[serde(skip_serializing_if = "is_default")]
    pub clock: Clock,
    /// The bytes of state that an environment may store, from the leader's configuration; zero if it has named none.
    #[serde(skip_serializing_if = "is_default")]
    pub state_limit: u64,
    /// Not the scheduler's. It is in this row for the same reason as the clock.
    #[serde(skip_serializing_if = "is_default")]
    pub server_health: ServerHealthLimits,
    pub create_index: Index,
    pub modify_index: Index,
}

/// How far a follower may be behind the leader and still count as healthy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerHealthLimits {
    /// Since it last had the whole log. It reads the log at least once a second.
    pub last_contact: Nanos,
    pub trailing_entries: u64,
    /// Zero until they are first set.
    pub modify_index: Index,
}

impl Default for ServerHealthLimits {
    fn default() -> Self {
        Self { last_contact: Nanos::seconds(3), trailing_entries: 250, modify_index: 0 }
    }
}

impl SchedulerConfig {
    pub fn oversubscribes(&self, pool: Option<&NodePool>) -> bool {
        pool.and_then(|pool| pool.memory_oversubscription).unwrap_or(self.memory_oversubscription)
    }

    /// Jobs of this type may evict allocations of a much lower priority.
    pub fn preempts_for(&self, kind: JobType) -> bool {
        match kind {
            JobType::Service => self.preempt_for_service,
            JobType::Batch => self.preempt_for_batch,
            JobType::System => self.preempt_for_system,
            JobType::SysBatch => self.preempt_for_sysbatch,
        }
    }
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::Binpack,
            preempt_for_system: true,
            preempt_for_sysbatch: false,
            preempt_for_service: false,
            preempt_for_batch: false,
            memory_oversubscription: true,
            reject_job_registration: false,
            paused: false,
            clock: Clock::default(),
            state_limit: 0,
            server_health: ServerHealthLimits::default(),
            create_index: 0,
            modify_index: 0,
        }
    }
}

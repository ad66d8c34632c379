//! What happens to a group's allocations on an update, a drain, a failure or a lost node.

use serde::{Deserialize, Serialize};

use crate::time::Nanos;

words!(HealthCheck { Checks = "checks", TaskStates = "task_states", Manual = "manual" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct UpdateStrategy {
    pub stagger: Nanos,
    pub max_parallel: u32,
    pub health_check: HealthCheck,
    pub min_healthy_time: Nanos,
    pub healthy_deadline: Nanos,
    pub progress_deadline: Nanos,
    pub auto_revert: bool,
    pub auto_promote: bool,
    pub canary: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct MigrateStrategy {
    pub max_parallel: u32,
    pub health_check: HealthCheck,
    pub min_healthy_time: Nanos,
    pub healthy_deadline: Nanos,
}

words!(RestartMode { Fail = "fail", Delay = "delay" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RestartPolicy {
    pub attempts: u32,
    pub interval: Nanos,
    pub delay: Nanos,
    pub mode: RestartMode,
    pub render_templates: bool,
}

words!(DelayFunction { Constant = "constant", Exponential = "exponential", Fibonacci = "fibonacci" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReschedulePolicy {
    pub attempts: u32,
    pub interval: Nanos,
    pub delay: Nanos,
    pub delay_function: DelayFunction,
    pub max_delay: Nanos,
    pub unlimited: bool,
}

impl ReschedulePolicy {
    /// What a service gets unless it says otherwise.
    pub const UNLIMITED: Self = Self {
        attempts: 0,
        interval: Nanos::ZERO,
        delay: Nanos::seconds(30),
        delay_function: DelayFunction::Exponential,
        max_delay: Nanos::hours(1),
        unlimited: true,
    };

    pub fn is_enabled(&self) -> bool {
        self.unlimited || self.attempts > 0
    }
}

words!(
    /// Which allocation stays when a disconnected one returns and has been replaced.
    Reconcile {
        BestScore = "best_score",
        KeepOriginal = "keep_original",
        KeepReplacement = "keep_replacement",
        LongestRunning = "longest_running",
    }
);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Disconnect {
    pub lost_after: Nanos,
    pub replace: bool,
    pub reconcile: Reconcile,
    pub stop_on_client_after: Option<Nanos>,
}

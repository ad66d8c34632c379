//! The scheduler's cluster-wide settings.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    scheduling::{self, Algorithm},
};

/// `GET /v1/operator/scheduler/configuration`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SchedulerSettings {
    pub scheduler_config: SchedulerConfig,
}

/// Also the body of `PUT /v1/operator/scheduler/configuration`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SchedulerConfig {
    pub scheduler_algorithm: Algorithm,
    pub preemption_config: Preemption,
    /// A request that leaves it out keeps it as it is.
    pub memory_oversubscription_enabled: bool,
    pub reject_job_registration: bool,
    pub pause_eval_broker: bool,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Preemption {
    pub system_scheduler_enabled: bool,
    pub sys_batch_scheduler_enabled: bool,
    pub batch_scheduler_enabled: bool,
    pub service_scheduler_enabled: bool,
}

impl From<&scheduling::SchedulerConfig> for SchedulerConfig {
    fn from(config: &scheduling::SchedulerConfig) -> Self {
        Self {
            scheduler_algorithm: config.algorithm,
            preemption_config: Preemption {
                system_scheduler_enabled: config.preempt_for_system,
                sys_batch_scheduler_enabled: config.preempt_for_sysbatch,
                batch_scheduler_enabled: config.preempt_for_batch,
                service_scheduler_enabled: config.preempt_for_service,
            },
            memory_oversubscription_enabled: config.memory_oversubscription,
            reject_job_registration: config.reject_job_registration,
            pause_eval_broker: config.paused,
            create_index: config.create_index,
            modify_index: config.modify_index,
        }
    }
}

impl From<SchedulerConfig> for scheduling::SchedulerConfig {
    fn from(config: SchedulerConfig) -> Self {
        Self {
            algorithm: config.scheduler_algorithm,
            preempt_for_system: config.preemption_config.system_scheduler_enabled,
            preempt_for_sysbatch: config.preemption_config.sys_batch_scheduler_enabled,
            preempt_for_service: config.preemption_config.service_scheduler_enabled,
            preempt_for_batch: config.preemption_config.batch_scheduler_enabled,
            reject_job_registration: config.reject_job_registration,
            memory_oversubscription: config.memory_oversubscription_enabled,
            paused: config.pause_eval_broker,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SchedulerUpdated {
    /// False if `?cas=` named an old index.
    pub updated: bool,
    pub index: Index,
}

//! What an operator can set about the leader's work.

use std::path::PathBuf;

use tarpan_crash::Suspects;
use tarpan_model::{scheduling::SchedulerConfig, time::Nanos};
use tarpan_state::command::Retention;

use crate::{AccessSettings, TrustSettings, decide::HeartbeatTimeouts};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ControlSettings {
    pub region: String,
    /// How often nodes send a heartbeat. It is shortened to `heartbeat_grace` if that is less.
    pub heartbeat_interval: Nanos,
    /// How late a heartbeat may be.
    pub heartbeat_grace: Nanos,
    /// How long nodes have to find a server that has just started.
    pub failover_grace: Nanos,
    pub retention: Retention,
    pub gc_interval: Nanos,
    /// For a new cluster. After that it is changed through the API, all but its `state_limit`.
    pub scheduler: SchedulerConfig,
    /// A secret that the stored keys are encrypted with.
    pub key_file: Option<PathBuf>,
    pub access: AccessSettings,
    /// `None` if the cluster's own CA is not used.
    pub trust: Option<TrustSettings>,
    pub suspects: Suspects,
}

impl ControlSettings {
    pub(crate) fn heartbeat(&self) -> Nanos {
        self.heartbeat_interval.min(self.heartbeat_grace).max(Nanos::millis(50))
    }

    /// How long a node may be silent.
    pub(crate) fn silence(&self) -> Nanos {
        self.heartbeat() + self.heartbeat_grace
    }

    pub(crate) fn timeouts(&self) -> HeartbeatTimeouts {
        let silence = self.silence();
        HeartbeatTimeouts { heartbeat: self.heartbeat(), silence, failover: self.failover_grace.max(silence) }
    }
}

impl Default for ControlSettings {
    fn default() -> Self {
        Self {
            region: "global".into(),
            heartbeat_interval: Nanos::seconds(5),
            heartbeat_grace: Nanos::seconds(10),
            failover_grace: Nanos::minutes(1),
            retention: Retention::default(),
            gc_interval: Nanos::minutes(5),
            scheduler: SchedulerConfig::default(),
            key_file: None,
            access: AccessSettings::default(),
            trust: None,
            suspects: Suspects::default(),
        }
    }
}

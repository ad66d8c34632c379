//! An environment with its lifecycle, quota and workers.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    environment::{Life, QuotaAmount},
    id::Namespace,
    time::Nanos,
};

use crate::{Span, Time};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Environment {
    pub name: Namespace,
    pub description: String,
    pub meta: Labels,
    pub life: Life,
    pub suspended: bool,
    /// As it was last set; zero for none.
    #[serde(rename = "TTL")]
    pub ttl: Nanos,
    pub expires_at: Option<Time>,
    /// In each part, zero is no limit.
    pub quota: Amounts,
    pub usage: Amounts,
    /// Its own limit on state; zero for the cluster's.
    #[serde(rename = "MaxStateMB")]
    pub max_state_mb: u64,
    pub state: StoredState,
    pub workers: Vec<Worker>,
    /// What its teardown is doing or waiting for.
    pub progress: String,
    pub left_behind: Vec<String>,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Amounts<T: Default = u64> {
    #[serde(rename = "CPU")]
    pub cpu: T,
    #[serde(rename = "MemoryMB")]
    pub memory_mb: T,
    pub allocs: T,
}

impl From<QuotaAmount> for Amounts {
    fn from(QuotaAmount { cpu, memory_mb, allocs }: QuotaAmount) -> Self {
        Self { cpu, memory_mb, allocs }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Worker {
    pub name: String,
    pub state: String,
    pub restarts: u64,
    pub last_error: String,
}

/// The body of a write. What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EnvironmentRequest {
    pub name: Namespace,
    pub description: Option<String>,
    pub meta: Option<Labels>,
    pub suspended: Option<bool>,
    /// Counted from now.
    #[serde(rename = "TTL")]
    pub ttl: Option<Span>,
    pub quota: Amounts<Option<u64>>,
    #[serde(rename = "MaxStateMB", skip_serializing_if = "Option::is_none")]
    pub max_state_mb: Option<u64>,
}

/// An estimate of the memory that an environment's records take on a server.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StoredState {
    pub bytes: u64,
    /// The limit in force; zero for none.
    pub limit_bytes: u64,
}

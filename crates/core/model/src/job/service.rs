//! The services that a group or a task offers, and their checks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Labels, id::TaskName, time::Nanos};

words!(
    /// One built-in catalogue serves both.
    Provider { Consul = "consul", Nomad = "nomad" }
);
words!(AddressMode { Auto = "auto", Host = "host", Driver = "driver", Alloc = "alloc", AllocIpv6 = "alloc_ipv6" });
words!(OnUpdate { RequireHealthy = "require_healthy", IgnoreWarnings = "ignore_warnings", Ignore = "ignore" });
words!(CheckType { Tcp = "tcp", Http = "http", Grpc = "grpc", Script = "script" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Service {
    /// May hold `${…}` names that the node resolves.
    pub name: String,
    pub task_name: TaskName,
    /// A port's label, or a number.
    pub port_label: String,
    pub address_mode: AddressMode,
    pub address: String,
    pub tags: Vec<String>,
    pub canary_tags: Vec<String>,
    pub checks: Vec<Check>,
    pub meta: Labels,
    pub canary_meta: Labels,
    pub on_update: OnUpdate,
    pub provider: Provider,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: CheckType,
    pub command: String,
    pub args: Vec<String>,
    pub path: String,
    pub protocol: String,
    /// Empty for the service's own port.
    pub port_label: String,
    pub address_mode: AddressMode,
    pub interval: Nanos,
    pub timeout: Nanos,
    pub initial_status: String,
    pub notes: String,
    #[serde(rename = "TLSServerName")]
    pub tls_server_name: String,
    #[serde(rename = "TLSSkipVerify")]
    pub tls_skip_verify: bool,
    pub method: String,
    pub header: BTreeMap<String, Vec<String>>,
    /// Merged with the service's own `check_restart`.
    pub check_restart: Option<CheckRestart>,
    #[serde(rename = "GRPCService")]
    pub grpc_service: String,
    #[serde(rename = "GRPCUseTLS")]
    pub grpc_use_tls: bool,
    pub task_name: TaskName,
    pub success_before_passing: u32,
    pub failures_before_critical: u32,
    pub failures_before_warning: u32,
    pub body: String,
    pub on_update: OnUpdate,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CheckRestart {
    pub limit: u32,
    pub grace: Nanos,
    pub ignore_warnings: bool,
}

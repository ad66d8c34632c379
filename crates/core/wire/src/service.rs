//! The service catalogue, and the results of checks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    alloc::AllocRecord,
    id::{AllocId, JobId, Namespace, NodeId, ServiceName, TaskName},
    job::{OnUpdate, Provider},
    service::{CatalogueEntry, CheckStatus},
};

/// An item of `GET /v1/services`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NamespaceServices {
    pub namespace: Namespace,
    pub services: Vec<ServiceStub>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ServiceStub {
    pub service_name: ServiceName,
    pub tags: Vec<String>,
}

/// An item of `GET /v1/service/:name`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Registration {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: ServiceName,
    pub namespace: Namespace,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub datacenter: String,
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    pub tags: Vec<String>,
    pub address: String,
    pub port: u16,
    pub meta: Labels,
    pub provider: Provider,
    /// Always true unless the request had `?health=any`.
    pub healthy: bool,
    /// The worst of its checks.
    pub status: CheckStatus,
    pub create_index: Index,
    pub modify_index: Index,
}

impl From<&CatalogueEntry> for Registration {
    fn from(entry: &CatalogueEntry) -> Self {
        let instance = &entry.instance;
        Self {
            id: instance.id.clone(),
            service_name: instance.name.clone(),
            namespace: entry.job.namespace.clone(),
            node_id: entry.node_id,
            datacenter: entry.datacenter.clone(),
            job_id: entry.job.id.clone(),
            alloc_id: entry.alloc_id,
            tags: instance.tags.clone(),
            address: instance.address.clone(),
            port: instance.port,
            meta: instance.meta.clone(),
            provider: instance.provider,
            healthy: entry.healthy,
            status: instance.status(),
            create_index: entry.create_index,
            modify_index: entry.modify_index,
        }
    }
}

/// A value of `GET /v1/client/allocation/:id/checks`, which is a map by id.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Check {
    #[serde(rename = "ID")]
    pub id: String,
    pub check: String,
    /// The allocation's name.
    pub group: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskName>,
    pub service: ServiceName,
    /// `healthiness`, or `readiness` if a deployment ignores it.
    pub mode: String,
    /// `success`, `failure` or `pending`.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_code: Option<u16>,
    pub output: String,
    /// In Unix seconds.
    pub timestamp: i64,
}

impl Check {
    pub fn all_of(alloc: &AllocRecord) -> BTreeMap<String, Self> {
        let mut all = BTreeMap::new();
        for service in &alloc.observed.services {
            for check in &service.checks {
                let status = match check.status {
                    CheckStatus::Passing => "success",
                    CheckStatus::Pending => "pending",
                    CheckStatus::Warning | CheckStatus::Critical => "failure",
                };
                let shown = Self {
                    id: check.id.clone(),
                    check: check.name.clone(),
                    group: alloc.name(),
                    task: service.task.clone(),
                    service: service.name.clone(),
                    mode: if check.on_update == OnUpdate::Ignore { "readiness" } else { "healthiness" }.into(),
                    status: status.into(),
                    status_code: check.status_code,
                    output: check.output.clone(),
                    timestamp: check.time.unix_seconds(),
                };
                all.insert(check.id.clone(), shown);
            }
        }
        all
    }
}

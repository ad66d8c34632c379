//! The status of the sync to external registries.

use serde::{Deserialize, Serialize};
use tarpan_model::id::{Namespace, ServiceName};

use crate::Time;

/// An entry of `GET /v1/registries`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Registry {
    pub name: String,
    /// `cloudmap` or `consul`.
    #[serde(rename = "Type")]
    pub kind: String,
    /// Its last resync succeeded, and all of `services` are in sync.
    pub in_sync: bool,
    /// When it was last read whole.
    pub last_resync: Option<Time>,
    /// Why the last resync failed, if it did.
    pub error: String,
    pub services: Vec<SyncedService>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SyncedService {
    pub namespace: Namespace,
    pub name: ServiceName,
    /// In the catalogue, healthy or not. 0 while its entries are being removed.
    pub instances: usize,
    pub in_sync: bool,
    /// Kept after the service has recovered.
    pub last_error: String,
    pub last_error_time: Option<Time>,
    /// What the registry cannot hold, and was left out.
    pub warning: String,
}

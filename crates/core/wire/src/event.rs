//! The event stream: one [`Events`] object a line, with `{}` as a heartbeat.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarpan_model::Index;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Events {
    #[serde(skip_serializing_if = "crate::is_default")]
    pub index: Index,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Event {
    /// The kind of record, such as `Job` or `ACLToken`.
    pub topic: String,
    /// What happened, such as `JobRegistered`.
    #[serde(rename = "Type")]
    pub kind: String,
    pub key: String,
    pub namespace: String,
    /// More keys that a subscriber can select it by.
    pub filter_keys: Option<Vec<String>>,
    pub index: Index,
    /// An object with the record under the topic's name.
    pub payload: Value,
}

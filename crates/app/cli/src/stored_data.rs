//! The readers of stored data, which the program supplies, since this crate links neither a server nor a node.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct StoredData {
    /// The records of a snapshot's file, or those that match a filter.
    pub snapshot_state: fn(&[u8], Option<&str>) -> Result<Value>,
    /// A snapshot's file without its keys.
    pub redact_snapshot: fn(&[u8]) -> Result<Vec<u8>>,
    /// What a node has saved in its data directory.
    pub client_state: fn(&Path) -> Result<Value>,
}

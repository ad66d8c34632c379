//! A job that is in quarantine because handling it crashed an agent.

use serde::{Deserialize, Serialize};

/// The job's allocations are only ever stopped until it has a new version, or someone asks for an evaluation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quarantine {
    /// What crashed which agent. It names records by id alone, since health shows it to anyone.
    pub reason: String,
    /// Planning only its stops crashed a server too, so nothing at all is planned.
    pub is_total: bool,
}

//! A job that is set aside because work on it brought an agent down.

use serde::{Deserialize, Serialize};

/// The job's allocations are only ever stopped until it has a new version, or someone asks for an evaluation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quarantine {
    /// What brought which agent down. It names records by id alone, since health shows it to anyone.
    pub reason: String,
    /// Planning no more than stops brought a server down too, so nothing at all is planned.
    pub is_total: bool,
}

//! A job that is set aside because work on it brought an agent down.

use serde::{Deserialize, Serialize};

/// Nothing of the job is planned until it has a new version, or someone asks for an evaluation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quarantine {
    /// What brought which agent down. It names records by id alone, since health shows it to anyone.
    pub reason: String,
}

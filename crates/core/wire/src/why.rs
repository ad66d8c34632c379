//! Why a job is not running, or has not finished deploying.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    id::{AllocId, GroupName, JobId, Namespace},
    job_record::JobStatus,
};

/// `GET /v1/job/:id/why`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Why {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub namespace: Namespace,
    pub status: JobStatus,
    /// The job does what it was asked to, and nothing is left to wait for.
    pub settled: bool,
    /// The job's status, in one sentence.
    pub summary: String,
    /// The causes come first, then their effects.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Finding {
    /// A stable word for programs, such as `constraint` or `crash-loop`.
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    /// The allocations that it was seen in.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub allocations: Vec<AllocId>,
    /// The problem, as a sentence.
    pub message: String,
    /// What would fix it, as a sentence.
    pub remedy: String,
}

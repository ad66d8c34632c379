//! Jobs as the API shows them, and the requests that change them.
//!
//! A job in a request is free-form JSON here: it is as its author wrote it, and admission reads it.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize, ser::Error};
use serde_json::Value;
use tarpan_model::{
    Index, Labels,
    alloc::ClientStatus,
    deployment::DeploymentStatus,
    id::{AccessorId, AllocId, DeploymentId, EvalId, GroupName, JobId, Namespace, NodeId, PoolName, TaskName},
    job::{self, JobType},
    job_record::{self, JobStatus, JobVersion},
    time::Timestamp,
};

use crate::{Base64, alloc::AllocHealth, decode_value, diff::JobDiff, scaling::ScalingPolicy};

/// One version of a job with its current status. It derefs to its specification.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Job {
    pub spec: Arc<job::Job>,
    pub state: JobState,
}

/// A group's `Scaling` is shown as the whole policy, with the id and the target that follow from its place.
impl Serialize for Job {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Flat<'a, Spec> {
            #[serde(flatten)]
            spec: Spec,
            #[serde(flatten)]
            state: &'a JobState,
        }
        let state = &self.state;
        if self.task_groups.iter().all(|group| group.scaling.is_none()) {
            return Flat { spec: &self.spec, state }.serialize(serializer);
        }
        let mut spec = serde_json::to_value(&self.spec).map_err(S::Error::custom)?;
        for (at, group) in self.task_groups.iter().enumerate() {
            // As it was written, so that a stopped job that is submitted again has its policy back.
            let enabled = group.scaling.as_ref().is_some_and(|scaling| scaling.enabled);
            let policy = ScalingPolicy::of(self, group).map(|policy| ScalingPolicy { enabled, ..policy });
            spec["TaskGroups"][at]["Scaling"] = serde_json::to_value(policy).map_err(S::Error::custom)?;
        }
        Flat { spec, state }.serialize(serializer)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobState {
    pub status: JobStatus,
    pub status_description: String,
    pub stable: bool,
    pub version_tag: Option<VersionTag>,
    #[serde(rename = "NomadTokenID", serialize_with = "crate::or_blank")]
    pub submitted_by: Option<AccessorId>,
    pub modify_index: Index,
}

impl Job {
    pub fn new(version: &JobVersion, status: JobStatus, modify_index: Index) -> Self {
        let version_tag = version.tag.as_ref().map(VersionTag::from);
        let JobVersion { stable, submitted_by, .. } = *version;
        let state = JobState { status, stable, submitted_by, version_tag, modify_index, ..JobState::default() };
        Self { spec: version.job.clone(), state }
    }
}

impl Deref for Job {
    type Target = job::Job;

    fn deref(&self) -> &job::Job {
        &self.spec
    }
}

/// Written out because a flattened field would not be read leniently.
impl<'de> Deserialize<'de> for Job {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let read = || Ok(Self { state: decode_value(value.clone())?, spec: decode_value(value)? });
        read().map_err(|error: serde_json::Error| serde::de::Error::custom(error))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct VersionTag {
    pub name: String,
    pub description: String,
    pub tagged_time: Timestamp,
}

impl From<&job_record::VersionTag> for VersionTag {
    fn from(tag: &job_record::VersionTag) -> Self {
        Self { name: tag.name.clone(), description: tag.description.clone(), tagged_time: tag.tagged_at }
    }
}

/// An item of `GET /v1/jobs`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobStub {
    #[serde(rename = "ID")]
    pub id: JobId,
    #[serde(rename = "ParentID")]
    pub parent_id: JobId,
    pub name: String,
    pub namespace: Namespace,
    pub datacenters: Vec<String>,
    pub node_pool: PoolName,
    #[serde(rename = "Type")]
    pub kind: JobType,
    pub priority: u32,
    pub periodic: bool,
    pub parameterized_job: bool,
    pub stop: bool,
    pub status: JobStatus,
    pub status_description: String,
    pub job_summary: JobSummary,
    /// Only with `?meta=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Labels>,
    pub create_index: Index,
    pub modify_index: Index,
    pub job_modify_index: Index,
    pub submit_time: Timestamp,
}

impl JobStub {
    pub fn new(job: &Job, job_summary: JobSummary) -> Self {
        Self {
            id: job.id.clone(),
            parent_id: job.parent_id.clone(),
            name: job.name.clone(),
            namespace: job.namespace.clone(),
            datacenters: job.datacenters.clone(),
            node_pool: job.node_pool.clone(),
            kind: job.kind,
            priority: job.priority,
            periodic: job.periodic.is_some(),
            parameterized_job: job.is_parameterized(),
            stop: job.stop,
            status: job.state.status,
            status_description: job.state.status_description.clone(),
            job_summary,
            meta: None,
            create_index: job.create_index,
            modify_index: job.state.modify_index,
            job_modify_index: job.job_modify_index,
            submit_time: job.submit_time,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobSummary {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub namespace: Namespace,
    pub summary: BTreeMap<GroupName, GroupSummary>,
    pub children: ChildrenSummary,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GroupSummary {
    pub queued: u32,
    pub starting: u32,
    pub running: u32,
    pub failed: u32,
    pub complete: u32,
    pub lost: u32,
    pub unknown: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ChildrenSummary {
    pub pending: u32,
    pub running: u32,
    pub dead: u32,
}

/// The file that a version came from. A request needs only the first four fields.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Submission {
    pub source: String,
    pub format: String,
    pub variable_flags: Labels,
    pub variables: String,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub namespace: Namespace,
    #[serde(rename = "JobID", skip_serializing_if = "crate::is_default")]
    pub job_id: JobId,
    pub version: u64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub job_modify_index: Index,
}

impl Submission {
    pub fn new(submission: &job_record::Submission, job: &job::Job) -> Self {
        Self {
            source: submission.source.clone(),
            format: submission.format.clone(),
            variable_flags: submission.variable_flags.clone(),
            variables: submission.variables.clone(),
            namespace: job.namespace.clone(),
            job_id: job.id.clone(),
            version: job.version,
            job_modify_index: job.job_modify_index,
        }
    }
}

impl From<Submission> for job_record::Submission {
    fn from(Submission { source, format, variable_flags, variables, .. }: Submission) -> Self {
        Self { source, format, variable_flags, variables }
    }
}

/// `PUT /v1/jobs`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RegisterRequest {
    pub job: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<Submission>,
    /// Register only if the job's `JobModifyIndex` is the one given, where 0 means that it does not exist.
    pub enforce_index: bool,
    pub job_modify_index: Index,
    pub preserve_counts: bool,
    pub preserve_resources: bool,
    /// 0 for the job's priority.
    pub eval_priority: u32,
}

/// The answer to a registration, a stop, a revert, a change of scale, an evaluation or a forced launch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobWritten {
    #[serde(rename = "EvalID", serialize_with = "crate::or_blank")]
    pub eval_id: Option<EvalId>,
    pub eval_create_index: Index,
    pub job_modify_index: Index,
    pub warnings: String,
    pub index: Index,
    pub known_leader: bool,
}

/// `PUT /v1/jobs/parse`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ParseRequest {
    #[serde(rename = "JobHCL")]
    pub job_hcl: String,
    /// The text of a variable file.
    pub variables: String,
    pub canonicalize: bool,
}

/// `PUT /v1/validate/job`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ValidateRequest {
    pub job: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Validation {
    /// All of `validation_errors` in one text; empty if the job is valid.
    pub error: String,
    pub validation_errors: Vec<String>,
    pub warnings: String,
    pub driver_config_validated: bool,
}

/// `GET /v1/job/:id/versions`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Versions {
    /// Newest first.
    pub versions: Vec<Job>,
    /// With `?diffs=true`: how each version differs from the one after it in the list, or from the one asked for.
    pub diffs: Option<Vec<JobDiff>>,
}

/// `PUT /v1/job/:id/revert`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RevertRequest {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub job_version: u64,
    /// The name of a tag, in place of `job_version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tagged_version: Option<String>,
    pub enforce_prior_version: Option<u64>,
}

/// `PUT /v1/job/:id/stable`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StabilityRequest {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub job_version: u64,
    pub stable: bool,
}

/// The answer to a write that returns only its index.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Written {
    pub index: Index,
}

/// `PUT /v1/job/:id/versions/:tag/tag`, which answers with [`Tagged`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TagRequest {
    /// `None` for the current version.
    pub version: Option<u64>,
    pub description: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Tagged {
    #[serde(flatten)]
    pub tag: VersionTag,
    pub index: Index,
}

/// `PUT /v1/job/:id/evaluate`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EvaluateRequest {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub eval_options: EvalOptions,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct EvalOptions {
    pub force_reschedule: bool,
}

/// `PUT /v1/job/:id/dispatch`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DispatchRequest {
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub payload: Option<Base64>,
    pub meta: Labels,
    #[serde(rename = "IdPrefixTemplate")]
    pub id_prefix_template: String,
    /// 0 for the parent's priority.
    pub priority: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Dispatched {
    #[serde(rename = "DispatchedJobID")]
    pub dispatched_job_id: JobId,
    #[serde(rename = "EvalID", serialize_with = "crate::or_blank")]
    pub eval_id: Option<EvalId>,
    pub eval_create_index: Index,
    pub job_create_index: Index,
    pub index: Index,
}

/// An item of `GET /v1/job/:id/actions`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobAction {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    pub task_group_name: GroupName,
    pub task_name: TaskName,
}

impl JobAction {
    pub fn all_of(job: &job::Job) -> Vec<Self> {
        let tasks = job.task_groups.iter().flat_map(|group| group.tasks.iter().map(move |task| (group, task)));
        tasks
            .flat_map(|(group, task)| {
                task.actions.iter().map(|action| Self {
                    name: action.name.clone(),
                    command: action.command.clone(),
                    args: action.args.clone(),
                    task_group_name: group.name.clone(),
                    task_name: task.name.clone(),
                })
            })
            .collect()
    }
}

/// `PUT /v1/jobs/statuses`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OverviewRequest {
    pub jobs: Vec<NamedJob>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct NamedJob {
    #[serde(rename = "ID")]
    pub id: JobId,
    /// `None` for the request's.
    pub namespace: Option<Namespace>,
}

/// An item of `GET /v1/jobs/statuses`: a job with its allocations and latest deployment in brief.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobOverview {
    #[serde(rename = "ID")]
    pub id: JobId,
    pub namespace: Namespace,
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: JobType,
    pub node_pool: PoolName,
    pub datacenters: Vec<String>,
    pub priority: u32,
    pub version: u64,
    pub submit_time: Timestamp,
    pub modify_index: Index,
    pub allocs: Vec<AllocOverview>,
    pub group_count_sum: u64,
    pub child_statuses: Option<Vec<JobStatus>>,
    #[serde(rename = "ParentID")]
    pub parent_id: JobId,
    pub latest_deployment: Option<DeploymentOverview>,
    pub stop: bool,
    pub status: JobStatus,
    /// Nomad Pack has submitted it.
    pub is_pack: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct AllocOverview {
    #[serde(rename = "ID")]
    pub id: AllocId,
    pub group: GroupName,
    pub client_status: ClientStatus,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub deployment_status: AllocHealth,
    pub job_version: u64,
    #[serde(rename = "FollowupEvalID", serialize_with = "crate::or_blank")]
    pub followup_eval_id: Option<EvalId>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DeploymentOverview {
    #[serde(rename = "ID")]
    pub id: DeploymentId,
    pub is_active: bool,
    pub job_version: u64,
    pub status: DeploymentStatus,
    pub status_description: String,
    pub all_auto_promote: bool,
    pub requires_promotion: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_one_flat_object_that_reads_back() {
        let spec = job::Job { id: "web".into(), version: 3, ..job::Job::default() };
        let version = JobVersion { job: spec.into(), stable: true, ..JobVersion::default() };
        let job = Job::new(&version, JobStatus::Running, 9);
        let json = serde_json::to_value(&job).unwrap();
        assert_eq!((&json["ID"], &json["Status"], &json["Stable"]), (&"web".into(), &"running".into(), &true.into()));
        assert_eq!(decode_value::<Job>(json).unwrap(), job);
    }
}

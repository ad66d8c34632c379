//! The routes of the API, each with the type of its answer.
//!
//! A method sends nothing. It returns a [`Request`], which takes further parameters and is then read, watched or
//! streamed.

use serde_json::json;
use tarpan_model::id::{AllocId, DeploymentId, EvalId, NodeId, ScalingPolicyId};
use tarpan_wire::agent::{AgentSelf, Members};
use tarpan_wire::alloc::{AllocStopped, AllocStub, Allocation};
use tarpan_wire::deployment::{Deployment, DeploymentWritten, PauseRequest, PromoteRequest};
use tarpan_wire::eval::{EvalCount, Evaluation};
use tarpan_wire::exec::ExecOutput;
use tarpan_wire::fs::FileInfo;
use tarpan_wire::job::{
    DispatchRequest, Dispatched, EvaluateRequest, Job, JobStub, JobSummary, JobWritten, RegisterRequest, RevertRequest,
    Submission, TagRequest, Versions,
};
use tarpan_wire::namespace::Namespace;
use tarpan_wire::node::{DrainRequest, EligibilityRequest, MetaRequest, Node, NodeMeta, NodeStub};
use tarpan_wire::operator::{SchedulerConfig, SchedulerSettings, SchedulerUpdated};
use tarpan_wire::plan::{JobPlan, PlanRequest};
use tarpan_wire::pool::NodePool;
use tarpan_wire::scaling::{ScaleRequest, ScaleStatus, ScalingPolicy};
use tarpan_wire::search::{SearchRequest, SearchResults};
use tarpan_wire::service::{Check, NamespaceServices, Registration};
use tarpan_wire::stats::{AllocStats, HostStats};
use tarpan_wire::task::{RestartRequest, SignalRequest};
use tarpan_wire::variable::Variable;
use tarpan_wire::why::Why;

use crate::{Client, Request, segment};

fn job(id: &str, rest: &str) -> String {
    format!("/v1/job/{}{rest}", segment(id))
}

fn pool(name: &str, rest: &str) -> String {
    format!("/v1/node/pool/{}{rest}", segment(name))
}

/// The slashes of a variable's path stay slashes.
fn variable(path: &str) -> String {
    path.split('/').fold("/v1/var".to_owned(), |route, part| format!("{route}/{}", segment(part)))
}

/// Jobs.
impl Client {
    pub fn jobs(&self) -> Request<Vec<JobStub>> {
        self.get("/v1/jobs").answering()
    }

    pub fn job(&self, id: &str) -> Request<Job> {
        self.get(job(id, "")).answering()
    }

    pub fn job_summary(&self, id: &str) -> Request<JobSummary> {
        self.get(job(id, "/summary")).answering()
    }

    pub fn job_versions(&self, id: &str) -> Request<Versions> {
        self.get(job(id, "/versions")).answering()
    }

    pub fn job_submission(&self, id: &str, version: u64) -> Request<Submission> {
        self.get(job(id, "/submission")).param("version", version).answering()
    }

    pub fn job_allocations(&self, id: &str) -> Request<Vec<AllocStub>> {
        self.get(job(id, "/allocations")).answering()
    }

    pub fn job_evaluations(&self, id: &str) -> Request<Vec<Evaluation>> {
        self.get(job(id, "/evaluations")).answering()
    }

    pub fn job_deployments(&self, id: &str) -> Request<Vec<Deployment>> {
        self.get(job(id, "/deployments")).answering()
    }

    pub fn latest_deployment(&self, id: &str) -> Request<Option<Deployment>> {
        self.get(job(id, "/deployment")).answering()
    }

    pub fn job_scale(&self, id: &str) -> Request<ScaleStatus> {
        self.get(job(id, "/scale")).answering()
    }

    pub fn why(&self, id: &str) -> Request<Why> {
        self.get(job(id, "/why")).answering()
    }

    pub fn register_job(&self, request: &RegisterRequest) -> Request<JobWritten> {
        self.put("/v1/jobs").json(request).answering()
    }

    pub fn plan_job(&self, id: &str, request: &PlanRequest) -> Request<JobPlan> {
        self.put(job(id, "/plan")).json(request).answering()
    }

    pub fn stop_job(&self, id: &str) -> Request<JobWritten> {
        self.delete(job(id, "")).answering()
    }

    pub fn revert_job(&self, request: &RevertRequest) -> Request<JobWritten> {
        self.put(job(&request.job_id, "/revert")).json(request).answering()
    }

    pub fn evaluate_job(&self, request: &EvaluateRequest) -> Request<JobWritten> {
        self.put(job(&request.job_id, "/evaluate")).json(request).answering()
    }

    pub fn scale_job(&self, request: &ScaleRequest) -> Request<JobWritten> {
        self.put(job(&request.target.job, "/scale")).json(request).answering()
    }

    pub fn dispatch_job(&self, request: &DispatchRequest) -> Request<Dispatched> {
        self.put(job(&request.job_id, "/dispatch")).json(request).answering()
    }

    pub fn force_launch(&self, id: &str) -> Request<JobWritten> {
        self.put(job(id, "/periodic/force")).answering()
    }

    pub fn tag_version(&self, id: &str, tag: &str, request: &TagRequest) -> Request {
        self.put(job(id, &format!("/versions/{}/tag", segment(tag)))).json(request)
    }

    pub fn untag_version(&self, id: &str, tag: &str) -> Request {
        self.delete(job(id, &format!("/versions/{}/tag", segment(tag))))
    }

    pub fn scaling_policies(&self) -> Request<Vec<ScalingPolicy>> {
        self.get("/v1/scaling/policies").answering()
    }

    pub fn scaling_policy(&self, id: ScalingPolicyId) -> Request<ScalingPolicy> {
        self.get(format!("/v1/scaling/policy/{id}")).answering()
    }
}

/// Evaluations and deployments.
impl Client {
    pub fn evaluations(&self) -> Request<Vec<Evaluation>> {
        self.get("/v1/evaluations").answering()
    }

    pub fn evaluation(&self, id: EvalId) -> Request<Evaluation> {
        self.get(format!("/v1/evaluation/{id}")).answering()
    }

    pub fn evaluation_allocations(&self, id: EvalId) -> Request<Vec<AllocStub>> {
        self.get(format!("/v1/evaluation/{id}/allocations")).answering()
    }

    pub fn count_evaluations(&self) -> Request<EvalCount> {
        self.get("/v1/evaluations/count").answering()
    }

    /// Those with these ids, or those that the filter matches.
    pub fn delete_evaluations(&self, ids: &[EvalId], filter: &str) -> Request<EvalCount> {
        self.delete("/v1/evaluations").json(&json!({"EvalIDs": ids, "Filter": filter})).answering()
    }

    pub fn deployments(&self) -> Request<Vec<Deployment>> {
        self.get("/v1/deployments").answering()
    }

    pub fn deployment(&self, id: DeploymentId) -> Request<Deployment> {
        self.get(format!("/v1/deployment/{id}")).answering()
    }

    /// With no groups named, all of them.
    pub fn promote_deployment(&self, id: DeploymentId, groups: &[String]) -> Request<DeploymentWritten> {
        let groups: Vec<_> = groups.iter().map(|group| group.as_str().into()).collect();
        let request = PromoteRequest { deployment_id: Some(id), all: groups.is_empty(), groups };
        self.put(format!("/v1/deployment/promote/{id}")).json(&request).answering()
    }

    pub fn unblock_deployment(&self, id: DeploymentId) -> Request<DeploymentWritten> {
        self.put(format!("/v1/deployment/unblock/{id}")).json(&serde_json::json!({ "DeploymentID": id })).answering()
    }

    pub fn pause_deployment(&self, id: DeploymentId, pause: bool) -> Request<DeploymentWritten> {
        let request = PauseRequest { deployment_id: Some(id), pause };
        self.put(format!("/v1/deployment/pause/{id}")).json(&request).answering()
    }

    pub fn fail_deployment(&self, id: DeploymentId) -> Request<DeploymentWritten> {
        self.put(format!("/v1/deployment/fail/{id}")).answering()
    }
}

/// Allocations, and what is in them.
impl Client {
    pub fn allocations(&self) -> Request<Vec<AllocStub>> {
        self.get("/v1/allocations").answering()
    }

    pub fn allocation(&self, id: AllocId) -> Request<Allocation> {
        self.get(format!("/v1/allocation/{id}")).answering()
    }

    pub fn stop_allocation(&self, id: AllocId) -> Request<AllocStopped> {
        self.put(format!("/v1/allocation/{id}/stop")).answering()
    }

    pub fn restart_allocation(&self, id: AllocId, request: &RestartRequest) -> Request {
        self.put(format!("/v1/client/allocation/{id}/restart")).json(request)
    }

    pub fn signal_allocation(&self, id: AllocId, request: &SignalRequest) -> Request {
        self.put(format!("/v1/client/allocation/{id}/signal")).json(request)
    }

    pub fn allocation_checks(&self, id: AllocId) -> Request<std::collections::BTreeMap<String, Check>> {
        self.get(format!("/v1/client/allocation/{id}/checks")).answering()
    }

    pub fn allocation_stats(&self, id: AllocId) -> Request<AllocStats> {
        self.get(format!("/v1/client/allocation/{id}/stats")).answering()
    }

    /// To be streamed as frames. `log` is `stdout` or `stderr`.
    pub fn logs(&self, id: AllocId, task: &str, log: &str) -> Request {
        self.get(format!("/v1/client/fs/logs/{id}")).param("task", task).param("type", log)
    }

    pub fn file_info(&self, id: AllocId, path: &str) -> Request<FileInfo> {
        self.get(format!("/v1/client/fs/stat/{id}")).param("path", path).answering()
    }

    pub fn list_files(&self, id: AllocId, path: &str) -> Request<Vec<FileInfo>> {
        self.get(format!("/v1/client/fs/ls/{id}")).param("path", path).answering()
    }

    /// To be streamed as bytes: the file from `offset` to its present end.
    pub fn read_file(&self, id: AllocId, path: &str, offset: u64) -> Request {
        self.get(format!("/v1/client/fs/readat/{id}")).param("path", path).param("offset", offset).param("limit", -1)
    }

    /// To be streamed as frames: the file from `offset`, and what is added to it.
    pub fn follow_file(&self, id: AllocId, path: &str, offset: u64) -> Request {
        let request = self.get(format!("/v1/client/fs/stream/{id}")).param("path", path);
        request.param("origin", "start").param("offset", offset)
    }

    pub fn exec(&self, id: AllocId, task: &str, command: &[String]) -> Request<ExecOutput> {
        let request = self.get(format!("/v1/client/allocation/{id}/exec"));
        request.param("task", task).param("command", json!(command)).answering()
    }

    pub fn action(&self, alloc: &AllocStub, task: &str, action: &str) -> Request<ExecOutput> {
        let request = self.get(job(&alloc.job_id, "/action")).param("action", action).param("allocID", alloc.id);
        request.param("group", &alloc.task_group).param("task", task).param("command", "[]").answering()
    }
}

/// Nodes and their pools.
impl Client {
    pub fn nodes(&self) -> Request<Vec<NodeStub>> {
        self.get("/v1/nodes").answering()
    }

    pub fn node(&self, id: NodeId) -> Request<Node> {
        self.get(format!("/v1/node/{id}")).answering()
    }

    pub fn node_allocations(&self, id: NodeId) -> Request<Vec<Allocation>> {
        self.get(format!("/v1/node/{id}/allocations")).answering()
    }

    pub fn node_stats(&self, id: NodeId) -> Request<HostStats> {
        self.get("/v1/client/stats").param("node_id", id).answering()
    }

    pub fn drain_node(&self, id: NodeId, request: &DrainRequest) -> Request {
        self.put(format!("/v1/node/{id}/drain")).json(request)
    }

    pub fn set_eligibility(&self, id: NodeId, request: &EligibilityRequest) -> Request {
        self.put(format!("/v1/node/{id}/eligibility")).json(request)
    }

    pub fn node_meta(&self, id: NodeId) -> Request<NodeMeta> {
        self.get("/v1/client/metadata").param("node_id", id).answering()
    }

    pub fn set_node_meta(&self, request: &MetaRequest) -> Request<NodeMeta> {
        self.put("/v1/client/metadata").optional("node_id", request.node_id).json(request).answering()
    }

    pub fn pools(&self) -> Request<Vec<NodePool>> {
        self.get("/v1/node/pools").answering()
    }

    pub fn pool(&self, name: &str) -> Request<NodePool> {
        self.get(pool(name, "")).answering()
    }

    pub fn pool_nodes(&self, name: &str) -> Request<Vec<NodeStub>> {
        self.get(pool(name, "/nodes")).answering()
    }

    pub fn pool_jobs(&self, name: &str) -> Request<Vec<JobStub>> {
        self.get(pool(name, "/jobs")).answering()
    }

    pub fn put_pool(&self, pool: &impl serde::Serialize) -> Request {
        self.put("/v1/node/pools").json(pool)
    }

    pub fn delete_pool(&self, name: &str) -> Request {
        self.delete(pool(name, ""))
    }
}

/// Namespaces, services and variables.
impl Client {
    pub fn namespaces(&self) -> Request<Vec<Namespace>> {
        self.get("/v1/namespaces").answering()
    }

    pub fn namespace_named(&self, name: &str) -> Request<Namespace> {
        self.get(format!("/v1/namespace/{}", segment(name))).answering()
    }

    pub fn put_namespace(&self, namespace: &Namespace) -> Request {
        self.put("/v1/namespace").json(namespace)
    }

    pub fn delete_namespace(&self, name: &str) -> Request {
        self.delete(format!("/v1/namespace/{}", segment(name)))
    }

    pub fn services(&self) -> Request<Vec<NamespaceServices>> {
        self.get("/v1/services").answering()
    }

    pub fn delete_service(&self, name: &str, id: &str) -> Request {
        self.delete(format!("/v1/service/{}/{}", segment(name), segment(id)))
    }

    pub fn service(&self, name: &str) -> Request<Vec<Registration>> {
        self.get(format!("/v1/service/{}", segment(name))).answering()
    }

    pub fn registries(&self) -> Request<Vec<tarpan_wire::registry::Registry>> {
        self.get("/v1/registries").answering()
    }

    pub fn variables(&self) -> Request<Vec<Variable>> {
        self.get("/v1/vars").answering()
    }

    pub fn variable(&self, path: &str) -> Request<Variable> {
        self.get(variable(path)).answering()
    }

    /// With `cas`, `lock-acquire`, `lock-renew` or `lock-release`, a conflict has status 409.
    pub fn put_variable(&self, body: &Variable) -> Request<Variable> {
        self.put(variable(&body.path)).json(body).answering()
    }

    pub fn delete_variable(&self, path: &str) -> Request {
        self.delete(variable(path))
    }
}

/// The agent and the cluster.
impl Client {
    pub fn search(&self, prefix: &str) -> Request<SearchResults> {
        self.put("/v1/search").json(&SearchRequest { prefix: prefix.into(), context: "all".into() }).answering()
    }

    pub fn agent_self(&self) -> Request<AgentSelf> {
        self.get("/v1/agent/self").answering()
    }

    /// The agent's log, as frames.
    pub fn monitor(&self) -> Request {
        self.get("/v1/agent/monitor")
    }

    /// Its earlier log, as frames.
    pub fn export_log(&self) -> Request {
        self.get("/v1/agent/monitor/export")
    }

    pub fn metrics(&self) -> Request {
        self.get("/v1/metrics")
    }

    /// The addresses that the agent dials.
    pub fn servers(&self) -> Request<Vec<String>> {
        self.get("/v1/agent/servers").answering()
    }

    pub fn replace_servers(&self, addresses: &[String]) -> Request {
        addresses.iter().fold(self.put("/v1/agent/servers"), |request, address| request.param("address", address))
    }

    pub fn node_identity(&self, id: NodeId) -> Request {
        self.get("/v1/client/identity").param("node_id", id)
    }

    pub fn renew_node_identity(&self, id: NodeId) -> Request {
        self.put("/v1/client/identity/renew").json(&serde_json::json!({ "NodeID": id }))
    }

    pub fn members(&self) -> Request<Members> {
        self.get("/v1/agent/members").answering()
    }

    /// Where nodes reach the leader, as `host:port`.
    pub fn leader(&self) -> Request<String> {
        self.get("/v1/status/leader").answering()
    }

    pub fn scheduler_settings(&self) -> Request<SchedulerSettings> {
        self.get("/v1/operator/scheduler/configuration").answering()
    }

    pub fn recovery(&self) -> Request<tarpan_wire::recovery::Recovery> {
        self.get("/v1/operator/recovery").answering()
    }

    pub fn accept_nodes(
        &self,
        nodes: &tarpan_wire::recovery::AcceptRequest,
    ) -> Request<Vec<tarpan_wire::recovery::Stranger>> {
        self.put("/v1/operator/recovery/accept").json(nodes).answering()
    }

    pub fn release_job(&self, job: &tarpan_wire::recovery::ReleaseRequest) -> Request {
        self.put("/v1/operator/recovery/release").json(job)
    }

    pub fn configure_scheduler(&self, config: &SchedulerConfig) -> Request<SchedulerUpdated> {
        self.put("/v1/operator/scheduler/configuration").json(config).answering()
    }
}

//! What the log holds. The names of variants and fields are part of the stored format.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    access::{AclPolicy, AclRole, AclToken},
    alloc::{AllocRecord, Allocation},
    cluster::{
        ClusterRecord, Epoch,
        trust::{Enrolment, Trust},
    },
    deployment::Deployment,
    environment::Environment,
    eval::Evaluation,
    id::{
        AccessorId, AllocId, DeploymentId, EvalId, JobKey, Namespace, NodeId, PolicyName, PoolName, RoleId,
        VariablePath,
    },
    job_record::{JobRecord, JobVersion},
    keyring::RootKey,
    node::Node,
    pool::NodePool,
    scheduling::SchedulerConfig,
    time::Timestamp,
    variable::Variable,
};

use crate::AddonChange;

/// All that one command changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub index: Index,
    pub time: Timestamp,
    /// The command's [`crate::Command::CAUSE`].
    pub cause: Cow<'static, str>,
    pub changes: Vec<Change>,
}

/// One row written whole, or deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    PutEnvironment(Arc<Environment>),
    DeleteEnvironment(Namespace),
    PutPool(Arc<NodePool>),
    DeletePool(PoolName),
    PutSchedulerConfig(Arc<SchedulerConfig>),
    PutKey(Arc<RootKey>),
    PutNode(Arc<Node>),
    DeleteNode(NodeId),
    PutJob(Arc<JobRecord>),
    DeleteJob(JobKey),
    PutJobVersion(Arc<JobVersion>),
    DeleteJobVersion(JobKey, Index),
    PutEval(Arc<Evaluation>),
    DeleteEval(EvalId),
    PutDeployment(Arc<Deployment>),
    DeleteDeployment(DeploymentId),
    Addon(Namespace, AddonChange),
    DeleteAlloc(AllocId),
    PutVariable(Arc<Variable>),
    DeleteVariable(Namespace, VariablePath),
    PutAclPolicy(Arc<AclPolicy>),
    DeleteAclPolicy(PolicyName),
    PutAclRole(Arc<AclRole>),
    DeleteAclRole(RoleId),
    PutAclToken(Arc<AclToken>),
    DeleteAclToken(AccessorId),
    PutAclBootstrap(Index),
    // From format 2 on:
    PutCluster(Arc<ClusterRecord>),
    PutEpoch(Epoch),
    DeleteEpoch(Index),
    PutTrust(Arc<Trust>),
    PutEnrolment(Arc<Enrolment>),
    DeleteEnrolment(NodeId),
    /// A [`Self::PutAlloc`] as it is read back, before it has been joined to its job. No command makes one.
    #[serde(rename = "put_alloc", skip_serializing)]
    LoadAlloc(Box<AllocRecord>),
    #[serde(skip_deserializing)]
    PutAlloc(Arc<Allocation>),
}

//! The tables of a [`Snapshot`]. Each has a file, with its rows, its indexes, the ways to read it and its
//! [`TableSpec`].
//!
//! Invariant: the list below is the only place that names them all. [`Change`], saving, replay, the size limit,
//! teardown, the event backlog and the event stream are made from it.

mod acl_bootstrap;
mod acl_policies;
mod acl_roles;
mod acl_tokens;
mod addons;
mod allocs;
mod catalogue;
mod children;
mod cluster;
mod dependencies;
mod deployments;
mod enrolments;
mod environments;
mod epochs;
mod evals;
mod generate;
mod job_entry;
mod job_versions;
mod jobs;
mod keys;
mod nodes;
mod pools;
mod scheduler_config;
mod spec;
mod trust;
mod variables;

use std::sync::Arc;

pub use addons::AddonChange;
pub(crate) use catalogue::Catalogue;
pub use evals::EvalQueue;
use imbl::{OrdMap, OrdSet};
pub use job_entry::{AllocStatusCounts, JobEntry};
pub use nodes::{NodeAllocs, NodeEntry};
pub(crate) use spec::{EnvironmentRows, TableSpec};
use spec::{Erasure, Events, RowChange, RowOwner};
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
    variable::Variable,
};

use crate::{Effect, MissingJob, RowEvent, Snapshot, Table, Touched, weight};

// Tables are saved and loaded in this order, so one comes after those that its `write` reads: a job after its versions,
// an allocation after its job. A job's rows are erased in this order too. The cluster's record, epochs, trust and
// enrolments are stored from format 2 on.
generate::tables! {
    cluster: cluster::ClusterTable => PutCluster(Arc<ClusterRecord>);
    epochs: epochs::Epochs => PutEpoch(Epoch), DeleteEpoch(Index);
    pools: pools::Pools => PutPool(Arc<NodePool>), DeletePool(PoolName);
    keys: keys::Keys => PutKey(Arc<RootKey>);
    scheduler_config: scheduler_config::SchedulerConfigTable => PutSchedulerConfig(Arc<SchedulerConfig>);
    environments: environments::Environments => PutEnvironment(Arc<Environment>), DeleteEnvironment(Namespace);
    nodes: nodes::Nodes => PutNode(Arc<Node>), DeleteNode(NodeId);
    #[expect(dead_code, reason = "its rows are in the jobs' entries")]
    job_versions: job_versions::JobVersions => PutJobVersion(Arc<JobVersion>), DeleteJobVersion((JobKey, Index));
    jobs: jobs::Jobs => PutJob(Arc<JobRecord>), DeleteJob(JobKey);
    addons: addons::Addons => Addon((Namespace, AddonChange));
    deployments: deployments::Deployments => PutDeployment(Arc<Deployment>), DeleteDeployment(DeploymentId);
    allocs: allocs::Allocs => #[serde(skip_deserializing)] PutAlloc(Arc<Allocation>), DeleteAlloc(AllocId);
    evals: evals::Evals => PutEval(Arc<Evaluation>), DeleteEval(EvalId);
    variables: variables::Variables => PutVariable(Arc<Variable>), DeleteVariable((Namespace, VariablePath));
    acl_policies: acl_policies::AclPolicies => PutAclPolicy(Arc<AclPolicy>), DeleteAclPolicy(PolicyName);
    acl_roles: acl_roles::AclRoles => PutAclRole(Arc<AclRole>), DeleteAclRole(RoleId);
    acl_tokens: acl_tokens::AclTokens => PutAclToken(Arc<AclToken>), DeleteAclToken(AccessorId);
    acl_bootstrap: acl_bootstrap::AclBootstrap => PutAclBootstrap(Index);
    trust: trust::TrustTable => PutTrust(Arc<Trust>);
    enrolments: enrolments::Enrolments => PutEnrolment(Arc<Enrolment>), DeleteEnrolment(NodeId);
}

impl Snapshot {
    fn write_row<T: TableSpec>(&mut self, key: T::Key, row: Option<T::Row>, touched: &mut Touched) {
        let weight = row.as_ref().map_or(0, T::weight);
        let replaced = match T::OWNER {
            RowOwner::Environment(rows) => self.count_row(rows, &key, row.as_ref(), weight, touched),
            RowOwner::Cluster | RowOwner::EnvironmentRecord { .. } | RowOwner::Attached { .. } => 0,
        };
        self.count_superseded(replaced);
        touched.note_written(weight);
        if let (None, Events::PutsAndDeletes { last, .. }) = (&row, T::EVENTS)
            && let Some(last) = last(self, &key)
        {
            touched.effects.note(Effect::Deleted(last.into()));
        }
        T::write(self, key, row, touched);
    }
}

/// Writes or deletes a row, and returns the old one.
pub(crate) fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, row: Option<V>) -> Option<V> {
    match row {
        Some(row) => map.insert(key, row),
        None => map.remove(&key),
    }
}

/// Makes `key` a member or not, and says whether it is or was one. A set that stays the same is not copied.
pub(crate) fn set_member<K: Ord + Clone>(set: &mut OrdSet<K>, key: &K, member: bool) -> bool {
    let was = set.contains(key);
    if member && !was {
        set.insert(key.clone());
    } else if was && !member {
        set.remove(key);
    }
    was || member
}

//! The changes that the event stream shows. Each table says which of its own are among them.

use tarpan_model::{
    alloc::Allocation,
    deployment::Deployment,
    eval::Evaluation,
    id::{AllocId, JobKey, NodeId, PoolName},
    job_record::{JobRecord, JobVersion},
    node::Node,
    pool::NodePool,
};

/// The API matches on this without a wildcard, so a new variant does not compile until it has a JSON form there.
#[derive(Debug, Clone, Copy)]
pub enum RowEvent<'a> {
    Job(&'a JobRecord),
    JobDeleted(&'a JobKey),
    JobVersion(&'a JobVersion),
    Alloc(&'a Allocation),
    /// Shown only as the deregistration of its services.
    AllocDeleted(AllocId),
    Eval(&'a Evaluation),
    Deployment(&'a Deployment),
    Node(&'a Node),
    NodeDeleted(NodeId),
    Pool(&'a NodePool),
    PoolDeleted(&'a PoolName),
}

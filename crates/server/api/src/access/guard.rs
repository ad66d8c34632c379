//! Holds a request to the access that its route declares.

use std::fmt::Display;

use hyper::Method;
use tarpan_acl::{self as acl, Acl, Area, HostVolumeCap, NodePoolCap, OperatorCap};
use tarpan_control::Principal;
use tarpan_model::{
    id::{AllocId, DeploymentId, EvalId, Namespace},
    job::Job,
};
use tarpan_state::Snapshot;
use uuid::Uuid;

use super::{Access, Capability, Level};
use crate::{
    error::{Error, Result},
    request::Request,
};

fn needs(allowed: bool, what: impl Display) -> Result<()> {
    if allowed { Ok(()) } else { Err(Error::denied(format_args!("this needs {what}"))) }
}

impl Request {
    pub fn authorize(&self, state: &Snapshot) -> Result<()> {
        let (acl, asked) = (self.acl(), self.params.text("namespace"));
        let somewhere = |it: Capability| needs(it.may_be_held(acl), format_args!("{it} in some namespace"));
        match self.access {
            Access::Open => Ok(()),
            Access::Holder => needs(!matches!(self.principal(), None | Some(Principal::Anonymous)), "a token"),
            Access::Namespace(Capability::DeregisterJob) if self.params.flag("purge")? => {
                self.require(Capability::PurgeJob, &self.namespace())
            }
            Access::Submitted(it) if asked.is_none_or(|asked| asked == "*") => somewhere(it),
            Access::Filtered(it) if asked == Some("*") => somewhere(it),
            Access::Namespace(it) | Access::Submitted(it) | Access::Filtered(it) => self.require(it, &self.namespace()),
            Access::Across(it) => somewhere(it),
            Access::Owner(Capability::Any) => self.require(Capability::Any, &self.name().into()),
            Access::Owner(it) => match owner(self.name(), state) {
                Some(namespace) => {
                    self.trail.place(namespace);
                    // Whose it is, is not for this caller to know.
                    needs(it.is_held(acl, namespace, ""), format_args!("{it} in the record's namespace"))
                }
                None => somewhere(it),
            },
            Access::Mixed if self.sees_nodes() || acl.allows_some_node_pool(NodePoolCap::Read) => Ok(()),
            Access::Mixed if asked == Some("*") => somewhere(Capability::Any),
            Access::Mixed => self.require(Capability::Any, &self.namespace()),
            Access::NodePool(level) => match (self.name(), level) {
                ("", Level::Read) => {
                    needs(acl.allows_some_node_pool(NodePoolCap::Read), "the right to read a node pool")
                }
                ("", Level::Write) => {
                    needs(acl.allows_some_node_pool(NodePoolCap::Write), "the right to write a node pool")
                }
                (pool, Level::Read) => self.require_pool(NodePoolCap::Read, pool),
                (pool, _) if self.head.method == Method::DELETE => self.require_pool(NodePoolCap::Delete, pool),
                (pool, Level::Write) => self.require_pool(NodePoolCap::Write, pool),
            },
            Access::Node(level) => area(acl, Area::Node, level),
            Access::Agent(level) => area(acl, Area::Agent, level),
            Access::Operator(level) => area(acl, Area::Operator, level),
            Access::SnapshotSave => {
                needs(acl.allows_operator(OperatorCap::SnapshotSave), "the operator capability \"snapshot-save\"")
            }
            Access::Management => self.require_management(),
        }
    }

    /// For a variable, the path is the route's.
    pub fn require(&self, capability: Capability, namespace: &Namespace) -> Result<()> {
        self.trail.place(namespace);
        needs(
            capability.is_held(self.acl(), namespace, self.name()),
            format_args!("{capability} in namespace {namespace:?}"),
        )
    }

    pub fn require_management(&self) -> Result<()> {
        needs(self.acl().is_management(), "a management token")
    }

    pub fn require_pool(&self, wanted: NodePoolCap, pool: &str) -> Result<()> {
        needs(self.acl().allows_node_pool(pool, wanted), format_args!("the right to {wanted} node pool {pool:?}"))
    }

    /// Host volumes belong to no namespace, so they have rules of their own.
    pub fn require_volumes(&self, job: &Job) -> Result<()> {
        job.task_groups.iter().flat_map(|group| group.volumes.values()).try_for_each(|volume| {
            let wanted = if volume.read_only { HostVolumeCap::MountReadOnly } else { HostVolumeCap::MountReadWrite };
            let allowed = self.acl().allows_host_volume(&volume.source, wanted);
            needs(allowed, format_args!("{wanted} for host volume {:?}", volume.source))
        })
    }

    pub fn sees_nodes(&self) -> bool {
        self.acl().allows(Area::Node, acl::Access::Read)
    }

    pub fn sees_pool(&self, pool: &str) -> bool {
        self.acl().allows_node_pool(pool, NodePoolCap::Read)
    }
}

fn area(acl: &Acl, area: Area, level: Level) -> Result<()> {
    let wanted = match level {
        Level::Read => acl::Access::Read,
        Level::Write => acl::Access::Write,
    };
    needs(acl.allows(area, wanted), format_args!("the {area} policy \"{wanted}\""))
}

/// The servers choose ids at random, so one stands for at most one record of any kind.
fn owner<'a>(id: &str, state: &'a Snapshot) -> Option<&'a Namespace> {
    let id = Uuid::try_parse(id).ok()?.as_u128();
    let job = (state.alloc(AllocId::from_u128(id)).map(|it| &it.job_key))
        .or_else(|| state.eval(EvalId::from_u128(id)).map(|it| &it.job_key))
        .or_else(|| state.deployment(DeploymentId::from_u128(id)).map(|it| &it.job_key));
    job.map(|job| &job.namespace)
}

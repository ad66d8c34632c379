//! Checks a request against the access that its route declares.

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

fn require_that(allowed: bool, what: impl Display) -> Result<()> {
    if allowed { Ok(()) } else { Err(Error::denied(format_args!("this needs {what}"))) }
}

impl Request {
    pub fn authorize(&self, state: &Snapshot) -> Result<()> {
        let (acl, asked) = (self.acl(), self.params.text("namespace"));
        let in_some_namespace =
            |it: Capability| require_that(it.may_be_held(acl), format_args!("{it} in some namespace"));
        match self.access {
            Access::Open | Access::AnyCaller => Ok(()),
            Access::AnyToken => require_that(!matches!(self.principal(), None | Some(Principal::Anonymous)), "a token"),
            Access::Namespace(Capability::DeregisterJob) if self.params.flag("purge")? => {
                self.require(Capability::PurgeJob, &self.namespace())
            }
            Access::QueryOrBody(it) if asked.is_none_or(|asked| asked == "*") => in_some_namespace(it),
            Access::Filtered(it) if asked == Some("*") => in_some_namespace(it),
            Access::Namespace(it) | Access::QueryOrBody(it) | Access::Filtered(it) => {
                self.require(it, &self.namespace())
            }
            Access::AllNamespaces(it) => in_some_namespace(it),
            Access::Record(Capability::Any) => self.require(Capability::Any, &self.name().into()),
            Access::Record(it) => match namespace_of_record(self.name(), state) {
                Some(namespace) => {
                    self.audit.set_namespace(namespace);
                    // The message must not reveal the record's namespace.
                    require_that(it.is_held(acl, namespace, ""), format_args!("{it} in the record's namespace"))
                }
                None => in_some_namespace(it),
            },
            Access::Mixed if self.sees_nodes() || acl.allows_some_node_pool(NodePoolCap::Read) => Ok(()),
            Access::Mixed if asked == Some("*") => in_some_namespace(Capability::Any),
            Access::Mixed => self.require(Capability::Any, &self.namespace()),
            Access::NodePool(level) => match (self.name(), level) {
                ("", Level::Read) => {
                    require_that(acl.allows_some_node_pool(NodePoolCap::Read), "the right to read a node pool")
                }
                ("", Level::Write) => {
                    require_that(acl.allows_some_node_pool(NodePoolCap::Write), "the right to write a node pool")
                }
                (pool, Level::Read) => self.require_pool(NodePoolCap::Read, pool),
                (pool, _) if self.head.method == Method::DELETE => self.require_pool(NodePoolCap::Delete, pool),
                (pool, Level::Write) => self.require_pool(NodePoolCap::Write, pool),
            },
            Access::Node(level) => area(acl, Area::Node, level),
            Access::Agent(level) => area(acl, Area::Agent, level),
            Access::Operator(level) => area(acl, Area::Operator, level),
            Access::SnapshotSave => require_that(
                acl.allows_operator(OperatorCap::SnapshotSave),
                "the operator capability \"snapshot-save\"",
            ),
            Access::Management => self.require_management(),
        }
    }

    /// For a variable, the path is the route's.
    pub fn require(&self, capability: Capability, namespace: &Namespace) -> Result<()> {
        self.audit.set_namespace(namespace);
        require_that(
            capability.is_held(self.acl(), namespace, self.name()),
            format_args!("{capability} in namespace {namespace:?}"),
        )
    }

    pub fn require_management(&self) -> Result<()> {
        require_that(self.acl().is_management(), "a management token")
    }

    pub fn require_pool(&self, wanted: NodePoolCap, pool: &str) -> Result<()> {
        require_that(
            self.acl().allows_node_pool(pool, wanted),
            format_args!("the right to {wanted} node pool {pool:?}"),
        )
    }

    /// Host volumes belong to no namespace, so they have rules of their own.
    pub fn require_volumes(&self, job: &Job) -> Result<()> {
        job.task_groups.iter().flat_map(|group| group.volumes.values()).try_for_each(|volume| {
            let wanted = if volume.read_only { HostVolumeCap::MountReadOnly } else { HostVolumeCap::MountReadWrite };
            let allowed = self.acl().allows_host_volume(&volume.source, wanted);
            require_that(allowed, format_args!("{wanted} for host volume {:?}", volume.source))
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
    require_that(acl.allows(area, wanted), format_args!("the {area} policy \"{wanted}\""))
}

/// The namespace of the record with this id. Ids are random, so one matches at most one record of any kind.
fn namespace_of_record<'a>(id: &str, state: &'a Snapshot) -> Option<&'a Namespace> {
    let id = Uuid::try_parse(id).ok()?.as_u128();
    let job = (state.alloc(AllocId::from_u128(id)).map(|it| &it.job_key))
        .or_else(|| state.eval(EvalId::from_u128(id)).map(|it| &it.job_key))
        .or_else(|| state.deployment(DeploymentId::from_u128(id)).map(|it| &it.job_key));
    job.map(|job| &job.namespace)
}

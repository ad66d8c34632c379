//! The routes of nodes that the servers answer by themselves.

use std::sync::Arc;

use tarpan_acl::NodePoolCap;
use tarpan_model::{
    Index,
    id::{EvalId, Namespace, PoolName},
    node::Node,
};
use tarpan_state::{
    Snapshot,
    command::{CancelDrain, EvaluateNode, PurgeNode, SetEligibility, StartDrain},
};
use tarpan_wire::node::{
    self as wire, DrainRequest, DrainSpec, Eligibility, EligibilityRequest, NodeEvaluated, NodeStub, NodeWritten,
    ServerAddress,
};

use super::agent;
use crate::{
    error::{Error, Result},
    listing::{FilterRecord, ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<Node> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Id(self.id().as_u128())
    }
}

/// `filter` sees the whole node, and the two fields that only its stub has.
fn stubs(request: &Request, state: &Snapshot, wanted: &dyn Fn(&Node) -> bool) -> Result<Reply> {
    let (with_resources, with_os) = (request.params.flag("resources")?, request.params.flag("os")?);
    let item = |node: &Arc<Node>| {
        let os = node.info.attributes.get_key_value("os.name").filter(|_| with_os);
        NodeStub {
            attributes: os.map(|(key, value)| (key.clone(), value.clone())).into_iter().collect(),
            node_resources: with_resources.then(|| (&*node.info).into()),
            reserved_resources: with_resources.then(|| (&*node.info).into()),
            ..NodeStub::from(&**node)
        }
    };
    let record = |node: &Arc<Node>, _: &_| {
        let (mut record, stub) = (serde_json::to_value(wire::Node::from(&**node))?, item(node));
        record["Address"] = stub.address.into();
        record["Version"] = stub.version.into();
        Ok(record)
    };
    let nodes = state.nodes_with_prefix(request.prefix()).filter(|node| wanted(node));
    Listing::new(request, &NamespaceScope::all(request), nodes)
        .show_filtered(&item, &FilterRecord { record: &record, optional: &[] })
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    stubs(request, state, &|_| true)
}

pub fn of_pool(request: &Request, state: &Snapshot) -> Result<Reply> {
    request.require_pool(NodePoolCap::Read, request.name())?;
    stubs(request, state, &|node| node.info.pool == request.name() || request.name() == PoolName::ALL)
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&wire::Node::from(&**state.node(request.id()?).ok_or_else(|| Error::not_found("node"))?))
}

fn written(eval_ids: Vec<EvalId>, index: Index) -> NodeWritten {
    let eval_create_index = if eval_ids.is_empty() { 0 } else { index };
    NodeWritten { eval_ids, eval_create_index, node_modify_index: index, index }
}

fn outcome((eval_ids, index): (Vec<EvalId>, Index)) -> Result<Reply> {
    Reply::written(&written(eval_ids, index), index)
}

pub async fn drain(request: Request) -> Result<Reply> {
    let (id, DrainRequest { drain_spec, mark_eligible, meta }) = (request.id()?, request.body()?);
    let requested_by = request.accessor();
    outcome(match drain_spec {
        Some(DrainSpec { deadline, ignore_system_jobs }) => {
            (Vec::new(), request.submit(StartDrain { id, deadline, ignore_system_jobs, meta, requested_by }).await?.1)
        }
        None => request.submit(CancelDrain { id, mark_eligible, meta, requested_by }).await?,
    })
}

pub async fn set_eligibility(request: Request) -> Result<Reply> {
    let EligibilityRequest { eligibility } = request.body()?;
    let eligibility = eligibility.ok_or_else(|| Error::invalid("set Eligibility to \"eligible\" or \"ineligible\""))?;
    outcome(request.submit(SetEligibility { id: request.id()?, eligible: eligibility == Eligibility::Eligible }).await?)
}

pub async fn evaluate(request: Request) -> Result<Reply> {
    let id = request.id()?;
    let (eval_ids, index) = request.submit(EvaluateNode(id)).await?;
    let (state, servers) = (request.snapshot()?, agent::known_servers(&request).into_iter());
    let evaluated = NodeEvaluated {
        written: written(eval_ids, index),
        scheduling_eligibility: Eligibility::of(state.node(id).is_some_and(|node| node.eligible)),
        num_nodes: state.nodes().count(),
        leader_address: agent::leader_address(&request),
        servers: servers.map(|it| ServerAddress { datacenter: it.datacenter, address: it.link_address }).collect(),
    };
    Reply::written(&evaluated, index)
}

pub async fn purge(request: Request) -> Result<Reply> {
    outcome(request.submit(PurgeNode(request.id()?)).await?)
}

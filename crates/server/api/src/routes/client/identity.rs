//! A node's identity: what the servers know it as, and the certificate that proves it.

use serde_json::json;
use tarpan_link::AgentCall;
use tarpan_model::{id::NodeId, job::Object};

use super::{call_agent, node};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, field},
    routes::diagnostics::{bad_answer, collect},
};

/// Under the names of the claims in Nomad's node identities.
pub async fn identity(request: Request) -> Result<Reply> {
    let id = node(&request, None)?;
    let certificate = collect(call_agent(&request, id, AgentCall::Identity).await?).await?;
    let mut claims: Object = serde_json::from_slice(&certificate).map_err(bad_answer)?;
    let info = request.snapshot()?.node(id).ok_or_else(|| Error::not_found("node"))?.info.clone();
    let known = [
        ("sub", format!("node:{}:{}:{id}:default", request.settings().region, info.pool)),
        ("nomad_node_id", id.to_string()),
        ("nomad_node_pool", info.pool.to_string()),
        ("nomad_node_class", info.class.clone()),
        ("nomad_node_datacenter", info.datacenter.clone()),
    ];
    claims.extend(known.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, it)| (name.into(), it.into())));
    Reply::json(&json!({ "Claims": claims }))
}

pub async fn renew_identity(request: Request) -> Result<Reply> {
    let body = request.json()?;
    let named = field(&body, "NodeID").and_then(|id| id.as_str()).filter(|id| !id.is_empty());
    let named = named.map(str::parse::<NodeId>).transpose().map_err(|error| Error::invalid(error.to_string()))?;
    collect(call_agent(&request, node(&request, named)?, AgentCall::RenewIdentity).await?).await?;
    Reply::json(&Object::new())
}

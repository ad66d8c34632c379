//! The routes that a node answers. The server relays them over the node's link.

mod exec;
mod files;
mod identity;
mod stats;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

pub(super) use exec::*;
pub(super) use files::*;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
pub(super) use identity::*;
pub(super) use stats::*;
use tarpan_link::{AgentCall, Call, Piece, Stream};
use tarpan_model::{
    alloc::Allocation,
    cluster::Format,
    id::{NodeId, TaskName},
};
use tarpan_wire::{
    node::{MetaRequest, NodeMeta},
    service::Check,
    task::{RestartRequest, SignalRequest},
};
use tokio::time::timeout;

use super::{allocs, diagnostics::ByteStream};
use crate::{
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

type Answer = tarpan_link::Reply;

/// A restart may have to wait out a shutdown delay and a kill timeout.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

/// Starts a call and waits for its first answer.
async fn call(request: &Request, node: NodeId, call: Call) -> Result<(Answer, Stream)> {
    let exchange = async {
        let mut stream = request.control()?.call(node, call).await?;
        Ok((stream.reply().await?, stream))
    };
    match request.tasks.cancel.run_until_cancelled(timeout(ANSWER_TIMEOUT, exchange)).await {
        Some(Ok(outcome)) => outcome,
        Some(Err(_)) => Err(Error::new(StatusCode::GATEWAY_TIMEOUT, format!("node {node} did not answer in time"))),
        None => Err(Error::unavailable("the agent is shutting down")),
    }
}

/// Starts a call on a node's agent, and gives the bytes of its answer.
pub(super) async fn call_agent(request: &Request, node: NodeId, what: AgentCall) -> Result<ByteStream> {
    if request.snapshot()?.node(node).ok_or_else(|| Error::not_found("node"))?.info.format < Format::TWO {
        return Err(Error::invalid(format!("node {node} runs an earlier release, which cannot be asked this")));
    }
    let pieces = stream::try_unfold(call(request, node, Call::Agent(what)).await?.1, |mut stream| async {
        match stream.receiver.recv().await {
            Some(Piece::Stdout(data)) => Ok(Some((data, stream))),
            Some(Piece::Reply(_)) => Ok(None),
            Some(Piece::Failed(error)) => Err(io::Error::other(error)),
            Some(_) => Err(io::Error::other(unexpected().message)),
            None => Err(io::Error::other("the node went away before the end of its answer")),
        }
    });
    Ok(pieces.boxed())
}

fn unexpected() -> Error {
    Error::new(StatusCode::BAD_GATEWAY, "the node gave the wrong kind of answer")
}

fn alloc(request: &Request) -> Result<Arc<Allocation>> {
    allocs::find(request, &*request.snapshot()?).cloned()
}

/// The node that the request names, or else this agent's own.
fn node(request: &Request, in_body: Option<NodeId>) -> Result<NodeId> {
    let id = in_body.or(request.params.parsed("node_id")?).or(request.settings().node_id);
    let id = id.ok_or_else(|| Error::invalid("this agent runs no node, so name one with ?node_id="))?;
    request.snapshot()?.node(id).map(|_| id).ok_or_else(|| Error::not_found("node"))
}

fn task(alloc: &Allocation, name: &str) -> Result<TaskName> {
    let tasks = alloc.task_group().map_or(&[][..], |group| &group.tasks);
    tasks.iter().find(|task| task.name == name).map(|task| task.name.clone()).ok_or_else(|| {
        let names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
        Error::invalid(format!("unknown task name {name:?}; the allocation has {}", names.join(", ")))
    })
}

/// Makes a call that returns nothing. Nomad's tools still expect a JSON object.
async fn command(request: &Request, node: NodeId, what: Call) -> Result<Reply> {
    call(request, node, what).await?;
    Reply::json(&serde_json::Map::new())
}

pub async fn signal(request: Request) -> Result<Reply> {
    let (alloc, body) = (alloc(&request)?, request.body::<SignalRequest>()?);
    if body.signal.is_empty() {
        return Err(Error::invalid("name a Signal, such as SIGHUP"));
    }
    let task = body.task.map(|name| task(&alloc, &name)).transpose()?;
    command(&request, alloc.node_id, Call::Signal { alloc: alloc.id, task, signal: body.signal }).await
}

pub async fn restart(request: Request) -> Result<Reply> {
    let (alloc, RestartRequest { task_name, all_tasks }) = (alloc(&request)?, request.body()?);
    let task = task_name.map(|name| task(&alloc, &name)).transpose()?;
    command(&request, alloc.node_id, Call::Restart { alloc: alloc.id, task, all_tasks }).await
}

pub async fn collect_alloc(request: Request) -> Result<Reply> {
    let alloc = alloc(&request)?;
    command(&request, alloc.node_id, Call::Collect { alloc: Some(alloc.id) }).await
}

pub async fn collect(request: Request) -> Result<Reply> {
    command(&request, node(&request, None)?, Call::Collect { alloc: None }).await
}

/// The servers hear of a check only when its status changes, so the node is asked if it can be.
pub async fn checks(request: Request) -> Result<Reply> {
    let mut record = alloc(&request)?.record.clone();
    if let Ok((Answer::Checks(services), _)) = call(&request, record.node_id, Call::Checks { alloc: record.id }).await {
        record.observed.services = services;
    }
    Reply::json(&Check::all_of(&record))
}

pub async fn meta(request: Request) -> Result<Reply> {
    change_meta(&request, node(&request, None)?, BTreeMap::new()).await
}

pub async fn set_meta(request: Request) -> Result<Reply> {
    let MetaRequest { node_id, meta } = request.body()?;
    if meta.is_empty() {
        return Err(Error::invalid("Meta must set or unset at least one key"));
    }
    change_meta(&request, node(&request, node_id)?, meta).await
}

async fn change_meta(request: &Request, node: NodeId, set: BTreeMap<String, Option<String>>) -> Result<Reply> {
    let (Answer::Meta { effective, from_config, dynamic }, _) = call(request, node, Call::Meta { set }).await? else {
        return Err(unexpected());
    };
    Reply::json(&NodeMeta { meta: effective, dynamic, configured: from_config })
}

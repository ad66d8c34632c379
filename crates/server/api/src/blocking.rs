//! Blocking queries: reads of the state, which wait for a change when the request names an index.
//!
//! Invariant: an answer's `X-Nomad-Index` is that of the snapshot it was made from, and a waiting read is woken only by
//! changes to its own topic.

use std::time::Duration;

use axum::response::{IntoResponse, Response};
use hyper::{StatusCode, header::HeaderValue};
use tarpan_model::{Index, time::Nanos};
use tarpan_state::{Snapshot, Table, Topic};
use tarpan_wire::header;
use tokio::time::timeout;

use crate::{
    access::token::revoked,
    error::{Error, Result},
    leader,
    listing::NamespaceScope,
    reply::{Reply, SendOptions},
    request::Request,
    share::WorkClass,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(600);

pub(crate) type ReadFn = fn(&Request, &Snapshot) -> Result<Reply>;

#[derive(Clone, Copy)]
pub(crate) struct BlockingRead {
    pub wake_on: WakeOn,
    pub view: ReadFn,
    /// `None` if its answer is small, and so is built inline.
    pub class: Option<WorkClass>,
}

/// The changes that wake a blocking query. Variants without a table take their record from the path.
#[derive(Clone, Copy)]
pub(crate) enum WakeOn {
    Anything,
    All(Table),
    /// The rows of the namespace that the request names.
    InNamespace(Table),
    Job,
    Alloc,
    Eval,
    /// The job that an evaluation or a deployment belongs to.
    JobOfEval,
    Deployment,
    JobOfDeployment,
    Node,
    Service,
    Variable,
}

impl WakeOn {
    fn topic(self, request: &Request, state: &Snapshot) -> Result<Topic> {
        Ok(match self {
            Self::Anything => Topic::Any,
            Self::All(table) => Topic::Table(table),
            Self::InNamespace(table) => match NamespaceScope::of(request).single() {
                Some(namespace) => Topic::Within(table, namespace.clone()),
                None => Topic::Table(table),
            },
            Self::Job => Topic::Job(request.job_key()),
            // Creating an allocation does not notify the topic of its id.
            Self::Alloc => state.alloc(request.id()?).map_or(Topic::Table(Table::Allocs), |it| Topic::Alloc(it.id)),
            Self::Eval => Topic::Eval(request.id()?),
            Self::JobOfEval => {
                let id = request.id()?;
                state.eval(id).map_or(Topic::Eval(id), |eval| Topic::Job(eval.job_key.clone()))
            }
            Self::Deployment => Topic::Deployment(request.id()?),
            Self::JobOfDeployment => {
                let id = request.id()?;
                state.deployment(id).map_or(Topic::Deployment(id), |it| Topic::Job(it.job_key.clone()))
            }
            Self::Node => Topic::Node(request.id()?),
            Self::Service => match NamespaceScope::of(request).single() {
                Some(namespace) if crate::routes::lists_nodes(request, state, namespace) => Topic::Table(Table::Nodes),
                Some(namespace) => Topic::Service(namespace.clone(), request.name().into()),
                None => Topic::Table(Table::Services),
            },
            Self::Variable => Topic::Variable(request.namespace(), request.name().into()),
        })
    }
}

pub(crate) async fn read(request: Request, read: BlockingRead, send_options: SendOptions) -> Result<Response> {
    let state = request.snapshot()?;
    let topic = read.wake_on.topic(&request, &state)?;
    let seen: Index = request.params.parsed("index")?.unwrap_or(0);
    let wait = max_wait(&request)?;
    let has_changed = state.index_of(&topic) > seen;
    // An old state must not be kept alive while waiting, for a change or for a turn.
    drop(state);
    if !has_changed {
        let store = request.store()?;
        let watch = store.watch([topic.clone()]);
        let changed = timeout(wait, async {
            while store.snapshot().index_of(&topic) <= seen {
                watch.changed().await;
            }
        });
        // However the wait ends, the answer is the state as it is then.
        tokio::select! {
            _ = changed => {}
            () = request.tasks.cancel.cancelled() => {}
            () = leader::term(&request).cancelled_owned() => {}
            () = revoked(request.revocation()) => {}
        }
    }
    let answer = move |request| answer(request, read.view, &topic, send_options);
    match read.class {
        Some(class) => request.run_in_turn(class, answer).await,
        None => answer(request),
    }
}

fn answer(mut request: Request, view: ReadFn, topic: &Topic, send_options: SendOptions) -> Result<Response> {
    let state = request.snapshot()?;
    request.recheck_access(&state)?;
    let index = state.index_of(topic);
    let (knows_leader, last_contact) = leader::contact(&request);
    let reply = view(&request, &state).map(|reply| reply.read_at(index, knows_leader, last_contact));
    let mut response = match reply.and_then(|reply| reply.finish(send_options)) {
        Err(error) if error.status == StatusCode::FORBIDDEN => return Err(error),
        outcome => outcome.unwrap_or_else(IntoResponse::into_response),
    };
    let headers = response.headers_mut();
    headers.insert(header::INDEX, index.into());
    headers.insert(header::KNOWN_LEADER, HeaderValue::from_static(if knows_leader { "true" } else { "false" }));
    headers.insert(header::LAST_CONTACT, last_contact.into());
    Ok(response)
}

fn max_wait(request: &Request) -> Result<Duration> {
    let wait = request.params.text("wait").map(str::parse::<Nanos>).transpose();
    let wait = wait.map_err(|error| Error::invalid(format!("Invalid wait time: {error}")))?;
    Ok(wait.filter(|wait| *wait > Nanos::ZERO).map_or(DEFAULT_WAIT, Nanos::to_std).min(MAX_WAIT))
}

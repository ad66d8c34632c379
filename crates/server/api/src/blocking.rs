//! Reads of the state, which wait for a change when they name an index.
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
    access::token::lapsed,
    error::{Error, Result},
    leader,
    listing::Scope,
    reply::{Delivery, Reply},
    request::Request,
    share::Lane,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const MAX_WAIT: Duration = Duration::from_secs(600);

pub(crate) type View = fn(&Request, &Snapshot) -> Result<Reply>;

#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub watch: Watch,
    pub view: View,
    /// `None` if its answer is small, and so is made on the spot.
    pub lane: Option<Lane>,
}

/// What a read is about. Those without a table take their record from the path.
#[derive(Clone, Copy)]
pub(crate) enum Watch {
    Anything,
    All(Table),
    /// The rows of the namespace that the request names.
    Scoped(Table),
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

impl Watch {
    fn topic(self, request: &Request, state: &Snapshot) -> Result<Topic> {
        Ok(match self {
            Self::Anything => Topic::Any,
            Self::All(table) => Topic::Table(table),
            Self::Scoped(table) => match Scope::of(request).single() {
                Some(namespace) => Topic::Within(table, namespace.clone()),
                None => Topic::Table(table),
            },
            Self::Job => Topic::Job(request.job_key()),
            // A new allocation is not announced by its id.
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
            Self::Service => match Scope::of(request).single() {
                Some(namespace) => Topic::Service(namespace.clone(), request.name().into()),
                None => Topic::Table(Table::Services),
            },
            Self::Variable => Topic::Variable(request.namespace(), request.name().into()),
        })
    }
}

pub(crate) async fn read(request: Request, read: Read, delivery: Delivery) -> Result<Response> {
    let state = request.snapshot()?;
    let topic = read.watch.topic(&request, &state)?;
    let seen: Index = request.params.parsed("index")?.unwrap_or(0);
    let wait = patience(&request)?;
    let has_news = state.index_of(&topic) > seen;
    // An old state must not be kept alive while waiting, for a change or for a turn.
    drop(state);
    if !has_news {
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
            () = lapsed(request.lapse()) => {}
        }
    }
    let answer = move |request| answer(request, read.view, &topic, delivery);
    match read.lane {
        Some(lane) => request.in_turn(lane, answer).await,
        None => answer(request),
    }
}

fn answer(mut request: Request, view: View, topic: &Topic, delivery: Delivery) -> Result<Response> {
    let state = request.snapshot()?;
    request.admit_again(&state)?;
    let index = state.index_of(topic);
    let (knows_leader, last_contact) = leader::contact(&request);
    let mut response = match view(&request, &state).and_then(|reply| reply.finish(delivery)) {
        Err(error) if error.status == StatusCode::FORBIDDEN => return Err(error),
        outcome => outcome.unwrap_or_else(IntoResponse::into_response),
    };
    let headers = response.headers_mut();
    headers.insert(header::INDEX, index.into());
    headers.insert(header::KNOWN_LEADER, HeaderValue::from_static(if knows_leader { "true" } else { "false" }));
    headers.insert(header::LAST_CONTACT, last_contact.into());
    Ok(response)
}

fn patience(request: &Request) -> Result<Duration> {
    let wait = request.params.text("wait").map(str::parse::<Nanos>).transpose();
    let wait = wait.map_err(|error| Error::invalid(format!("Invalid wait time: {error}")))?;
    Ok(wait.filter(|wait| *wait > Nanos::ZERO).map_or(DEFAULT_WAIT, Nanos::to_std).min(MAX_WAIT))
}

//! Takes one request from its connection to its handler.

use std::{panic::AssertUnwindSafe, sync::Arc};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::FutureExt;
use hyper::{StatusCode, body::Incoming};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Context, Role, Settings,
    access::token,
    audit::AuditEntry,
    blocking,
    error::{Error, Result},
    leader::{self, ServedBy},
    params::Params,
    reply::{Content, SendOptions},
    request::{QUICK_BYTES, Request},
    route::{self, Handler},
    routes::{
        EVENTS_PATH, MAX_SNAPSHOT_BYTES, SNAPSHOT_PATH,
        diagnostics::{Target, forward_to_server},
        receive_snapshot, relay_events,
    },
    share::{SMALL_BYTES, Tenant, TenantAccount, WorkClass, begin_in_turn},
    transport::{body::BodyReader, browser, eviction::TrackedConnection, forward, listener::Listener},
};

/// In addition to a job's source, which has a limit of its own.
const MAX_BODY_BYTES: usize = 4 << 20;

/// The tasks of one listener.
#[derive(Clone)]
pub(crate) struct ListenerTasks {
    pub tracker: TaskTracker,
    pub cancel: CancellationToken,
}

impl ListenerTasks {
    pub fn new(cancel: CancellationToken) -> Self {
        Self { tracker: TaskTracker::new(), cancel }
    }

    /// Runs work that may be dropped at any point when the listener stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.cancel.clone().run_until_cancelled_owned(work));
    }

    pub async fn finish(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub context: Context,
    pub tasks: ListenerTasks,
    pub listener: Listener,
    pub tracked: Arc<TrackedConnection>,
}

pub(crate) async fn dispatch(connection: Connection, request: hyper::Request<Incoming>) -> Response {
    let context = connection.context.clone();
    let audit = AuditEntry::begin(context.settings().audit.as_ref(), &request, &connection.listener);
    let outcome = AssertUnwindSafe(answer(connection, request, audit.clone())).catch_unwind().await;
    let panicked = |_| Err(Error::new(StatusCode::INTERNAL_SERVER_ERROR, "a bug in Tarpan; see the agent's log"));
    let outcome = outcome.unwrap_or_else(panicked);
    audit.end(outcome.as_ref().map(Response::status));
    let mut response = outcome.unwrap_or_else(IntoResponse::into_response);
    for (name, value) in context.headers() {
        response.headers_mut().insert(name, value.clone());
    }
    response
}

async fn answer(connection: Connection, mut request: hyper::Request<Incoming>, audit: AuditEntry) -> Result<Response> {
    let Connection { context, tasks, listener, tracked } = connection;
    let settings = context.settings();
    // Before the origin check, so that a link from another site can open a page.
    if let Some(page) = settings.pages.and_then(|pages| pages(request.method(), request.uri().path())) {
        return Ok(page.map(Into::into));
    }
    browser::check_origin(request.headers(), listener.serves_browsers(), settings)?;
    let origin = match listener {
        Listener::Tunnel { is_follower: true, peer } => forward::last_hop(request.headers()).unwrap_or(peer),
        _ => listener.peer(),
    };
    forward::add_forwarded_for(request.headers_mut(), listener.peer());
    if matches!(listener, Listener::TenantSocket) {
        request.headers_mut().insert(forward::NEEDS_TOKEN, 1_u16.into());
    }
    let params = Params::parse(request.uri().query().unwrap_or_default())?;
    let found = route::find(request.method(), request.uri().path());
    let target = found.as_ref().ok().and_then(|(route, _)| Target::of_route(&context, route, &params));
    if let Role::Client { servers } = context.role()
        && target != Some(Target::Here)
    {
        if request.method() == hyper::Method::GET && request.uri().path() == EVENTS_PATH {
            return Box::pin(relay_events(request.into_parts().0, servers, &context, &tasks)).await;
        }
        default_to_own_node(&mut request, &params, settings)?;
        return forward::forward(request, servers, settings, &tasks).await;
    }
    let (route, captures) = found?;
    let is_from_owner = listener.is_owner(&context, token::from_headers(request.headers()).as_deref()).await;
    if let Some(Target::Server { address }) = target {
        if is_from_owner {
            token::add_owner_token(request.headers_mut(), &context)?;
        }
        return forward_to_server(request, &address, settings, &tasks).await;
    }
    match leader::served_by(&context, route, &params, request.headers()).await? {
        ServedBy::Here => {}
        // A stream that came from the leader would end with its term.
        ServedBy::Leader(to_leader) if route.path == EVENTS_PATH => {
            Box::pin(leader::catch_up(&context, to_leader, &tasks)).await?;
        }
        ServedBy::Leader(to_leader) => {
            default_to_own_node(&mut request, &params, settings)?;
            if is_from_owner {
                token::add_owner_token(request.headers_mut(), &context)?;
            }
            return leader::forward_to_leader(request.map(Body::new), to_leader, &tasks).await;
        }
    }
    if let Some(region) = params.text("region").filter(|region| *region != settings.region) {
        return Err(Error::invalid(format!("No path to region {region:?}: this cluster is {:?}", settings.region)));
    }
    let pretty = params.bare_flag("pretty")?;
    let (head, body) = request.into_parts();
    let account = TenantAccount { shares: context.shares().clone(), tenant: Tenant::at(origin) };
    let most = MAX_BODY_BYTES.saturating_add(settings.max_source_bytes);
    let mut request = Request {
        context,
        tasks,
        head,
        params,
        captures,
        body: Bytes::new(),
        access: route.access,
        is_from_owner,
        caller: None,
        audit,
        account,
        abandoned: CancellationToken::new(),
    };
    // A snapshot is far larger than any other body, so it is read only from a caller who may restore it.
    let mut snapshot = None;
    if route.path == SNAPSHOT_PATH && route.verb == route::Verb::Put {
        snapshot = Some(body);
    } else {
        request.body = receive(&mut request, BodyReader::new(body, most)).await?;
    }
    request.check_access().await?;
    tracked.set_tenant(&request.account.tenant);
    if request.head.headers.contains_key(forward::AUTHORIZE_ONLY) {
        let mut response = Response::default();
        if matches!(listener, Listener::Tunnel { .. }) {
            // For a follower that catches up.
            response.headers_mut().insert(tarpan_wire::header::INDEX, request.snapshot()?.index().into());
        }
        return Ok(response);
    }
    if let Some(snapshot) = snapshot {
        request.body = receive_snapshot(BodyReader::new(snapshot, MAX_SNAPSHOT_BYTES)).await?;
    }
    let gzip = crate::gzip::is_accepted(&request.head.headers);
    let send_options = SendOptions { pretty, gzip, is_change: route.is_change(), account: request.account.clone() };
    if send_options.is_change {
        request.audit.expect_change()?;
        // Its answer may be as large, and cannot be refused afterwards.
        if request.body.len() > SMALL_BYTES {
            send_options.account.charge_for_answer().check()?;
        }
    }
    match route.handler {
        Handler::Local(action) | Handler::Action(action) => {
            let revocation = request.revocation();
            let reply = match request.body.len() {
                0..=QUICK_BYTES => action(request).await?,
                _ => begin_in_turn(request, WorkClass::Short, action).await?,
            };
            match revocation.filter(|_| matches!(reply.content, Content::Raw(_))) {
                Some(revocation) => Ok(token::end_on_revocation(revocation, reply.finish(send_options)?)),
                None => reply.finish(send_options),
            }
        }
        Handler::Read(read) => blocking::read(request, read, send_options).await,
    }
}

/// The caller's rights may change while a body arrives, so access must be checked afterwards in any case.
async fn receive(request: &mut Request, mut reader: BodyReader) -> Result<Bytes> {
    if let Some(body) = reader.small().await? {
        return Ok(body);
    }
    match request.check_access().await {
        Ok(()) => reader.large(request.account.charge_for_body()).await,
        Err(refusal) => Err(reader.refuse(refusal).await),
    }
}

/// A call to a node that names none means the node of the agent that it was sent to.
fn default_to_own_node(request: &mut hyper::Request<Incoming>, params: &Params, settings: &Settings) -> Result<()> {
    let uri = request.uri();
    if let Some(node) = settings.node_id
        && uri.path().starts_with("/v1/client/")
        && params.text("node_id").is_none()
    {
        let target = format!("{}?node_id={node}&{}", uri.path(), uri.query().unwrap_or_default());
        *request.uri_mut() = target.parse().map_err(|_| Error::invalid("the request's address is too long"))?;
    }
    Ok(())
}

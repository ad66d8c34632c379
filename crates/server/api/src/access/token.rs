//! Authenticates a request by its token, and notices when that token stops being valid.

use std::{
    io,
    sync::{Arc, LazyLock},
};

use axum::{body::Body, response::Response};
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use hyper::{HeaderMap, StatusCode, header::AUTHORIZATION};
use tarpan_acl::Acl;
use tarpan_control::{Principal, Unauthenticated};
use tarpan_state::Snapshot;

use crate::{
    Access, Context, Role,
    error::{Error, Result},
    request::Request,
    transport::forward,
};

pub(crate) const REVOKED: &str = "Permission denied: the token has ended, or its rights have changed";

const HOW_TO_GET_ONE: &str = "The request has no token. Make one on a server, as root or the agent's user: \
    `tarpan acl token create -type=management` (add `-address=unix://DATA_DIR/api.sock` unless that is the packaged \
    server). A task has one of its own with `identity { env = true }`";

/// The token in the headers. An empty one counts as missing.
pub(crate) fn from_headers(headers: &HeaderMap) -> Option<String> {
    let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned());
    let bearer = || {
        let value = text(AUTHORIZATION.as_str())?;
        value
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"))
            .map(|(_, it)| it.trim().into())
    };
    text(tarpan_wire::header::TOKEN).filter(|token| !token.is_empty()).or_else(bearer)
}

/// Signs a token for a forwarded request of the owner, since the leader cannot ask this machine's kernel who called.
pub(crate) fn add_owner_token(headers: &mut HeaderMap, context: &Context) -> Result<()> {
    if let Role::Server { control, .. } = context.role() {
        let token = control.sign_for_owner().map_err(|error| Error::unavailable(error.to_string()))?;
        headers.insert(tarpan_wire::header::TOKEN, token.try_into().map_err(|error| Error::internal(&error))?);
    }
    Ok(())
}

impl From<Unauthenticated> for Error {
    fn from(error: Unauthenticated) -> Self {
        Self::denied(error)
    }
}

impl Request {
    /// Authenticates the caller, and refuses one who may not use the route.
    pub async fn check_access(&mut self) -> Result<()> {
        let needs_token = self.head.headers.contains_key(forward::NEEDS_TOKEN);
        match self.context.role() {
            Role::Server { control, store, .. } => {
                let token = from_headers(&self.head.headers);
                if needs_token {
                    control.require_token(token.as_deref())?;
                }
                let caller = match control.authenticate(token.as_deref()) {
                    _ if self.is_from_owner => control.authenticate_owner(),
                    Err(_) if self.access == Access::Open => control.authenticate(None),
                    caller => caller,
                }?;
                let state = store.snapshot();
                let needs_advice =
                    control.access().mode.is_default() && matches!(caller.principal, Principal::Anonymous);
                self.audit.set_caller(&caller.principal);
                self.caller = Some(caller);
                self.find_tenant();
                self.authorize(&state).map_err(|error| match error.status {
                    StatusCode::FORBIDDEN if needs_advice => {
                        Error::forbidden(format!("{}. {HOW_TO_GET_ONE}", error.message))
                    }
                    _ => error,
                })
            }
            Role::Client { servers }
                if needs_token || (self.access != Access::Open && self.settings().access_control) =>
            {
                forward::authorize_on_server(self, servers).await
            }
            Role::Client { .. } => Ok(()),
        }
    }

    /// Repeats the check after a wait, against the state that the answer will be built from.
    pub fn recheck_access(&mut self, state: &Snapshot) -> Result<()> {
        if let Some(caller) = &self.caller {
            self.caller = Some(self.control()?.reauthenticate(caller, state)?);
        }
        self.authorize(state)
    }

    /// Empty on a client agent, which does not know any caller's rights.
    pub fn acl(&self) -> &Arc<Acl> {
        static NONE: LazyLock<Arc<Acl>> = LazyLock::new(Arc::default);
        self.caller.as_ref().map_or_else(|| &*NONE, |caller| &caller.acl)
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.caller.as_ref().map(|caller| &caller.principal)
    }

    /// That of the caller's token, if it is a stored one.
    pub fn accessor(&self) -> Option<tarpan_model::id::AccessorId> {
        if let Principal::Token(token) = self.principal()? { Some(token.accessor) } else { None }
    }

    /// Completes when the caller's token expires or is deleted, or its rights change. `None` if that cannot matter.
    pub fn revocation(&self) -> Option<BoxFuture<'static, ()>> {
        let caller =
            self.caller.as_ref().filter(|it| !matches!(it.principal, Principal::Anyone | Principal::Owner))?.clone();
        let control = self.control().ok().filter(|_| self.access != Access::Open)?.clone();
        Some(async move { control.until_rights_change(&caller).await }.boxed())
    }
}

pub(crate) async fn revoked(revocation: Option<BoxFuture<'static, ()>>) {
    match revocation {
        Some(revocation) => revocation.await,
        None => std::future::pending().await,
    }
}

/// Ends a streamed answer with an error on revocation, so that its reader cannot mistake it for complete.
pub(crate) fn end_on_revocation(revocation: BoxFuture<'static, ()>, response: Response) -> Response {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return response;
    }
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), revocation)), |remaining| async {
            let (mut data, mut revocation) = remaining?;
            // Cancel-safe: both are only borrowed.
            let chunk = tokio::select! {
                biased;
                () = &mut revocation => return Some((Err(io::Error::other(REVOKED)), None)),
                chunk = data.next() => chunk?,
            };
            Some((chunk.map_err(io::Error::other), Some((data, revocation))))
        }))
    })
}

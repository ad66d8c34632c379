//! The token of a request: whose it is, and for how long it counts.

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

pub(crate) const LAPSED: &str = "Permission denied: the token has ended, or its rights have changed";

const HOW_TO_GET_ONE: &str = "The request has no token. Make one on a server, as root or the agent's user: \
    `tarpan acl token create -type=management` (add `-address=unix://DATA_DIR/api.sock` unless that is the packaged \
    server). A task has one of its own with `identity { env = true }`";

/// An empty one is none.
pub(crate) fn of(headers: &HeaderMap) -> Option<String> {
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

/// The leader cannot ask this machine's kernel who is calling.
pub(crate) fn vouch_for_owner(headers: &mut HeaderMap, context: &Context) -> Result<()> {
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
    /// Finds the caller, and refuses one who may not use the route.
    pub async fn admit(&mut self) -> Result<()> {
        let needs_token = self.head.headers.contains_key(forward::NEEDS_TOKEN);
        match self.context.role() {
            Role::Server { control, store, .. } => {
                let token = of(&self.head.headers);
                if needs_token {
                    control.demand_token(token.as_deref())?;
                }
                let caller = match control.authenticate(token.as_deref()) {
                    _ if self.is_owners => control.authenticate_owner(),
                    Err(_) if self.access == Access::Open => control.authenticate(None),
                    caller => caller,
                }?;
                let state = store.snapshot();
                let needs_advice =
                    control.access().mode.is_default() && matches!(caller.principal, Principal::Anonymous);
                self.trail.caller(&caller.principal);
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
                forward::ask_leave(self, servers).await
            }
            Role::Client { .. } => Ok(()),
        }
    }

    /// The same again after a wait, for the state that the answer will be made from.
    pub fn admit_again(&mut self, state: &Snapshot) -> Result<()> {
        if let Some(caller) = &self.caller {
            self.caller = Some(self.control()?.reauthenticate(caller, state)?);
        }
        self.authorize(state)
    }

    /// An agent that is no server knows nobody's rights.
    pub fn acl(&self) -> &Arc<Acl> {
        static NONE: LazyLock<Arc<Acl>> = LazyLock::new(Arc::default);
        self.caller.as_ref().map_or_else(|| &*NONE, |caller| &caller.acl)
    }

    pub fn principal(&self) -> Option<&Principal> {
        self.caller.as_ref().map(|caller| &caller.principal)
    }

    /// Completes when the caller's token ends or its rights change. `None` if that cannot matter.
    pub fn lapse(&self) -> Option<BoxFuture<'static, ()>> {
        let caller =
            self.caller.as_ref().filter(|it| !matches!(it.principal, Principal::Anyone | Principal::Owner))?.clone();
        let control = self.control().ok().filter(|_| self.access != Access::Open)?.clone();
        Some(async move { control.lapse(&caller).await }.boxed())
    }
}

pub(crate) async fn lapsed(lapse: Option<BoxFuture<'static, ()>>) {
    match lapse {
        Some(lapse) => lapse.await,
        None => std::future::pending().await,
    }
}

/// Breaks off a streamed answer, so that its reader cannot take it for complete.
pub(crate) fn until(lapse: BoxFuture<'static, ()>, response: Response) -> Response {
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return response;
    }
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), lapse)), |going| async {
            let (mut data, mut lapse) = going?;
            // Cancel-safe: both are only borrowed.
            let piece = tokio::select! {
                biased;
                () = &mut lapse => return Some((Err(io::Error::other(LAPSED)), None)),
                piece = data.next() => piece?,
            };
            Some((piece.map_err(io::Error::other), Some((data, lapse))))
        }))
    })
}

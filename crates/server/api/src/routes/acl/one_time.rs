//! The routes of one-time tokens, with which `ui` signs a browser in.

use tarpan_control::Principal;
use tarpan_model::{
    access::TokenKind,
    time::{Nanos, Timestamp},
};
use tarpan_state::command::{CreateAclToken, TokenGrant};
use tarpan_wire::{
    Time,
    acl::{Exchanged, OneTimeAnswer, OneTimeToken},
};

use super::{enabled, tokens::show};
use crate::{
    access::one_time::TTL,
    error::{Error, Result},
    reply::Reply,
    request::Request,
};

/// The TTL of the token that is made for the owner, who has none.
const OWNER_TOKEN_TTL: Nanos = Nanos::hours(8);

pub async fn create(request: Request) -> Result<Reply> {
    let control = enabled(&request)?;
    let accessor = match request.principal() {
        Some(Principal::Token(token)) => token.accessor,
        Some(Principal::Owner) => {
            let (accessor, secret) = control.new_secret(None).map_err(|error| Error::internal(&error))?;
            let (name, kind) = ("tarpan ui".into(), TokenKind::Management);
            let grant = TokenGrant { name, kind, policies: Vec::new(), roles: Vec::new() };
            let ttl = Some(OWNER_TOKEN_TTL.min(control.access().token_max_ttl));
            request.submit(CreateAclToken { accessor, secret, grant, global: false, ttl }).await?;
            accessor
        }
        _ => return Err(Error::denied("the token of a task or a hook cannot sign a browser in")),
    };
    request.audit.set_target(&accessor.to_string());
    let index = request.snapshot()?.index();
    let one_time_token = OneTimeToken {
        secret: request.context.one_time_tokens().issue(accessor).to_string(),
        accessor_id: Some(accessor),
        expires_at: Some(Time(Timestamp::now() + Nanos::from(TTL))),
        create_index: index,
        modify_index: index,
    };
    Reply::written(&OneTimeAnswer { index, one_time_token }, index)
}

pub async fn exchange(request: Request) -> Result<Reply> {
    enabled(&request)?;
    let (state, secret) = (request.snapshot()?, request.body::<OneTimeToken>()?.secret.parse().ok());
    let accessor = secret.and_then(|secret| request.context.one_time_tokens().redeem(secret));
    let token = accessor.and_then(|id| state.acl_token(id)).filter(|token| !token.has_expired(state.clock().now()));
    let token =
        token.ok_or_else(|| Error::denied("the link has been used, or is too old; `tarpan ui` makes another"))?;
    request.audit.set_target(&token.accessor.to_string());
    Reply::written(&Exchanged { index: state.index(), token: show(&request, &state, token)? }, state.index())
}

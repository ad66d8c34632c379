//! The routes of tokens.

use std::{io::ErrorKind, sync::Arc};

use tarpan_control::{Control, Principal};
use tarpan_model::{
    Index,
    access::{AclPolicy, AclToken},
    id::Namespace,
    time::{Nanos, Timestamp},
};
use tarpan_state::{
    Snapshot,
    command::{BootstrapAcl, CreateAclToken, DeleteAclToken, RoleRef, TokenGrant, UpdateAclToken},
};
use tarpan_wire::acl::{self as wire, BootstrapRequest, RoleLink};
use uuid::Uuid;

use super::enabled;
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::{Request, field},
};

impl ListRow for Arc<AclToken> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Created(self.create_index, self.accessor.as_u128())
    }
}

pub(in crate::routes) fn stub(state: &Snapshot, token: &AclToken) -> wire::Token {
    wire::Token::stub(token, token.roles.iter().filter_map(|id| state.acl_role(*id)).map(|role| &**role))
}

pub(super) fn show(request: &Request, state: &Snapshot, token: &AclToken) -> Result<wire::Token> {
    let secret_id = enabled(request)?.reveal_secret(token).map_err(|error| Error::internal(&error))?;
    Ok(wire::Token { secret_id, ..stub(state, token) })
}

fn written(request: &Request, (token, index): (Arc<AclToken>, Index)) -> Result<Reply> {
    request.audit.set_target(&token.accessor.to_string());
    Reply::written(&show(request, &*request.snapshot()?, &token)?, index)
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    enabled(request)?;
    let only_global = request.params.flag("global")?;
    let rows = state
        .acl_tokens()
        .filter(|it| (it.global || !only_global) && it.accessor.to_string().starts_with(request.prefix()));
    Listing::new(request, &NamespaceScope::all(request), rows).show(&|token| stub(state, token))
}

pub fn own(request: &Request, state: &Snapshot) -> Result<Reply> {
    match request.principal() {
        Some(Principal::Token(token)) => Reply::json(&show(request, state, token)?),
        Some(Principal::Anonymous) => {
            Reply::json(&wire::Token::absent(wire::Token::ANONYMOUS, "Anonymous Token", Some(AclPolicy::ANONYMOUS)))
        }
        Some(Principal::Anyone) => {
            Reply::json(&wire::Token::absent(wire::Token::ACLS_DISABLED, "ACLs disabled token", None))
        }
        _ => Err(Error::not_found("ACL token")),
    }
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    enabled(request)?;
    let id = request.id()?;
    if !matches!(request.principal(), Some(Principal::Token(token)) if token.accessor == id) {
        request.require_management()?;
    }
    Reply::json(&show(request, state, state.acl_token(id).ok_or_else(|| Error::not_found("ACL token"))?)?)
}

pub async fn put(request: Request) -> Result<Reply> {
    let (control, asked) = (enabled(&request)?, request.body::<wire::Token>()?);
    let body = request.json()?;
    if field(&body, "Type").is_none_or(|kind| kind.as_str().is_none_or(str::is_empty)) {
        return Err(Error::invalid("token type must be client or management"));
    }
    let role = |link: &RoleLink| link.id.map_or_else(|| RoleRef::Name(link.name.clone()), RoleRef::Id);
    let roles = asked.roles.iter().map(role).collect();
    let grant = TokenGrant { name: asked.name.clone(), kind: asked.kind, policies: asked.policies.clone(), roles };
    let outcome = match request.id_agreeing_with(asked.accessor_id)? {
        Some(accessor) => {
            if let Some(old) = request.snapshot()?.acl_token(accessor) {
                let global = field(&body, "Global").and_then(|global| global.as_bool());
                refuse_fixed_parts(control, old, &asked, global)?;
            }
            request.submit(UpdateAclToken { accessor, grant }).await?
        }
        None => {
            request.refuse_field("SecretID")?;
            let (accessor, secret) = control.new_secret(None).map_err(|error| Error::internal(&error))?;
            let ttl = checked_ttl(control, &asked)?;
            request.submit(CreateAclToken { accessor, secret, grant, global: asked.global, ttl }).await?
        }
    };
    written(&request, outcome)
}

fn checked_ttl(control: &Control, asked: &wire::Token) -> Result<Option<Nanos>> {
    let (least, most) = (control.access().token_min_ttl, control.access().token_max_ttl);
    let until = asked.expiration_time.map(|time| time.0 - Timestamp::now());
    match until.or(asked.expiration_ttl.map(|ttl| ttl.0).filter(|ttl| !ttl.is_zero())) {
        Some(ttl) if !(least..=most).contains(&ttl) => Err(Error::invalid(format!(
            "a token that expires must last from {least} to {most}, not {ttl}; see acl.token_min_expiration_ttl and \
             acl.token_max_expiration_ttl"
        ))),
        ttl => Ok(ttl),
    }
}

/// Tools send these back as they read them, or leave them out.
fn refuse_fixed_parts(control: &Control, old: &AclToken, asked: &wire::Token, global: Option<bool>) -> Result<()> {
    let is_changed = asked.expiration_time.is_some_and(|time| Some(time.0) != old.expires_at)
        || asked.expiration_ttl.is_some_and(|ttl| !ttl.0.is_zero() && Some(ttl.0) != old.ttl())
        || global.is_some_and(|global| global != old.global)
        || (!asked.secret_id.is_empty() && control.reveal_secret(old).is_ok_and(|secret| secret != asked.secret_id));
    if is_changed {
        return Err(Error::invalid("a token's secret, expiry and Global cannot be changed; create another token"));
    }
    Ok(())
}

pub async fn delete(request: Request) -> Result<Reply> {
    enabled(&request)?;
    Reply::done(request.submit(DeleteAclToken(request.id()?)).await?.1)
}

pub async fn bootstrap(request: Request) -> Result<Reply> {
    let (control, BootstrapRequest { bootstrap_secret }) = (enabled(&request)?, request.body()?);
    if control.access().mode.is_default() && !matches!(request.principal(), Some(Principal::Owner)) {
        return Err(Error::denied(
            "only a server's owner makes the first token, there and through DATA_DIR/api.sock; `acl { enabled = true \
             }` lets anyone",
        ));
    }
    let chosen = Some(bootstrap_secret.trim()).filter(|text| !text.is_empty()).map(Uuid::try_parse).transpose();
    let chosen = chosen.map_err(|_| Error::invalid("the bootstrap secret must be a UUID"))?;
    let (accessor, secret) = control.new_secret(chosen).map_err(|error| Error::internal(&error))?;
    written(&request, request.submit(BootstrapAcl { accessor, secret, reset: reset_index(control)? }).await?)
}

fn reset_index(control: &Control) -> Result<Option<Index>> {
    let unusable =
        |why: &dyn std::fmt::Display| Error::invalid(format!("cannot use the acl-bootstrap-reset file: {why}"));
    match control.access().reset_file.as_deref().map(tarpan_files::read_token) {
        None => Ok(None),
        Some(Err(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
        Some(Err(error)) => Err(unusable(&error)),
        Some(Ok(text)) => text.parse().map(Some).map_err(|error| unusable(&error)),
    }
}

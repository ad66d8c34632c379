//! The routes of roles.

use std::sync::Arc;

use tarpan_control::Principal;
use tarpan_model::{access::AclRole, id::Namespace};
use tarpan_state::{
    Snapshot,
    command::{DeleteAclRole, PutAclRole},
};
use tarpan_wire::acl as wire;

use super::enabled;
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<AclRole> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Name(&self.name)
    }
}

fn is_own(request: &Request, role: &AclRole) -> bool {
    matches!(request.principal(), Some(Principal::Token(token)) if token.roles.contains(&role.id))
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    enabled(request)?;
    let rows = state.acl_roles().filter(|role| request.acl().is_management() || is_own(request, role));
    let rows = rows.filter(|role| role.id.to_string().starts_with(request.prefix()));
    Listing::new(request, &NamespaceScope::all(request), rows).show(&|role| wire::Role::from(&**role))
}

fn one(request: &Request, role: Option<&Arc<AclRole>>) -> Result<Reply> {
    enabled(request)?;
    if !role.is_some_and(|role| is_own(request, role)) {
        request.require_management()?;
    }
    Reply::json(&wire::Role::from(&**role.ok_or_else(|| Error::not_found("ACL role"))?))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    one(request, state.acl_role(request.id()?))
}

pub fn named(request: &Request, state: &Snapshot) -> Result<Reply> {
    one(request, state.acl_role_named(request.name()))
}

pub async fn put(request: Request) -> Result<Reply> {
    enabled(&request)?;
    let wire::Role { id, name, description, policies, .. } = request.body()?;
    request.audit.set_target(&name);
    let (id, policies) = (request.id_agreeing_with(id)?, policies.into_iter().map(|link| link.name).collect());
    let (role, index) = request.submit(PutAclRole { id, name, description, policies }).await?;
    Reply::written(&wire::Role::from(&*role), index)
}

pub async fn delete(request: Request) -> Result<Reply> {
    enabled(&request)?;
    Reply::done(request.submit(DeleteAclRole(request.id()?)).await?.1)
}

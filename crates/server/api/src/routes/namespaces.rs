//! The routes of namespaces.

use std::sync::Arc;

use tarpan_model::{environment::Environment, id::Namespace};
use tarpan_state::{
    Snapshot,
    command::{DeleteEnvironment, PutEnvironment},
};
use tarpan_wire::namespace as wire;

use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<Environment> {
    fn namespace(&self) -> Option<&Namespace> {
        Some(&self.name)
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Name(&self.name)
    }
}

fn show(environment: &Arc<Environment>) -> wire::Namespace {
    (&**environment).into()
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    let environments = state.environments().filter(|environment| environment.name.starts_with(request.prefix()));
    Listing::new(request, &NamespaceScope::all(request), environments).show(&show)
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&show(state.environment(request.name()).ok_or_else(|| Error::not_found("Namespace"))?))
}

pub async fn put(request: Request) -> Result<Reply> {
    let namespace: wire::Namespace = request.settings_in_body()?;
    let restrictions = Some(namespace.restrictions());
    let wire::Namespace { name, description, meta, .. } = namespace;
    let named = PutEnvironment::named(request.name_agreeing_with(&name)?);
    request.audit.set_target(&named.name);
    let command = PutEnvironment { description: Some(description), meta: Some(meta), restrictions, ..named };
    Reply::done(request.submit(command).await?.1)
}

pub async fn delete(request: Request) -> Result<Reply> {
    Reply::done(request.submit(DeleteEnvironment(request.name().into())).await?.1)
}

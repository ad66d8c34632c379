//! The routes of node pools.

use std::sync::Arc;

use tarpan_acl::NodePoolCap;
use tarpan_model::{id::Namespace, pool::NodePool};
use tarpan_state::{
    Snapshot,
    command::{DeletePool, PutPool},
};
use tarpan_wire::pool as wire;

use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<NodePool> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Name(&self.name)
    }
}

fn show(request: &Request, pool: &Arc<NodePool>) -> wire::NodePool {
    let ttl = pool.certificate_ttl.or_else(|| request.control().ok()?.certificate_ttl());
    wire::NodePool { node_identity_ttl: ttl.unwrap_or_default(), ..(&**pool).into() }
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    Listing::new(
        request,
        &NamespaceScope::all(request),
        state.pools().filter(|pool| pool.name.starts_with(request.prefix()) && request.sees_pool(&pool.name)),
    )
    .show(&|pool| show(request, pool))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&show(request, state.pool(request.name()).ok_or_else(|| Error::not_found("node pool"))?))
}

pub async fn put(request: Request) -> Result<Reply> {
    let mut pool: wire::NodePool = request.settings_in_body()?;
    pool.name = request.name_agreeing_with(&pool.name)?.into();
    request.audit.set_target(&pool.name);
    request.require_pool(NodePoolCap::Write, &pool.name)?;
    Reply::done(request.submit(PutPool(pool.into())).await?.1)
}

pub async fn delete(request: Request) -> Result<Reply> {
    Reply::done(request.submit(DeletePool(request.name().into())).await?.1)
}

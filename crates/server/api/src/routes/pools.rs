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
    listing::{Listing, Position, Row, Scope},
    reply::Reply,
    request::Request,
};

impl Row for Arc<NodePool> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> Position<'_> {
        Position::Name(&self.name)
    }
}

fn show(pool: &Arc<NodePool>) -> wire::NodePool {
    (&**pool).into()
}

pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    Listing::new(
        request,
        &Scope::all(request),
        state.pools().filter(|pool| pool.name.starts_with(request.prefix()) && request.sees_pool(&pool.name)),
    )
    .show(&show)
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    Reply::json(&show(state.pool(request.name()).ok_or_else(|| Error::not_found("node pool"))?))
}

pub async fn put(request: Request) -> Result<Reply> {
    request.refuse_fields(&["NodeIdentityTTL"])?;
    let mut pool: wire::NodePool = request.body()?;
    pool.name = request.name_agreeing_with(&pool.name)?.into();
    request.trail.target(&pool.name);
    request.require_pool(NodePoolCap::Write, &pool.name)?;
    Reply::done(request.submit(PutPool(pool.into())).await?.1)
}

pub async fn delete(request: Request) -> Result<Reply> {
    Reply::done(request.submit(DeletePool(request.name().into())).await?.1)
}

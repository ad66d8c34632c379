//! Backup: the whole state as one file, and back.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use tarpan_wire::header;

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, offload},
    snapshot_file,
};

pub const PATH: &str = "/v1/operator/snapshot";
/// Of a file that is to be restored.
pub const MAX_BYTES: usize = 1 << 30;

pub async fn save(request: Request) -> Result<Reply> {
    let view = request.snapshot()?;
    offload(move || {
        let file = snapshot_file::encode(&view).map_err(|error| Error::internal(&error))?;
        let response = hyper::Response::builder()
            .header("content-type", "application/x-gzip")
            .header("digest", format!("sha-256={}", BASE64_STANDARD.encode(digest(&SHA256, &file))))
            .header(header::INDEX, view.index());
        Reply::raw(response.body(Body::from(file)).map_err(|error| Error::internal(&error))?)
    })
    .await
}

pub async fn restore(request: Request) -> Result<Reply> {
    let (file, control) = (request.body.clone(), request.control()?.clone());
    let saved = offload(move || {
        let refused = |why: &dyn std::fmt::Display| Error::invalid(format!("the snapshot was not restored: {why}"));
        let view = snapshot_file::decode(&file).map_err(|error| refused(&error))?;
        control.check_keys(&view).map_err(|error| refused(&error))?;
        Ok(view)
    });
    let index = request.store()?.restore(saved.await?).await?;
    tracing::warn!(index, "the state was replaced by that of a snapshot");
    Reply::done(index)
}

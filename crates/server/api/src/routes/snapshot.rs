//! Backup: the whole state as one file, and back.
//!
//! Invariant: the process holds the files of at most two saves and one restore, also when their callers hang up.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use hyper::StatusCode;
use ring::digest::{SHA256, digest};
use tarpan_wire::header;
use tokio::sync::Semaphore;

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, offload},
    share::GuardedBytes,
    snapshot_file,
    transport::body::BodyReader,
};

pub const PATH: &str = "/v1/operator/snapshot";
/// The largest file that can be restored.
pub const MAX_BYTES: usize = 1 << 30;

static SAVES: Semaphore = Semaphore::const_new(2);
static RESTORES: Semaphore = Semaphore::const_new(1);

pub async fn save(request: Request) -> Result<Reply> {
    let permit = SAVES.acquire().await.map_err(|error| Error::internal(&error))?;
    let view = request.snapshot()?;
    offload(move || {
        let file = snapshot_file::encode(&view).map_err(|error| Error::internal(&error))?;
        let response = hyper::Response::builder()
            .header("content-type", "application/x-gzip")
            .header("digest", format!("sha-256={}", BASE64_STANDARD.encode(digest(&SHA256, &file))))
            .header(header::INDEX, view.index());
        let file = Bytes::from_owner(GuardedBytes { bytes: file, _guard: permit });
        Reply::raw(response.body(Body::from(file)).map_err(|error| Error::internal(&error))?)
    })
    .await
}

/// A second restore is refused, not queued: it would undo the first.
pub(crate) async fn receive(reader: BodyReader) -> Result<Bytes> {
    let busy = "another snapshot is being restored, and the limit is one at a time";
    match RESTORES.try_acquire() {
        Ok(permit) => reader.with_permit(permit).await,
        Err(_) => Err(reader.refuse(Error::new(StatusCode::TOO_MANY_REQUESTS, busy)).await),
    }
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

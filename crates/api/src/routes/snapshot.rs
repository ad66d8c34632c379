//! Backup: the whole state as one file, and back.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use tarpan_model::time::Timestamp;
use tarpan_state::Snapshot;
use tarpan_store::{FORMAT, decode_state, encode_state};
use tarpan_wire::{
    header,
    snapshot::{Meta, pack, unpack},
};

use crate::{
    error::{Error, Result},
    reply::Reply,
    request::{Request, offload},
};

pub const PATH: &str = "/v1/operator/snapshot";
/// Of a file that is to be restored.
pub const MAX_BYTES: usize = 1 << 30;

fn describe(view: &Snapshot, size: usize) -> Meta {
    let now = Timestamp::now();
    let counts = [
        ("Namespaces", view.environments().count()),
        ("Nodes", view.nodes().count()),
        ("Jobs", view.all_jobs().count()),
        ("Allocations", view.allocs().count()),
        ("Evaluations", view.evals().count()),
        ("Deployments", view.deployments().count()),
        ("Variables", view.all_variables().count()),
    ];
    Meta {
        id: format!("{}-{}", view.index(), now.unix_seconds()),
        index: view.index(),
        size: size as u64,
        tarpan_format: FORMAT,
        tarpan_version: env!("CARGO_PKG_VERSION").into(),
        created: Some(tarpan_wire::Time(now)),
        counts: counts.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect(),
    }
}

pub async fn save(request: Request) -> Result<Reply> {
    let view = request.snapshot()?;
    offload(move || {
        let state = encode_state(&view).map_err(|error| Error::internal(&error))?;
        let file = pack(&describe(&view, state.len()), &state).map_err(|error| Error::internal(&error))?;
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
        let (meta, state) = unpack(&file).map_err(|error| refused(&error))?;
        if meta.tarpan_format > FORMAT {
            let found = meta.tarpan_format;
            return Err(refused(&format!("it has format {found}, and this version of Tarpan reads up to {FORMAT}")));
        }
        if meta.index >= 1 << 53 {
            return Err(refused(&"its index is higher than any that a server can reach"));
        }
        let view = decode_state(&state, meta.index, "its state.bin").map_err(|error| refused(&error))?;
        control.check_keys(&view).map_err(|error| refused(&error))?;
        Ok(view)
    });
    let index = request.store()?.restore(saved.await?).await?;
    tracing::warn!(index, "the state was replaced by that of a snapshot");
    Reply::done(index)
}

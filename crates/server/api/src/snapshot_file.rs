//! The whole state as one file, and back. Encoding and decoding are slow, so callers run them off the async threads.

use std::io;

use tarpan_model::{cluster::Format, time::Timestamp};
use tarpan_state::Snapshot;
use tarpan_store::{StoreError, encode_state, stream_state};
use tarpan_wire::snapshot::{Meta, UnpackError, check, pack, read_state};

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error(transparent)]
    Unpack(#[from] UnpackError),
    #[error("it has format {0}, and this version of Tarpan reads up to {current}", current = Format::CURRENT)]
    NewerFormat(u32),
    #[error("its index is higher than any that a server can reach")]
    Index,
    #[error(transparent)]
    State(#[from] StoreError),
}

pub fn encode(view: &Snapshot) -> io::Result<Vec<u8>> {
    let state = encode_state(view).map_err(io::Error::other)?;
    pack(&describe(view, state.len()), &state)
}

pub fn decode(file: &[u8]) -> Result<Snapshot, DecodeError> {
    let meta = check(file)?;
    if Format(meta.tarpan_format) > Format::CURRENT {
        return Err(DecodeError::NewerFormat(meta.tarpan_format));
    }
    if meta.index >= 1 << 53 {
        return Err(DecodeError::Index);
    }
    Ok(read_state(file, |state| stream_state(state, meta.index, "its state.bin"))??)
}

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
        tarpan_format: view.format().0,
        tarpan_version: env!("CARGO_PKG_VERSION").into(),
        created: Some(tarpan_wire::Time(now)),
        counts: counts.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect(),
    }
}

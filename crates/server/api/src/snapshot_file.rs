//! The whole state as one file, and back. Encoding and decoding are slow, so callers run them off the async threads.

use std::{io, sync::Arc};

use tarpan_model::{cluster::Format, keyring::RootKey, time::Timestamp};
use tarpan_state::{Change, MissingJob, Snapshot};
use tarpan_store::{StoreError, encode_state, stream_state};
use tarpan_wire::snapshot::{Meta, UnpackError, check, pack, read_state};

pub use crate::routes::state_dump::{DumpError, dump};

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
    #[error("it was redacted: its keys are gone, so it can be inspected but not restored")]
    Redacted,
}

#[derive(Debug, thiserror::Error)]
pub enum RedactError {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error(transparent)]
    Rows(#[from] MissingJob),
    #[error(transparent)]
    State(#[from] StoreError),
    #[error(transparent)]
    Pack(#[from] io::Error),
}

pub fn encode(view: &Snapshot) -> io::Result<Vec<u8>> {
    let state = encode_state(view).map_err(io::Error::other)?;
    pack(&describe(view, state.len()), &state)
}

/// For a restore.
pub fn decode(file: &[u8]) -> Result<Snapshot, DecodeError> {
    let (_, view) = read(file)?;
    if view.keys().any(|key| key.material.is_empty()) { Err(DecodeError::Redacted) } else { Ok(view) }
}

/// The same file without the keys that open its variables, its tokens' secrets and its CA, and that sign identities.
pub fn redact(file: &[u8]) -> Result<Vec<u8>, RedactError> {
    let (meta, mut view) = read(file)?;
    // Marked as wrapped, so that no release can take the empty material for a key.
    let blank = |key: &RootKey| RootKey { material: Default::default(), wrapped: true, ..key.clone() };
    let keys = view.keys().map(|key| Change::PutKey(Arc::new(blank(key)))).collect();
    view.load(meta.index, keys)?;
    let state = encode_state(&view)?;
    Ok(pack(&Meta { size: state.len() as u64, ..meta }, &state)?)
}

/// Also reads a redacted file.
pub fn read(file: &[u8]) -> Result<(Meta, Snapshot), DecodeError> {
    let meta = check(file)?;
    if Format(meta.tarpan_format) > Format::CURRENT {
        return Err(DecodeError::NewerFormat(meta.tarpan_format));
    }
    if meta.index >= 1 << 53 {
        return Err(DecodeError::Index);
    }
    let view = read_state(file, |state| stream_state(state, meta.index, "its state.bin"))??;
    Ok((meta, view))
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

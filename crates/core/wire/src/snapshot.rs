//! A snapshot's file: a gzipped tar of `meta.json`, `state.bin` and `SHA256SUMS`.
//!
//! That much is what Nomad's tools check before they keep or send one. Knows nothing of what is in `state.bin`.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use ring::digest::{Context, Digest, SHA256, digest};
use serde::{Deserialize, Serialize};
use tarpan_model::Index;

use crate::Time;

const META: &str = "meta.json";
const STATE: &str = "state.bin";
const SUMS: &str = "SHA256SUMS";
/// Bounds the work that a small file can be made to take.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// The limit for each part but the state.
const MAX_SMALL_PART_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Meta {
    #[serde(rename = "ID")]
    pub id: String,
    pub index: Index,
    /// The size of the state, in bytes.
    pub size: u64,
    /// The format of the stored data. Nomad's own snapshots have none.
    pub tarpan_format: u32,
    pub tarpan_version: String,
    pub created: Option<Time>,
    /// How many records of the main kinds it holds.
    pub counts: BTreeMap<String, usize>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("it is not a snapshot, or it is damaged or cut short: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is damaged: {0} is missing, or does not match its checksum")]
    Mismatch(&'static str),
    #[error("a part of it unpacks to more than {limit} bytes")]
    TooLarge { limit: u64 },
    #[error("it is not one of Tarpan's snapshots; one that Nomad made cannot be read")]
    Foreign,
}

fn sum_line(name: &str, sum: Digest) -> String {
    format!("{}  {name}", hex::encode(sum))
}

pub fn pack(meta: &Meta, state: &[u8]) -> io::Result<Vec<u8>> {
    let meta = serde_json::to_vec(meta)?;
    let sums = format!("{}\n{}\n", sum_line(META, digest(&SHA256, &meta)), sum_line(STATE, digest(&SHA256, state)));
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, bytes) in [(META, &meta[..]), (STATE, state), (SUMS, sums.as_bytes())] {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        archive.append_data(&mut header, name, bytes)?;
    }
    archive.into_inner()?.finish()
}

fn open(file: &[u8]) -> tar::Archive<impl Read> {
    tar::Archive::new(GzDecoder::new(file).take(MAX_UNPACKED_BYTES))
}

fn sum_of(part: &mut impl Read) -> io::Result<Digest> {
    let (mut sum, mut buffer) = (Context::new(&SHA256), vec![0; 64 << 10]);
    loop {
        match part.read(&mut buffer)? {
            0 => return Ok(sum.finish()),
            length => sum.update(&buffer[..length]),
        }
    }
}

/// Checks the sums, and returns the metadata. It never holds the state.
pub fn check(file: &[u8]) -> Result<Meta, UnpackError> {
    let mut archive = open(file);
    let (mut small, mut state_sum) = ([META, SUMS].map(|name| (name, Vec::new())), None);
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        if let Some((_, bytes)) = small.iter_mut().find(|(name, _)| *entry.path_bytes() == *name.as_bytes()) {
            if entry.size().saturating_add(bytes.len() as u64) > MAX_SMALL_PART_BYTES {
                return Err(UnpackError::TooLarge { limit: MAX_SMALL_PART_BYTES });
            }
            entry.read_to_end(bytes)?;
        } else if *entry.path_bytes() == *STATE.as_bytes() {
            if entry.size() > MAX_UNPACKED_BYTES {
                return Err(UnpackError::TooLarge { limit: MAX_UNPACKED_BYTES });
            }
            if state_sum.replace(sum_of(&mut entry)?).is_some() {
                return Err(UnpackError::Mismatch(STATE));
            }
        }
    }
    // The checksum of gzip comes last.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    let [(_, meta), (_, sums)] = small;
    for (name, sum) in [(META, Some(digest(&SHA256, &meta))), (STATE, state_sum)] {
        let expected = sum_line(name, sum.ok_or(UnpackError::Mismatch(name))?);
        if !String::from_utf8_lossy(&sums).lines().any(|line| line == expected) {
            return Err(UnpackError::Mismatch(name));
        }
    }
    serde_json::from_slice::<Meta>(&meta).ok().filter(|meta| meta.tarpan_format > 0).ok_or(UnpackError::Foreign)
}

/// Unpacks the state of a file that has passed [`check`], only as far as `read` reads it.
pub fn read_state<T>(file: &[u8], read: impl FnOnce(&mut dyn Read) -> T) -> Result<T, UnpackError> {
    for entry in open(file).entries()?.raw(true) {
        let mut entry = entry?;
        if *entry.path_bytes() == *STATE.as_bytes() {
            return Ok(read(&mut entry));
        }
    }
    Err(UnpackError::Mismatch(STATE))
}

/// Checks the sums, and returns the metadata and the whole state.
pub fn unpack(file: &[u8]) -> Result<(Meta, Vec<u8>), UnpackError> {
    let (meta, mut state) = (check(file)?, Vec::new());
    read_state(file, |part| part.read_to_end(&mut state))??;
    Ok((meta, state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_change_to_a_file_gives_another_state() {
        let meta = Meta { index: 7, tarpan_format: 1, ..Meta::default() };
        let (file, whole) = (pack(&meta, b"rows").unwrap(), (meta, b"rows".to_vec()));
        assert_eq!(unpack(&file).unwrap(), whole);
        for at in 0..file.len() {
            assert!(unpack(&file[..at]).is_err(), "cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 0x10;
            assert!(unpack(&changed).ok().is_none_or(|read| read == whole), "changed at {at}");
        }
        assert!(matches!(unpack(&pack(&Meta::default(), b"").unwrap()), Err(UnpackError::Foreign)));
    }

    #[test]
    fn only_the_state_may_be_large() {
        let (meta, large) = (Meta { tarpan_format: 1, ..Meta::default() }, "x".repeat(1 << 20));
        assert!(unpack(&pack(&meta, large.repeat(2).as_bytes()).unwrap()).is_ok());
        let file = pack(&Meta { id: large, ..meta }, b"").unwrap();
        assert!(matches!(unpack(&file), Err(UnpackError::TooLarge { .. })));
    }
}

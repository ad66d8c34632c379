//! Checksummed records, of which segments and saved states are made.
//!
//! A record is three little-endian `u32`s (the body's length, its CRC-32, and the CRC-32 of those two) and then the
//! body, which is MessagePack with named fields.

use std::io::{self, Read};

use serde::Serialize;

pub(crate) const HEADER_BYTES: usize = 12;

pub(crate) fn encode(value: &(impl Serialize + ?Sized), into: &mut Vec<u8>) -> Result<(), rmp_serde::encode::Error> {
    into.clear();
    into.extend([0; HEADER_BYTES]);
    rmp_serde::encode::write_named(into, value)?;
    let (header, body) = into.split_at_mut(HEADER_BYTES);
    let length = u32::try_from(body.len()).map_err(|_| rmp_serde::encode::Error::Syntax("over 4 GiB".into()))?;
    header[..4].copy_from_slice(&length.to_le_bytes());
    header[4..8].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    let check = crc32fast::hash(&header[..8]);
    header[8..].copy_from_slice(&check.to_le_bytes());
    Ok(())
}

/// The length and checksum of the body, if these bytes begin with a sound header.
pub(crate) fn parse_header(bytes: &[u8]) -> Option<(usize, u32)> {
    let (&[length, body_check, header_check], _) = bytes.get(..HEADER_BYTES)?.as_chunks() else { return None };
    (crc32fast::hash(&bytes[..8]) == u32::from_le_bytes(header_check))
        .then(|| (u32::from_le_bytes(length) as usize, u32::from_le_bytes(body_check)))
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Record,
    End,
    /// Something that is no whole, sound record.
    Other,
}

/// Reads the next record's body into `body`.
pub(crate) fn read(from: &mut impl Read, body: &mut Vec<u8>) -> io::Result<Found> {
    body.clear();
    if from.take(HEADER_BYTES as u64).read_to_end(body)? == 0 {
        return Ok(Found::End);
    }
    let Some((length, check)) = parse_header(body) else { return Ok(Found::Other) };
    body.clear();
    from.take(length as u64).read_to_end(body)?;
    Ok(if body.len() == length && crc32fast::hash(body) == check { Found::Record } else { Found::Other })
}

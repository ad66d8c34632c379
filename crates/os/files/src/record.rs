//! Checksummed records, of which the server's log and the node's journals are made.
//!
//! A record is a header of little-endian `u32`s and then a body, which is MessagePack with named fields.
//!
//! Invariant: both layouts are stored formats and never change. Held by `the_stored_bytes_are_fixed`.

use std::io::{self, Read};

use serde::Serialize;

/// The bytes of the header's first two fields.
const LENGTH_AND_CHECKSUM: usize = 8;

/// The layout of a record's header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// The body's length, its CRC-32, and the CRC-32 of those two. The server's store uses it.
    CheckedHeader,
    /// The body's length and its CRC-32. An empty body is invalid, since zeros would otherwise read as records. The
    /// node's journals use it.
    UncheckedHeader,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub body_len: usize,
    checksum: u32,
}

impl Header {
    fn matches(self, body: &[u8]) -> bool {
        body.len() == self.body_len && crc32fast::hash(body) == self.checksum
    }
}

/// What [`Framing::read`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Found {
    Record,
    End,
    /// A truncated or corrupt record.
    Invalid,
}

impl Framing {
    pub const fn header_len(self) -> usize {
        match self {
            Self::CheckedHeader => LENGTH_AND_CHECKSUM + 4,
            Self::UncheckedHeader => LENGTH_AND_CHECKSUM,
        }
    }

    /// Replaces the content of `buffer` with the record of `value`.
    pub fn encode(
        self,
        value: &(impl Serialize + ?Sized),
        buffer: &mut Vec<u8>,
    ) -> Result<(), rmp_serde::encode::Error> {
        buffer.clear();
        buffer.resize(self.header_len(), 0);
        rmp_serde::encode::write_named(buffer, value)?;
        let (header, body) = buffer.split_at_mut(self.header_len());
        let length = u32::try_from(body.len()).map_err(|_| rmp_serde::encode::Error::Syntax("over 4 GiB".into()))?;
        let (fields, header_checksum) = header.split_at_mut(LENGTH_AND_CHECKSUM);
        fields[..4].copy_from_slice(&length.to_le_bytes());
        fields[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
        if self == Self::CheckedHeader {
            header_checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
        }
        Ok(())
    }

    /// The header that `bytes` begin with, if it is complete and valid.
    pub fn parse_header(self, bytes: &[u8]) -> Option<Header> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let header = Header { body_len: u32::from_le_bytes(*length) as usize, checksum: u32::from_le_bytes(*checksum) };
        let is_valid = match self {
            Self::CheckedHeader => {
                u32::from_le_bytes(*rest.first_chunk()?) == crc32fast::hash(&bytes[..LENGTH_AND_CHECKSUM])
            }
            Self::UncheckedHeader => header.body_len > 0,
        };
        is_valid.then_some(header)
    }

    /// The body of the record that `bytes` begin with, if that is complete and valid, and the bytes after it.
    pub fn split(self, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let header = self.parse_header(bytes)?;
        let (body, rest) = bytes[self.header_len()..].split_at_checked(header.body_len)?;
        header.matches(body).then_some((body, rest))
    }

    /// Reads the next record's body into `body`. Memory grows with the bytes read, not with what a header claims.
    pub fn read(self, from: &mut impl Read, body: &mut Vec<u8>) -> io::Result<Found> {
        body.clear();
        if from.take(self.header_len() as u64).read_to_end(body)? == 0 {
            return Ok(Found::End);
        }
        let Some(header) = self.parse_header(body) else { return Ok(Found::Invalid) };
        body.clear();
        from.take(header.body_len as u64).read_to_end(body)?;
        Ok(if header.matches(body) { Found::Record } else { Found::Invalid })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMINGS: [Framing; 2] = [Framing::CheckedHeader, Framing::UncheckedHeader];
    const BODY: &[u8] = b"\x81\xa1n\x07";

    #[derive(Serialize)]
    struct Row {
        n: u8,
    }

    fn record(framing: Framing) -> Vec<u8> {
        let mut buffer = b"stale".to_vec();
        framing.encode(&Row { n: 7 }, &mut buffer).unwrap();
        buffer
    }

    #[test]
    fn the_stored_bytes_are_fixed() {
        assert_eq!(
            record(Framing::CheckedHeader),
            [&b"\x04\x00\x00\x00\x9f\xea\x01\xc9\x42\x3e\x9d\x5b"[..], BODY].concat()
        );
        assert_eq!(record(Framing::UncheckedHeader), [&b"\x04\x00\x00\x00\x9f\xea\x01\xc9"[..], BODY].concat());
    }

    #[test]
    fn records_are_read_back_in_turn() {
        for framing in FRAMINGS {
            let (one, mut body) = (record(framing), Vec::new());
            let two = one.repeat(2);
            assert_eq!(framing.split(&two), Some((BODY, &one[..])));
            let mut reader = &two[..];
            for (found, content) in [(Found::Record, BODY), (Found::Record, BODY), (Found::End, b"")] {
                assert_eq!((framing.read(&mut reader, &mut body).unwrap(), &body[..]), (found, content));
            }
        }
    }

    #[test]
    fn truncation_zeros_and_any_flipped_bit_are_detected() {
        for framing in FRAMINGS {
            let whole = record(framing);
            let truncated = (1..whole.len()).map(|length| whole[..length].to_vec());
            let flipped = (0..whole.len() * 8).map(|bit| {
                let mut bytes = whole.clone();
                bytes[bit / 8] ^= 1 << (bit % 8);
                bytes
            });
            for bytes in truncated.chain(flipped).chain([vec![0; 64]]) {
                assert_eq!(framing.split(&bytes), None, "{bytes:?}");
                assert_eq!(framing.read(&mut &bytes[..], &mut Vec::new()).unwrap(), Found::Invalid, "{bytes:?}");
            }
        }
    }
}

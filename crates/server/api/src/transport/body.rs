//! Reads a request's body into memory.
//!
//! Invariant: beyond its first [`SMALL_BYTES`], a body is held only for a caller who may use the route, and within that
//! caller's share. A small body is never refused because of other requests.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{
    StatusCode,
    body::{Body, Incoming},
};
use tokio::time::{Instant, timeout_at};

use crate::{
    error::{Error, Result},
    share::{GuardedBytes, MemoryCharge, SMALL_BYTES},
};

const TIMEOUT: Duration = Duration::from_secs(60);
/// Each takes a hundred bytes or more once it is parsed.
const MAX_JSON_VALUES: usize = 500_000;

pub(crate) struct BodyReader {
    body: Incoming,
    limit: usize,
    deadline: Instant,
    length: usize,
    bytes: Vec<u8>,
}

impl BodyReader {
    pub fn new(body: Incoming, limit: usize) -> Self {
        Self { body, limit, deadline: Instant::now() + TIMEOUT, length: 0, bytes: Vec::new() }
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let limit = self.limit;
        let too_large =
            || Error::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the request is larger than {limit} bytes"));
        if self.body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let late = |_| Error::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive within a minute");
        let Some(frame) = timeout_at(self.deadline, self.body.frame()).await.map_err(late)? else { return Ok(None) };
        let frame = frame.map_err(|error| Error::invalid(format!("cannot read the request's body: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        self.length += data.len();
        if self.length > limit { Err(too_large()) } else { Ok(Some(data)) }
    }

    /// The whole body, or `None` as soon as it is known to be large.
    pub async fn small(&mut self) -> Result<Option<Bytes>> {
        while let Some(data) = self.next().await? {
            self.bytes.extend_from_slice(&data);
            if self.length > SMALL_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(std::mem::take(&mut self.bytes).into()))
    }

    /// The whole body, which stays charged until the last handle on it is dropped.
    pub async fn large(mut self, mut charge: MemoryCharge) -> Result<Bytes> {
        while let Some(data) = self.next().await? {
            charge.check()?;
            charge.grow(data.len());
            self.bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from_owner(GuardedBytes { bytes: self.bytes, _guard: charge }))
    }

    /// For a snapshot, which can be larger than the whole budget. The permit is held for as long as the body.
    pub async fn with_permit(mut self, permit: impl Send + 'static) -> Result<Bytes> {
        while let Some(data) = self.next().await? {
            self.bytes.extend_from_slice(&data);
        }
        Ok(Bytes::from_owner(GuardedBytes { bytes: self.bytes, _guard: permit }))
    }

    /// Drains the rest of the body first, since a caller who is cut off while it writes may never see the refusal.
    pub async fn refuse(mut self, refusal: Error) -> Error {
        self.bytes = Vec::new();
        while let Ok(Some(_)) = self.next().await {}
        refusal
    }
}

/// Refuses JSON whose tree would be too large, before it is built.
pub(crate) fn check_json(json: &[u8]) -> Result<()> {
    if json.len() > MAX_JSON_VALUES && values(json) > MAX_JSON_VALUES {
        let message = format!("the request's JSON has more than {MAX_JSON_VALUES} values");
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(())
}

/// An empty list or object counts twice.
fn values(json: &[u8]) -> usize {
    let (mut count, mut quoted, mut escaped) = (1, false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    #[test]
    fn punctuation_in_strings_is_not_counted_as_values() {
        assert_eq!(super::values(br#"{"a,[": [1, "\\", "\",{"], "b": 2}"#), 6);
    }
}

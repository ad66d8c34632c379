//! Undoes the gzip that a web server applied for the transfer.

use std::fs::{self, File};
use std::io::{self, Read, Write};

use reqwest::Response;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderMap};
use tarpan_artifact_spec::{Compression, Format};
use tarpan_kit::CancellationToken;

use super::archive::{Stoppable, decoder};
use super::http::check_size;
use super::staging::Staging;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A job that itself asks for an encoding gets the file in it.
pub(super) fn needs_decoding(sent: &HeaderMap, response: &Response) -> bool {
    let encoding = response.headers().get(CONTENT_ENCODING).and_then(|value| value.to_str().ok()).unwrap_or_default();
    !sent.contains_key(ACCEPT_ENCODING) && ["gzip", "x-gzip"].iter().any(|name| encoding.eq_ignore_ascii_case(name))
}

/// Replaces the download with its decoded content. A limit of zero means no limit.
pub(super) fn decode(
    staging: &Staging,
    format: Option<Format>,
    limit: u64,
    stop: &CancellationToken,
) -> io::Result<()> {
    let encoded = File::open(staging.download())?;
    let permissions = encoded.metadata()?.permissions();
    let content = decoder(Compression::Gzip, Stoppable(encoded, stop.clone()), 0)?;
    let mut content = content.take(if limit == 0 { u64::MAX } else { limit.saturating_add(1) });
    let mut start = Vec::new();
    content.by_ref().take(2).read_to_end(&mut start)?;
    // Some servers call a `.gz` file's own compression its encoding.
    if format.and_then(Format::compression) == Some(Compression::Gzip) && start != GZIP_MAGIC {
        return Ok(());
    }
    fs::remove_file(staging.download())?;
    let mut decoded = File::create_new(staging.download())?;
    decoded.set_permissions(permissions)?;
    decoded.write_all(&start)?;
    check_size(start.len() as u64 + io::copy(&mut content, &mut decoded)?, limit)
}

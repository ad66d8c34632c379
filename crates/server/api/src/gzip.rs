//! Compresses an answer for a caller that takes gzip.
//!
//! Invariant: a reader that stalls holds no compressor, which is large. Each piece is compressed by itself, and ends
//! on a byte, so the pieces add up to one stream.

use std::io::{self, Write};

use axum::{
    body::{Body, HttpBody},
    response::Response,
};
use bytes::Bytes;
use flate2::{Compression, Crc, write::DeflateEncoder};
use futures_util::{StreamExt, stream};
use hyper::{
    HeaderMap,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, HeaderValue, VARY},
};

/// A shorter answer fits in one packet as it is.
const LEAST_BYTES: u64 = 1024;
/// Other tasks get the thread between pieces.
const PIECE_BYTES: usize = 64 << 10;
/// Deflate, with no name and no time.
const HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// An empty block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

pub(crate) fn is_accepted(headers: &HeaderMap) -> bool {
    let lists = headers.get_all(ACCEPT_ENCODING).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, ""));
        let weight = weight.trim().strip_prefix("q=").and_then(|weight| weight.parse::<f32>().ok());
        name.trim().eq_ignore_ascii_case("gzip") && weight != Some(0.0)
    })
}

pub(crate) fn compress(mut response: Response) -> Response {
    if response.body().size_hint().upper().is_some_and(|length| length < LEAST_BYTES) {
        return response;
    }
    response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept-Encoding"));
    response.map(|body| {
        let start = Some((body.into_data_stream(), Bytes::new(), Crc::new()));
        let pieces = stream::try_unfold(start, |state| async move {
            let Some((mut chunks, mut left, mut crc)) = state else { return io::Result::Ok(None) };
            while left.is_empty() {
                let Some(chunk) = chunks.next().await else {
                    let trailer = [&LAST_BLOCK[..], &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat();
                    return Ok(Some((trailer.into(), None)));
                };
                left = chunk.map_err(io::Error::other)?;
            }
            let piece = left.split_to(left.len().min(PIECE_BYTES));
            crc.update(&piece);
            if !left.is_empty() {
                tokio::task::yield_now().await;
            }
            Ok(Some((deflate(&piece)?, Some((chunks, left, crc)))))
        });
        Body::from_stream(stream::iter([Ok(Bytes::from_static(HEADER))]).chain(pieces))
    })
}

fn deflate(piece: &[u8]) -> io::Result<Bytes> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(piece)?;
    encoder.flush_finish().map(Bytes::from)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[tokio::test]
    async fn the_pieces_are_one_gzip_stream() {
        let text: String = (0..60_000).map(|number| format!("{number},")).collect();
        let chunks = ["", &text[..7], "", &text[7..]].map(|chunk| io::Result::Ok(chunk.to_owned()));
        let body = compress(Response::new(Body::from_stream(stream::iter(chunks)))).into_body();
        let (packed, mut unpacked) = (axum::body::to_bytes(body, usize::MAX).await.unwrap(), String::new());
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut unpacked).unwrap();
        assert!(unpacked == text && packed.len() < text.len() * 2 / 3);
        assert!(compress(Response::new("[]".into())).headers().is_empty());
    }

    #[test]
    fn it_is_used_only_if_the_caller_names_it() {
        for (list, expected) in [("gzip", true), ("br, GZIP;q=0.5", true), ("gzip; q=0", false), ("identity", false)] {
            let headers = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static(list))]);
            assert_eq!(is_accepted(&headers), expected, "{list}");
        }
    }
}

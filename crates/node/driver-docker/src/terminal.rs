//! Cuts the output of a container that has a terminal into messages of bounded size.
//!
//! The engine sends such output without frames. bollard would keep it in memory until a line ends, however late.

use bollard::container::LogOutput;
use bollard::errors::Error;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};

use super::log_collector::{PART_BYTES, split_time};

pub fn messages(chunks: impl Stream<Item = Result<Bytes, Error>>) -> impl Stream<Item = Result<LogOutput, Error>> {
    let mut held = BytesMut::new();
    chunks.map(Some).chain(stream::iter([None])).flat_map(move |chunk| {
        let message = |bytes: BytesMut| Ok(LogOutput::Console { message: bytes.freeze() });
        stream::iter(match chunk {
            Some(Ok(chunk)) => {
                held.extend_from_slice(&chunk);
                std::iter::from_fn(|| first_length(&held).map(|length| message(held.split_to(length)))).collect()
            }
            Some(Err(error)) => {
                // The next reading begins before it.
                held.clear();
                vec![Err(error)]
            }
            None if held.is_empty() => Vec::new(),
            None => vec![message(held.split())],
        })
    })
}

/// A message ends with its line, or where the engine has cut a long one.
fn first_length(held: &[u8]) -> Option<usize> {
    let longest = split_time(held).map_or(0, |(_, text)| held.len() - text.len()) + PART_BYTES;
    let line = held.iter().take(longest).position(|byte| *byte == b'\n').map(|end| end + 1);
    line.or((held.len() >= longest).then_some(longest))
}

//! Cuts the output of a container that has a terminal into messages of bounded size.
//!
//! The engine sends such output without frames. bollard would keep it in memory until a line ends, however late.

use bollard::container::LogOutput;
use bollard::errors::Error;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};

use super::engine_log::{EngineLog, PART_BYTES, split_time};

/// The form of the engine's timestamps, with a zero for any digit.
const STAMP: &[u8] = b"0000-00-00T00:00:00.000000000Z ";
/// `json-file` puts three bytes in the place of each that is not UTF-8, as are those of a character that it has cut.
const LONGEST_MESSAGE: usize = STAMP.len() + 3 * PART_BYTES;

pub fn messages(
    chunks: impl Stream<Item = Result<Bytes, Error>>,
    source: EngineLog,
) -> impl Stream<Item = Result<LogOutput, Error>> {
    let mut continues = false;
    let mut held = BytesMut::new();
    chunks.map(Some).chain(stream::iter([None])).flat_map(move |chunk| {
        let message = |bytes: BytesMut| Ok(LogOutput::Console { message: bytes.freeze() });
        stream::iter(match chunk {
            Some(Ok(chunk)) => {
                held.extend_from_slice(&chunk);
                let next = || {
                    let first = held.split_to(first_length(&held, continues && source.drops_last_newline)?);
                    continues = first.len() >= STAMP.len() + PART_BYTES && !first.ends_with(b"\n");
                    Some(message(first))
                };
                std::iter::from_fn(next).collect()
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

/// A message ends with its line, or where the next part of a long one begins. With `may_lack_newline` it is such a part,
/// and may be the last and short.
fn first_length(held: &[u8], may_lack_newline: bool) -> Option<usize> {
    let line = held.iter().take(LONGEST_MESSAGE).position(|byte| *byte == b'\n').map(|end| end + 1);
    let text_start = split_time(held).map_or(1, |(_, text)| held.len() - text.len());
    let earliest = if may_lack_newline { text_start } else { text_start + PART_BYTES };
    let latest = line.map_or(held.len().min(LONGEST_MESSAGE + 1), |end| end - 1);
    let next_stamp = (earliest..latest).find(|at| begins_with_stamp(&held[*at..]));
    next_stamp.or(line).or((held.len() >= LONGEST_MESSAGE + STAMP.len()).then_some(LONGEST_MESSAGE))
}

fn begins_with_stamp(bytes: &[u8]) -> bool {
    let fits = |(form, byte): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { form == byte };
    bytes.len() >= STAMP.len() && STAMP.iter().zip(bytes).all(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_are_found_again_however_the_chunks_fall() {
        let (full, stamp) = ("x".repeat(PART_BYTES), "2026-01-01T00:00:00.123456789Z ");
        let (grown, quoting) = (format!("{full}\u{fffd}"), format!("at {stamp}it ended\r\n"));
        for (drops_last_newline, texts) in [
            (false, [quoting.as_str(), &grown, &full, &quoting, &"\u{fffd}".repeat(PART_BYTES), "end"]),
            (true, [&full, "last\r", &quoting, &full, "", "end"]),
        ] {
            let sent = texts.map(|text| format!("{stamp}{text}").into_bytes());
            for size in [997, 16_400, 100_000] {
                let all = sent.concat();
                let chunks = stream::iter(all.chunks(size).map(|chunk| Ok(Bytes::copy_from_slice(chunk))));
                let found = messages(chunks, EngineLog { drops_last_newline, max_lag_nanos: 0 });
                let found: Vec<_> = found.map(|message| message.unwrap().into_bytes().to_vec()).collect().await;
                assert!(found == sent, "{drops_last_newline} {size}");
            }
        }
    }
}

//! Copies a container's output from the engine to the task's log files, and saves its position on disk.
//!
//! Invariant: whenever the agent dies, the next one neither skips nor repeats anything that the engine still has.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bollard::container::LogOutput;
use serde::{Deserialize, Serialize};
use tarpan_driver_api::logs::{LogTarget, Position, RotatingLog, STREAMS};

/// Fixed, so that one write replaces the whole bookmark.
const BOOKMARK_BYTES: usize = 512;
pub const PART_BYTES: usize = 16 << 10;

/// Identifies a message: its time in nanoseconds, and its rank among those of that time, as the parts of a long line
/// are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct MessageId(i64, u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct StreamMark {
    written: MessageId,
    position: Position,
}

struct Stream {
    log: RotatingLog,
    written: MessageId,
    /// The last message of this reading, which begins before `written`.
    seen: MessageId,
    caught_up: bool,
    /// Bytes that reached the files after the bookmark was last saved.
    surplus: u64,
}

pub struct LogCollector {
    streams: Vec<Stream>,
    bookmark: File,
}

impl LogCollector {
    pub fn open(target: &LogTarget, bookmark: &Path) -> io::Result<Self> {
        let saved: Option<[StreamMark; 2]> =
            std::fs::read(bookmark).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let stream = |(index, name): (usize, &str)| {
            let log = RotatingLog::open(target, name)?;
            let place = saved.map(|places| places[index]);
            let surplus = place.map_or(Ok(0), |place| log.bytes_since(place.position))?;
            let written = place.map(|place| place.written).unwrap_or_default();
            io::Result::Ok(Stream { log, written, seen: MessageId::default(), caught_up: false, surplus })
        };
        let streams = STREAMS.into_iter().enumerate().map(stream).collect::<Result<_, _>>()?;
        let collector =
            Self { streams, bookmark: File::options().write(true).create(true).truncate(false).open(bookmark)? };
        if saved.is_none() {
            collector.save()?;
        }
        Ok(collector)
    }

    /// Begins a reading, and gives the second that the engine should start from.
    pub fn rewind(&mut self) -> i32 {
        for stream in &mut self.streams {
            (stream.seen, stream.caught_up) = (MessageId::default(), false);
        }
        // The engine stamps each stream's lines before it merges them, so one may lag a little behind the other.
        let latest = self.streams.iter().map(|stream| stream.written.0).max().unwrap_or(0);
        i32::try_from((latest / 1_000_000_000 - 60).max(0)).unwrap_or(0)
    }

    /// Takes messages that begin with the engine's timestamp. What cannot be stored is dropped.
    pub fn write(&mut self, messages: &[LogOutput]) -> io::Result<()> {
        let mut fresh = [Vec::new(), Vec::new()];
        for message in messages {
            let index = usize::from(matches!(message, LogOutput::StdErr { .. }));
            for part in parts(message.as_ref()) {
                fresh[index].extend_from_slice(self.streams[index].unwritten(part));
            }
        }
        let pending = self.streams.iter_mut().zip(fresh).filter(|(_, bytes)| !bytes.is_empty());
        let written: Vec<_> = pending.map(|(stream, bytes)| stream.log.write(&bytes)).collect();
        if self.streams.iter().all(|stream| stream.surplus == 0) {
            self.save()?;
        }
        written.into_iter().collect()
    }

    fn save(&self) -> io::Result<()> {
        let places: Vec<_> =
            self.streams.iter().map(|s| StreamMark { written: s.written, position: s.log.position() }).collect();
        let mut text = serde_json::to_vec(&places)?;
        text.resize(BOOKMARK_BYTES, b' ');
        self.bookmark.write_all_at(&text, 0)
    }
}

impl Stream {
    /// The part of a message that is not in the files yet.
    fn unwritten<'a>(&mut self, message: &'a [u8]) -> &'a [u8] {
        let (time, text) = split_time(message).unwrap_or((self.seen.0, message));
        self.seen = MessageId(time, if time == self.seen.0 { self.seen.1 + 1 } else { 1 });
        // Once caught up, everything counts, even if the clock is set back.
        self.caught_up |= self.seen > self.written;
        if !self.caught_up {
            return &[];
        }
        self.written = self.seen;
        let known = self.surplus.min(text.len() as u64);
        self.surplus -= known;
        &text[known as usize..]
    }
}

/// The engine cuts long lines into parts with a timestamp each. From a terminal they arrive joined, timestamps and all.
fn parts(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let text = split_time(rest).map_or(rest, |(_, text)| text);
        let next = text.get(PART_BYTES..).filter(|next| split_time(next).is_some()).unwrap_or_default();
        let part = &rest[..rest.len() - next.len()];
        rest = next;
        (!part.is_empty()).then_some(part)
    })
}

pub fn split_time(message: &[u8]) -> Option<(i64, &[u8])> {
    let space = message.iter().take(40).position(|byte| *byte == b' ')?;
    let time: jiff::Timestamp = std::str::from_utf8(&message[..space]).ok()?.parse().ok()?;
    Some((time.as_nanosecond().try_into().ok()?, &message[space + 1..]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use tarpan_driver_api::LogSettings;

    #[test]
    fn a_crash_anywhere_neither_loses_nor_repeats() {
        let messages =
            [(1, "a\n"), (2, "long "), (2, "line\n"), (3, "b\n"), (3, "b\n"), (4, "c\n")].map(|(second, text)| {
                LogOutput::StdOut { message: format!("2026-01-01T00:00:0{second}.000000000Z {text}").into() }
            });
        for saved in 0..=messages.len() {
            for written in saved..=messages.len() {
                let scratch = tarpan_testkit::Scratch::new();
                let settings = LogSettings { max_files: 9, max_file_bytes: 8, disabled: false };
                let target = LogTarget { dir: scratch.path().into(), task: "t".into(), settings };
                let bookmark = scratch.join("bookmark");
                let mut collector = LogCollector::open(&target, &bookmark).unwrap();
                collector.write(&messages[..saved]).unwrap();
                let stale = fs::read(&bookmark).unwrap();
                collector.write(&messages[saved..written]).unwrap();
                fs::write(&bookmark, stale).unwrap();

                let mut collector = LogCollector::open(&target, &bookmark).unwrap();
                for _reading in 0..2 {
                    collector.rewind();
                    messages.chunks(2).for_each(|batch| collector.write(batch).unwrap());
                }
                let files =
                    (0..9).filter_map(|index| fs::read_to_string(scratch.join(format!("t.stdout.{index}"))).ok());
                assert_eq!(files.collect::<String>(), "a\nlong line\nb\nb\nc\n", "saved {saved}, written {written}");
            }
        }
    }
}

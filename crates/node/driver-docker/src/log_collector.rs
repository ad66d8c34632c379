//! Copies a container's output from the engine to the task's log files, and saves its position on disk.
//!
//! Invariant: whenever the agent dies, the next one neither skips nor repeats anything that the engine still has. Each
//! reading must pass the last message that was written before it adds another, or else the log says that there is a gap.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bollard::container::LogOutput;
use serde::{Deserialize, Serialize};
use tarpan_driver_api::logs::{LogTarget, Position, RotatingLog, STREAMS};

use super::engine_log::{EngineLog, PART_BYTES, split_time};

/// Fixed, so that one write replaces the whole bookmark.
const BOOKMARK_BYTES: usize = 512;
const STDERR: usize = 1;
const SECOND: i64 = 1_000_000_000;
/// How many of the engine's last messages a reading asks for at first, and at most before it asks for all.
const SHORTEST_TAIL: u32 = 256;
const LONGEST_TAIL: u32 = 1 << 20;

/// Identifies a message: its time in nanoseconds, and its rank among those of that time, as the parts of a long line
/// are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct MessageId(i64, u64);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct StreamMark {
    written: MessageId,
    position: Position,
    /// `written` is the last message of either stream.
    #[serde(default)]
    is_last: bool,
    /// `written` is a part of a long line, and more is to come.
    #[serde(default)]
    is_cut: bool,
}

struct Stream {
    log: RotatingLog,
    written: MessageId,
    is_cut: bool,
    /// The last message of this reading, which begins before `written`.
    seen: MessageId,
    caught_up: bool,
    /// Bytes that reached the files after the bookmark was last saved.
    surplus: u64,
}

/// What to ask of the engine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Request {
    /// In seconds.
    pub since: i32,
    /// How many of the last messages. `None` for all.
    pub tail: Option<u32>,
}

/// Why a reading has to be followed by another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reread {
    /// It began after the last message that was written.
    TooShort,
    /// It is so far behind the container that the engine may skip a file.
    Lagging,
}

#[derive(Default)]
struct Reading {
    tail: Option<u32>,
    asked_at: i64,
    /// Messages up to this time were there when it began, and come without a gap.
    began_at: Option<i64>,
    /// It has had a message that is older than the last that was written.
    has_older: bool,
    /// It has passed the last message that was written, or the gap after that.
    is_joined: bool,
}

pub struct LogCollector {
    streams: Vec<Stream>,
    /// The stream of the last message that was written. `None` at the start and right after a gap.
    last: Option<usize>,
    reading: Reading,
    source: EngineLog,
    bookmark: File,
}

impl LogCollector {
    pub fn open(target: &LogTarget, bookmark: &Path, source: EngineLog) -> io::Result<Self> {
        let saved: Option<[StreamMark; 2]> =
            std::fs::read(bookmark).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let stream = |(index, name): (usize, &str)| {
            let log = RotatingLog::open(target, name)?;
            let mark = saved.map(|marks| marks[index]);
            let surplus = mark.map_or(Ok(0), |mark| log.bytes_since(mark.position))?;
            let StreamMark { written, is_cut, .. } = mark.unwrap_or_default();
            io::Result::Ok(Stream { log, written, is_cut, seen: MessageId::default(), caught_up: false, surplus })
        };
        let collector = Self {
            streams: STREAMS.into_iter().enumerate().map(stream).collect::<Result<_, _>>()?,
            last: saved.iter().flatten().position(|mark| mark.is_last),
            reading: Reading::default(),
            source,
            bookmark: File::options().write(true).create(true).truncate(false).open(bookmark)?,
        };
        if saved.is_none() {
            collector.save()?;
        }
        Ok(collector)
    }

    /// Begins a reading. `after` is why the previous one was ended. Times are in nanoseconds.
    pub fn rewind(&mut self, after: Option<Reread>, now: i64) -> Request {
        for stream in &mut self.streams {
            (stream.seen, stream.caught_up) = (MessageId::default(), false);
        }
        let tail = match after {
            Some(Reread::TooShort) => self.reading.tail.map(|tail| tail * 4).filter(|tail| *tail <= LONGEST_TAIL),
            Some(Reread::Lagging) | None => self.last.map(|_| SHORTEST_TAIL),
        };
        self.reading = Reading { tail, asked_at: now, is_joined: self.last.is_none(), ..Reading::default() };
        // All parts of a long line have the time of the first.
        let wanted = self.streams.iter().enumerate().filter(|(at, stream)| self.last == Some(*at) || stream.is_cut);
        let earliest = wanted.map(|(_, stream)| stream.written.0).min().filter(|_| self.last.is_some()).unwrap_or(0);
        // The engine stamps each stream's lines before it merges them, so one may lag a little behind the other.
        Request { since: i32::try_from((earliest / SECOND - 60).max(0)).unwrap_or(0), tail }
    }

    /// Takes messages that begin with the engine's timestamp, and that arrived by `now`. What cannot be stored is
    /// dropped.
    pub fn write(&mut self, messages: &[LogOutput], now: i64) -> (Option<Reread>, io::Result<()>) {
        let began_at = *self.reading.began_at.get_or_insert(now.min(self.reading.asked_at + SECOND));
        let (mut fresh, mut reread, mut results) = ([Vec::new(), Vec::new()], None, Vec::new());
        for message in messages {
            let index = usize::from(matches!(message, LogOutput::StdErr { .. }));
            let (stream, stamped) = (&mut self.streams[index], split_time(message.as_ref()));
            let (time, text) = stamped.unwrap_or((stream.seen.0, message.as_ref()));
            stream.seen = MessageId(time, if time == stream.seen.0 { stream.seen.1 + 1 } else { 1 });
            if !self.reading.is_joined {
                match self.join(index) {
                    Join::Earlier => continue,
                    Join::Missed if self.reading.tail.is_some() => return (Some(Reread::TooShort), Ok(())),
                    Join::Missed => results.push(self.report_gap(time)),
                }
            }
            let may_lack_newline = self.source.drops_last_newline && stamped.is_some();
            if !self.streams[index].take(text, may_lack_newline, &mut fresh[index]) {
                continue;
            }
            self.last = Some(index);
            if time > began_at && now - time > self.source.max_lag_nanos {
                reread = Some(Reread::Lagging);
                break;
            }
        }
        let pending = self.streams.iter_mut().zip(fresh).filter(|(_, bytes)| !bytes.is_empty());
        results.extend(pending.map(|(stream, bytes)| stream.log.write(&bytes)));
        if self.streams.iter().all(|stream| stream.surplus == 0) {
            results.push(self.save());
        }
        (reread, results.into_iter().collect())
    }

    /// Places the message that a stream has just seen, in a reading that has yet to pass the last that was written.
    fn join(&mut self, index: usize) -> Join {
        let (stream, last) = (&self.streams[index], &self.streams[self.last.unwrap_or(index)]);
        self.reading.has_older |= stream.seen.0 < last.written.0;
        let is_at_last = self.last == Some(index) && stream.seen.0 == last.written.0;
        // A reading that begins among the parts of a line gives them the wrong ranks.
        let has_parts = last.is_cut || last.written.1 > 1;
        let may_miscount = is_at_last && has_parts && !self.reading.has_older && self.reading.tail.is_some();
        if may_miscount || stream.seen > stream.written {
            return Join::Missed;
        }
        if is_at_last && stream.seen == stream.written {
            self.reading.is_joined = true;
            // From here on everything counts, even if the clock is set back.
            for stream in &mut self.streams {
                (stream.seen, stream.caught_up) = (stream.written, true);
            }
        }
        Join::Earlier
    }

    /// The engine no longer has the last message that was written, and goes on at `until`.
    fn report_gap(&mut self, until: i64) -> io::Result<()> {
        let from = self.last.take().map_or(0, |last| self.streams[last].written.0);
        let [from, until] = [from, until].map(|time| jiff::Timestamp::from_nanosecond(time.into()).unwrap_or_default());
        self.reading.is_joined = true;
        // What reached the files after the bookmark will not come again.
        self.streams.iter_mut().for_each(|stream| stream.surplus = 0);
        let notice = format!("tarpan: output from {from:.3} to {until:.3} is missing: Docker dropped it unread\n");
        let written = self.streams[STDERR].log.write(notice.as_bytes());
        self.save().and(written)
    }

    fn save(&self) -> io::Result<()> {
        let mark = |(index, stream): (usize, &Stream)| StreamMark {
            written: stream.written,
            position: stream.log.position(),
            is_last: self.last == Some(index),
            is_cut: stream.is_cut,
        };
        let mut text = serde_json::to_vec(&self.streams.iter().enumerate().map(mark).collect::<Vec<_>>())?;
        text.resize(BOOKMARK_BYTES, b' ');
        self.bookmark.write_all_at(&text, 0)
    }
}

/// Where a message lies, seen from the last that was written.
enum Join {
    /// It is that one, or comes before it.
    Earlier,
    /// The reading has begun too late.
    Missed,
}

impl Stream {
    /// Adds to `fresh` what the files lack of the message that was just seen. False if that is an old one.
    fn take(&mut self, text: &[u8], may_lack_newline: bool, fresh: &mut Vec<u8>) -> bool {
        self.caught_up |= self.seen > self.written;
        if !self.caught_up {
            return false;
        }
        let (continues, is_open) = (self.is_cut, !text.ends_with(b"\n"));
        (self.written, self.is_cut) = (self.seen, is_open && text.len() >= PART_BYTES);
        let start = fresh.len();
        fresh.extend_from_slice(text);
        if may_lack_newline && continues && is_open && !self.is_cut {
            fresh.push(b'\n');
        }
        let known = self.surplus.min((fresh.len() - start) as u64);
        self.surplus -= known;
        fresh.drain(start..start + known as usize);
        true
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tarpan_driver_api::LogSettings;
    use tarpan_testkit::Scratch;

    use super::*;

    const SOURCE: EngineLog = EngineLog { drops_last_newline: true, max_lag_nanos: SECOND };

    fn message(second: i64, text: &str) -> LogOutput {
        let message = format!("{:.9} {text}", jiff::Timestamp::from_second(second).unwrap()).into();
        if text.starts_with('e') { LogOutput::StdErr { message } } else { LogOutput::StdOut { message } }
    }

    fn open(scratch: &Scratch, max_file_bytes: u64) -> LogCollector {
        let settings = LogSettings { max_files: 9, max_file_bytes, disabled: false };
        let target = LogTarget { dir: scratch.path().into(), task: "t".into(), settings };
        LogCollector::open(&target, &scratch.join("bookmark"), SOURCE).unwrap()
    }

    fn log(scratch: &Scratch, stream: &str) -> String {
        (0..9).filter_map(|index| fs::read_to_string(scratch.join(format!("t.{stream}.{index}"))).ok()).collect()
    }

    /// Reads from an engine that has these messages.
    fn read(collector: &mut LogCollector, kept: &[LogOutput]) {
        let mut reread = None;
        loop {
            let Request { since, tail } = collector.rewind(reread, 0);
            let tail = &kept[kept.len().saturating_sub(tail.map_or(usize::MAX, |tail| tail as usize))..];
            let is_wanted = |message: &&LogOutput| split_time(message.as_ref()).unwrap().0 / SECOND >= since.into();
            let sent: Vec<_> = tail.iter().filter(is_wanted).cloned().collect();
            reread = sent.chunks(2).find_map(|batch| collector.write(batch, 0).0);
            if reread.is_none() {
                return;
            }
        }
    }

    #[test]
    fn a_crash_anywhere_neither_loses_nor_repeats() {
        let messages = [(1, "a\n"), (2, "long "), (2, "line\n"), (3, "b\n"), (2, "e\n"), (3, "b\n"), (4, "c\n")];
        let messages = messages.map(|(second, text)| message(second, text));
        for saved in 0..=messages.len() {
            for written in saved..=messages.len() {
                let scratch = Scratch::new();
                let mut collector = open(&scratch, 8);
                read(&mut collector, &messages[..saved]);
                let stale = fs::read(scratch.join("bookmark")).unwrap();
                read(&mut collector, &messages[..written]);
                scratch.write("bookmark", stale);

                let mut collector = open(&scratch, 8);
                for _reading in 0..2 {
                    read(&mut collector, &messages);
                }
                let logs = STREAMS.map(|stream| log(&scratch, stream));
                assert_eq!(logs, ["a\nlong line\nb\nb\nc\n", "e\n"], "saved {saved}, written {written}");
            }
        }
    }

    #[test]
    fn a_slow_long_line_is_whole_wherever_a_reading_begins() {
        let part = "x".repeat(PART_BYTES);
        let mut messages = vec![message(100, &part), message(100, &part), message(100, &part)];
        messages.extend((0..253).map(|n| message(1000 + n, "e\n")));
        messages.extend([message(100, "last"), message(2000, "next\n")]);
        for first in [1, 2, 3, 100, 256, 257] {
            let scratch = Scratch::new();
            read(&mut open(&scratch, 1 << 20), &messages[..first]);
            read(&mut open(&scratch, 1 << 20), &messages);
            assert!(log(&scratch, "stdout") == part.repeat(3) + "last\nnext\n", "{first}");
            assert_eq!(log(&scratch, "stderr"), "e\n".repeat(253));
        }
    }

    #[test]
    fn a_gap_is_reported_once_and_a_long_backlog_is_none() {
        let messages: Vec<_> = (0..3000).map(|n| message(n, &format!("{n}\n"))).collect();
        let scratch = Scratch::new();
        for kept in [0..10, 0..2000, 2500..3000, 2500..3000] {
            read(&mut open(&scratch, 1 << 20), &messages[kept]);
        }
        assert!(log(&scratch, "stdout").lines().eq((0..2000).chain(2500..3000).map(|n| n.to_string())));
        let notice = "tarpan: output from 1970-01-01T00:33:19.000Z to 1970-01-01T00:41:40.000Z is missing: \
                      Docker dropped it unread\n";
        assert_eq!(log(&scratch, "stderr"), notice);
    }

    #[test]
    fn a_reading_that_lags_is_ended_before_the_engine_can_skip() {
        let scratch = Scratch::new();
        let mut collector = open(&scratch, 1 << 20);
        collector.rewind(None, 10 * SECOND);
        assert_eq!(collector.write(&[message(1, "old\n")], 10 * SECOND).0, None);
        assert_eq!(collector.write(&[message(11, "prompt\n")], 11 * SECOND).0, None);
        let late = [message(12, "late\n"), message(20, "after a skipped file\n")];
        assert_eq!(collector.write(&late, 20 * SECOND).0, Some(Reread::Lagging));
        assert_eq!(log(&scratch, "stdout"), "old\nprompt\nlate\n");
    }

    #[test]
    fn the_bookmark_of_an_earlier_release_is_followed() {
        let scratch = Scratch::new();
        scratch.write("t.stdout.0", "a\n");
        let mark = |written, size| serde_json::json!({"written": written, "position": {"index": 0, "size": size}});
        scratch.write("bookmark", format!("[{}, {}]", mark([SECOND, 1], 2), mark([0, 0], 0)));
        read(&mut open(&scratch, 1 << 20), &[message(1, "a\n"), message(2, "b\n")]);
        assert_eq!(STREAMS.map(|stream| log(&scratch, stream)), ["a\nb\n", ""]);
    }
}

//! The form in which a server sends events to a client agent, so that the agent can go on with another server.
//!
//! Each piece of the stream follows a line with its length and the place in the log that it reaches.

use std::{fmt, str::FromStr};

use tarpan_model::Index;

/// On a request, asks for frames: from the [`Cursor`] that it holds, or if it is empty as the query says. On the answer,
/// it says that the body has frames.
pub(super) const HEADER: &str = "x-tarpan-cursor";

/// How far a subscriber has come. It means the same on every server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    /// The index up to which entries have been dealt with.
    pub seen: Index,
    /// How many changes and effects of the next entry have been.
    pub items: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FrameHead {
    pub bytes: usize,
    /// `None` if the stream ends with this frame.
    pub reaches: Option<Cursor>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is no place in the event stream")]
pub(super) struct NotACursor;

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.seen, self.items)
    }
}

impl FromStr for Cursor {
    type Err = NotACursor;

    fn from_str(text: &str) -> Result<Self, NotACursor> {
        let (seen, items) = text.split_once('.').ok_or(NotACursor)?;
        Ok(Self { seen: seen.parse().or(Err(NotACursor))?, items: items.parse().or(Err(NotACursor))? })
    }
}

impl FrameHead {
    pub const MAX_BYTES: usize = 64;

    pub fn line(self) -> String {
        format!("{} {}\n", self.bytes, self.reaches.map_or_else(|| "end".into(), |cursor| cursor.to_string()))
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let (bytes, reaches) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        let reaches = if reaches == "end" { None } else { Some(reaches.parse().ok()?) };
        Some(Self { bytes: bytes.parse().ok()?, reaches })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_read_as_it_was_written() {
        for reaches in [None, Some(Cursor { seen: Index::MAX, items: usize::MAX })] {
            let head = FrameHead { bytes: usize::MAX, reaches };
            assert!(head.line().len() <= FrameHead::MAX_BYTES);
            assert_eq!(FrameHead::parse(head.line().as_bytes()), Some(head));
        }
        assert_eq!([&b"{}\n"[..], b"3 4\n", b"x 1.0\n"].map(FrameHead::parse), [None; 3]);
    }
}

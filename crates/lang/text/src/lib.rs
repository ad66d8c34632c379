//! Small operations on text that many crates need.
//!
//! | To do this | Call |
//! |---|---|
//! | Turn a file's bytes into text, in place of `from_utf8` and a check for a byte-order mark or UTF-16 | [`decode`] |
//! | Drop a byte-order mark from what is already a string, or must stay bytes | [`strip_bom`], [`strip_bom_bytes`] |
//! | Find the name for a "did you mean" hint, in place of `strsim` | [`nearest`] |
//! | Match a pattern in which `*` stands for any text | [`wildcard::matches`] |
//! | Read or print a duration such as `1h30m` | [`parse_duration`], [`format_duration`] |
//! | Print an error with its causes, in place of a loop over `source` | [`error_chain`] |
//!
//! Does no I/O, and depends on no other Tarpan crate.
#![forbid(unsafe_code)]

mod duration;
mod encoding;
mod error_chain;
mod spelling;
pub mod wildcard;

pub use duration::{NotADuration, format_duration, parse_duration};
pub use encoding::{DecodeError, decode, strip_bom, strip_bom_bytes};
pub use error_chain::error_chain;
pub use spelling::nearest;

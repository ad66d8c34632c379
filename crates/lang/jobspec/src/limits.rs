//! The bounds on what one job file may cost. Sizes are in bytes of memory, roughly.

use std::time::Instant;

use crate::error::LimitError;

/// A job file, a variable file, or a file read by a function.
pub const MAX_FILE: usize = 8 << 20;
/// Line ends and punctuation marks in one file. Each may take a few hundred bytes of its syntax tree.
pub const MAX_SYNTAX_PARTS: usize = 500_000;
/// Any one value.
pub const MAX_VALUE: usize = 16 << 20;
/// Lists and maps inside each other.
pub const MAX_DEPTH: usize = 64;
/// Everything that a file builds while it is evaluated.
pub const MAX_WORK: usize = 128 << 20;
/// What a value or a step of evaluation counts for, besides its text.
pub const BASE_COST: usize = 32;
/// Lists and objects in a job in JSON.
pub const MAX_JSON_PARTS: usize = 100_000;
/// The fields of all blocks of a job in JSON, those that it leaves out included.
pub const MAX_JSON_FIELDS: usize = 400_000;
/// Errors, and warnings, reported for one file.
pub const MAX_DIAGNOSTICS: usize = 20;

/// Refuses to build a value of `size` bytes if that is too many.
pub fn check_size(size: usize) -> Result<(), LimitError> {
    if size > MAX_VALUE { Err(LimitError::ValueTooLarge) } else { Ok(()) }
}

/// A backstop for work that builds nothing, such as a regular expression that reads a long text over and over.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub time: Option<Instant>,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Deadline<'_> {
    pub fn check(self) -> Result<(), LimitError> {
        match self.time {
            _ if (self.is_cancelled)() => Err(LimitError::Cancelled),
            Some(time) if time <= Instant::now() => Err(LimitError::TimedOut),
            _ => Ok(()),
        }
    }
}

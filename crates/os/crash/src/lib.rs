//! Finds out which record an agent was working on when it died, so that the next start can set it aside.
//!
//! Work on a record is divided into spans, each on one thread and without an `await`. A span costs a few stores to
//! memory. A span is written to disk only when it is suspect: a fatal signal that the process raised itself, or, since
//! SIGKILL leaves no time for that, much memory or CPU time taken within that one span.
//!
//! Invariant: an agent that is killed from outside, or loses its power, blames no ordinary span. Knows nothing of
//! what is done about a suspect.

mod recorder;
mod signal;
mod spans;
mod suspect;
mod watchdog;

pub use recorder::{Recorder, Suspects};
pub use spans::{WorkSpan, carry, instrument};
pub use suspect::{Cause, Suspect, Work};

//! Finds out which record an agent was working on when it died, so that the next start can set it aside.
//!
//! Work on a record is cut into spans, each on one thread and without a wait. A span costs a few stores to memory.
//! Only evidence against it is written to disk: a fatal signal that the process raised itself, or, since SIGKILL
//! leaves no time for that, much memory or CPU time taken within that one span.
//!
//! Invariant: an agent that is killed from outside, or loses its power, blames no ordinary span. Knows nothing of
//! what is done about a suspect.

mod evidence;
mod recorder;
mod signal;
mod spans;
mod watchdog;

pub use evidence::{Cause, Suspect, Work};
pub use recorder::{Recorder, Suspects};
pub use spans::{WorkSpan, carry, instrument};

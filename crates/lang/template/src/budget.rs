//! How much more work a render may do.
//!
//! The unit is one byte handled, which bounds memory. Work that takes time but no memory is charged about one unit
//! for each nanosecond.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Debug)]
pub struct Budget {
    left: usize,
    is_exhausted: bool,
    stop: Option<Arc<AtomicBool>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it does too much work; the limit is about two million steps, or {} MiB of data handled", Budget::FULL >> 20)]
pub struct OverBudget;

impl Default for Budget {
    fn default() -> Self {
        Self::new(Self::FULL)
    }
}

impl Budget {
    /// What one render may spend.
    pub const FULL: usize = 256 << 20;

    pub fn new(units: usize) -> Self {
        Self { left: units, is_exhausted: false, stop: None }
    }

    /// Once another thread sets `stop`, nothing more can be spent.
    #[must_use]
    pub fn stopped_by(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop: Some(stop), ..self }
    }

    /// Whether something has been refused. Everything after that is refused too.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    pub fn spend(&mut self, units: usize) -> Result<(), OverBudget> {
        self.require(units)?;
        self.left -= units;
        Ok(())
    }

    /// Spends nothing. It comes before work that may cost `units`, and whose real cost is known only afterwards.
    pub(crate) fn require(&mut self, units: usize) -> Result<(), OverBudget> {
        self.is_exhausted |= units > self.left || self.stop.as_ref().is_some_and(|stop| stop.load(Ordering::Relaxed));
        if self.is_exhausted { Err(OverBudget) } else { Ok(()) }
    }
}

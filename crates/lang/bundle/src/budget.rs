//! Budgets for what a bundle, a hook or a resource can make the server do.

/// Of reading one bundle, writing one list of resources, or applying what one run of a hook has written.
const MOST_BYTES: u64 = 256 << 20;
/// Of checking values against schemas. A step takes about as long as a look at one value.
const MOST_STEPS: u64 = 10_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Spent {
    #[error("it expands to more than the limit of {} MiB", MOST_BYTES >> 20)]
    Bytes,
    #[error("the schema takes more than the limit of {MOST_STEPS} steps for it")]
    Steps,
}

#[derive(Debug, Default)]
pub struct Budget {
    bytes: u64,
    steps: u64,
}

impl Budget {
    pub fn bytes(&mut self, bytes: u64) -> Result<(), Spent> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MOST_BYTES { Err(Spent::Bytes) } else { Ok(()) }
    }

    /// For a value that has been made, or is about to be copied.
    pub fn value(&mut self, value: &impl serde::Serialize) -> Result<(), Spent> {
        self.bytes(tarpan_model::weight::of(value))
    }

    pub fn steps(&mut self, steps: u64) -> Result<(), Spent> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MOST_STEPS { Err(Spent::Steps) } else { Ok(()) }
    }
}

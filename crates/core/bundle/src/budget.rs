//! Limits the memory and work that a bundle, a hook or a resource can cost the server.

/// The limit for reading one bundle, writing one list of resources, or applying what one run of a hook has written.
const MAX_BYTES: u64 = 256 << 20;
/// The limit for checking values against schemas. A step takes about as long as visiting one value.
const MAX_STEPS: u64 = 10_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum OverBudget {
    #[error("it expands to more than the limit of {} MiB", MAX_BYTES >> 20)]
    Bytes,
    #[error("the schema takes more than the limit of {MAX_STEPS} steps for it")]
    Steps,
}

#[derive(Debug, Default)]
pub struct Budget {
    bytes: u64,
    steps: u64,
}

impl Budget {
    pub fn charge_bytes(&mut self, bytes: u64) -> Result<(), OverBudget> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_BYTES { Err(OverBudget::Bytes) } else { Ok(()) }
    }

    /// Charges the size of a value that has been built, or is about to be copied.
    pub fn charge_value(&mut self, value: &impl serde::Serialize) -> Result<(), OverBudget> {
        self.charge_bytes(tarpan_model::weight::of(value))
    }

    pub fn charge_steps(&mut self, steps: u64) -> Result<(), OverBudget> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS { Err(OverBudget::Steps) } else { Ok(()) }
    }
}

//! Makes services discoverable by programs that know nothing of Tarpan: through DNS, and in external registries.
//!
//! Invariant: both only follow the catalogue, so nothing that they wait for delays scheduling. Knows nothing of the
//! HTTP API or of config files.

pub mod dns;
pub mod registry;

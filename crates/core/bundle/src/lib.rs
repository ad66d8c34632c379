//! Bundles of add-on modules: their files, values, schemas and job templates.
//!
//! Invariant: nothing here does I/O or runs a hook, and whatever a bundle can multiply is charged to a budget first.
//! The server and the command line check a bundle with this same code. Knows nothing of the cluster.

#![forbid(unsafe_code)]

pub mod ambiguity;
pub mod budget;
mod bundle;
pub mod crd;
pub mod document;
mod error;
mod layers;
mod mistakes;
mod paths;
mod render;
pub mod schema;
#[cfg(test)]
mod tests;
pub mod values;

pub use bundle::{Bundle, Component, Owner};
pub use error::{BundleError, UnknownModule};
pub use layers::{ValueOrigin, ValuesError};
pub use mistakes::UnknownKey;
pub use paths::{MAX_BYTES, MAX_FILES, files_from_upload, order_and_name, values_key};
pub use render::RenderError;

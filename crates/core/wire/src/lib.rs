//! The JSON shapes of the HTTP API, a module for each concept, with conversions from the stored records.
//!
//! Invariant: a field that Nomad's tools read has Nomad's name and encoding. What Tarpan does not know is left out or
//! zero. Read these shapes with [`decode`], which is as forgiving as the Go clients expect. Knows nothing of HTTP.

pub mod acl;
pub mod addon;
pub mod agent;
pub mod alloc;
pub mod deployment;
pub mod diff;
pub mod environment;
pub mod eval;
pub mod event;
pub mod exec;
pub mod fs;
mod hash;
pub mod job;
pub mod joining;
mod lenient;
pub mod namespace;
pub mod node;
pub mod node_resources;
pub mod operator;
pub mod overview;
pub mod plan;
pub mod pool;
pub mod recovery;
pub mod registry;
pub mod resources;
pub mod scaling;
pub mod search;
pub mod server;
pub mod service;
pub mod snapshot;
pub mod stats;
pub mod task;
mod time;
pub mod variable;
pub mod why;

pub use lenient::{decode, decode_value, field_names, parse};
/// Bytes, which JSON carries as base64.
pub use tarpan_model::job::Payload as Base64;
pub use time::{Span, Time};

/// The names of the headers that the API adds to HTTP.
pub mod header {
    pub const TOKEN: &str = "x-nomad-token";
    pub const INDEX: &str = "x-nomad-index";
    pub const KNOWN_LEADER: &str = "x-nomad-knownleader";
    pub const LAST_CONTACT: &str = "x-nomad-lastcontact";
    pub const NEXT_TOKEN: &str = "x-nomad-nexttoken";
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Writes a missing id or sentence as `""`, which is what scripts compare it with.
fn or_blank<T: serde::Serialize, S: serde::Serializer>(value: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(value) => value.serialize(serializer),
        None => serializer.serialize_str(""),
    }
}

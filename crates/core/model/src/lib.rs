//! The records of a cluster, a module each.
//!
//! Invariant: what derives `Serialize` here is stored and sent over the link by field name. A new field needs a
//! default, and no stored name of a field or variant ever changes. Knows nothing of I/O, indexes or the rules for
//! changing a record.

#[macro_use]
mod words;

pub mod access;
pub mod addon;
pub mod alloc;
pub mod clock;
pub mod cluster;
pub mod cron;
pub mod custom;
pub mod deployment;
pub mod env;
pub mod environment;
pub mod eval;
pub mod id;
pub mod job;
pub mod job_record;
pub mod job_update;
pub mod keyring;
pub mod node;
pub mod placement;
pub mod pool;
pub mod quarantine;
pub mod resources;
pub mod restart;
pub mod restrictions;
pub mod scheduling;
pub mod service;
mod sticky;
pub mod stop;
pub mod task_state;
pub mod time;
pub mod validate;
pub mod variable;
pub mod version;
pub mod weight;

pub use words::UnknownWord;

/// A position in the log. Each accepted change gets the next one.
pub type Index = u64;

/// Text pairs, such as `meta` and `env`.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Keeps a field that has its default value out of the log.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

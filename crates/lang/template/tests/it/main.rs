//! Templates, from their text to their output.

mod corpus;
mod costs;
mod dependencies;
mod env_file;
mod errors;
mod fake_cluster;
mod nomad;

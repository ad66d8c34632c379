//! Reads Nomad's agent configuration: files, directories and flags.
//!
//! Invariant: no setting is silently ignored. Each takes effect, or gives a warning that it has none, or is refused:
//! because it is not known, or because it is a security setting that is not implemented.

mod addons;
mod address;
mod agent;
mod api;
mod client;
mod dns;
mod etcd;
mod flags;
mod hidden_paths;
mod no_effect;
mod registry;
mod security;
mod server;
mod snapshots;
mod sources;
#[cfg(test)]
mod tests;
mod ui;
mod value;

use std::io;
use std::path::{Path, PathBuf};

pub use address::Endpoint;
pub use agent::{Config, LogConfig};
pub use api::LinkLimits;
pub use client::ClientConfig;
pub use flags::Flags;
pub use server::ServerConfig;
pub use sources::files_in;
pub use tarpan_hcl1::Error;
pub use tarpan_tls::TlsConfig;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{}: cannot be read", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: this directory has no .hcl or .json file", .0.display())]
    EmptyDirectory(PathBuf),
    #[error(transparent)]
    Invalid(#[from] Error),
}

/// Reads the files that `flags` name, then the flags themselves, and gives the result with its warnings.
///
/// With `-dev` and no `data_dir`, the data goes to `throw_away_dir`, which is not created here.
pub fn load(flags: &Flags, throw_away_dir: &Path) -> Result<(Config, Vec<Error>), LoadError> {
    let items = sources::read_all(flags)?;
    let (mut config, warnings) = agent::read(&items, flags.dev.then_some(throw_away_dir), &address::interfaces())?;
    config.files = flags.config.iter().flat_map(|path| sources::files(path).unwrap_or_default()).collect();
    hidden_paths::apply(&mut config, flags);
    Ok((config, warnings))
}

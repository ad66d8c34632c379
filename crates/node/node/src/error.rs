//! Why a node cannot run.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot use {}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error(
        "{} is damaged; restore it, or remove it to join as a new node, or as the same if it has allocations",
        path.display()
    )]
    DamagedIdentity { path: PathBuf },
    #[error("{} has format {found}, which a newer Tarpan wrote; upgrade this agent", path.display())]
    NewerFormat { path: PathBuf, found: u8 },
    #[error("another agent is using {}; stop it, or give this one its own data_dir", path.display())]
    InUse { path: PathBuf },
    #[error("the node has no server to dial; set client.servers")]
    NoServers,
    #[error("cannot tell how much memory this machine has; set client.memory_total_mb")]
    UnknownMemory,
}

impl NodeError {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}

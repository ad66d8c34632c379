//! A node's key, its certificate and its cluster's CA, in `DATA_DIR/tls`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tarpan_files::{AtomicFile, create_private_directory, read_text};

pub const AUTHORITY: &str = "ca.pem";
pub const CERTIFICATE: &str = "cert.pem";
pub const KEY: &str = "key.pem";

/// Without a folder, as for a simulated node, nothing is kept.
#[derive(Debug, Default)]
pub struct Files(Option<PathBuf>);

impl Files {
    pub fn in_data_dir(data_dir: &Path) -> Self {
        Self(Some(data_dir.join("tls")))
    }

    pub fn read(&self, name: &str) -> io::Result<Option<String>> {
        let Some(folder) = &self.0 else { return Ok(None) };
        match read_text(&folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| self.unusable(name, &error)),
        }
    }

    /// Blocks until the file is durable.
    pub fn write(&self, name: &str, text: &str) -> io::Result<()> {
        let Some(folder) = &self.0 else { return Ok(()) };
        let path = folder.join(name);
        let written = tokio::task::block_in_place(|| {
            create_private_directory(folder)?;
            AtomicFile::new(&path).temporary_path(path.with_extension("unfinished")).write(text)
        });
        written.map_err(|error| io::Error::new(error.kind(), format!("cannot write {path:?}: {error}")))
    }

    pub fn unusable(&self, name: &str, cause: &dyn std::fmt::Display) -> io::Error {
        let path = self.0.clone().unwrap_or_default().join(name);
        io::Error::other(format!("cannot use {path:?} ({cause}); remove it, and run a new join command"))
    }
}

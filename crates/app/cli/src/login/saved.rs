//! The address, the CA and the token that `login` has stored for this user.
//!
//! Invariant: only the user can read them, and none is used with another address than the stored one.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tarpan_client::Settings;
use tarpan_files::AtomicFile;

const FILE: &str = "login.json";
const CA_FILE: &str = "ca.pem";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedLogin {
    pub address: String,
    pub token: String,
    pub ca_cert: Option<PathBuf>,
    pub ca_path: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub server_name: Option<String>,
}

fn folder() -> Option<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")))?.join("tarpan"))
}

impl SavedLogin {
    /// A file that cannot be understood is an error, or commands would go to another cluster silently.
    pub fn read() -> Result<Option<Self>> {
        let Some(path) = folder().map(|folder| folder.join(FILE)).filter(|path| path.exists()) else { return Ok(None) };
        let read = || -> Result<Self> { Ok(serde_json::from_str(&tarpan_files::read_text(&path)?)?) };
        read().map(Some).with_context(|| format!("cannot use {path:?}; log in again, or run `tarpan logout`"))
    }

    /// Fills in what flags and variables have left open, if the address is the stored one.
    pub fn complete(self, settings: &mut Settings) {
        if settings.address.trim_end_matches('/') != self.address {
            return;
        }
        let tls = &mut settings.tls;
        if tls.ca_cert.is_none() && tls.ca_path.is_none() {
            (tls.ca_cert, tls.ca_path) = (self.ca_cert, self.ca_path);
            tls.server_name = tls.server_name.take().or(self.server_name);
        }
        if tls.client_cert.is_none() && tls.client_key.is_none() {
            (tls.client_cert, tls.client_key) = (self.client_cert, self.client_key);
        }
        settings.token.get_or_insert(self.token);
    }

    /// `ca` is the CA's certificate in PEM, if the cluster has given one. Returns the file's path.
    pub fn write(mut self, ca: Option<&str>) -> Result<PathBuf> {
        let folder = folder().context("neither HOME nor XDG_CONFIG_HOME names a folder to store the login in")?;
        let mut write = || -> io::Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            if let Some(pem) = ca {
                AtomicFile::new(self.ca_cert.insert(folder.join(CA_FILE))).write(pem)?;
            }
            AtomicFile::new(&folder.join(FILE)).write(serde_json::to_vec_pretty(&self)?)
        };
        write().with_context(|| format!("cannot write in {folder:?}"))?;
        Ok(folder.join(FILE))
    }

    /// Returns whether there was one.
    pub fn remove() -> Result<bool> {
        let Some(folder) = folder() else { return Ok(false) };
        let removed = remove(&folder.join(CA_FILE)).and_then(|_| remove(&folder.join(FILE)));
        removed.with_context(|| format!("cannot remove the login in {folder:?}"))
    }
}

fn remove(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    }
}

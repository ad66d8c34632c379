//! The CAs that the client trusts, and its client certificate.
//!
//! Invariant: no certificate is read unless the address is `https`, so that a plain call starts at once.

use std::path::PathBuf;

use rustls::{ClientConfig, RootCertStore};
use tarpan_tls::{ClientTls, ExpectedName, Fingerprint, Trust, certified_key};

use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct TlsSettings {
    /// The CAs to trust, in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// A folder of such files, read if `ca_cert` is not set.
    pub ca_path: Option<PathBuf>,
    /// The fingerprint of the only CA to trust. It overrides both.
    pub fingerprint: Option<Fingerprint>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    /// The name that the agent's certificate must have, in place of the address's host.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl TlsSettings {
    pub(crate) fn config(&self, in_use: bool) -> Result<ClientConfig> {
        let tls = if in_use { self.load()? } else { ClientTls::new(Trust::Roots(RootCertStore::empty().into())) };
        Ok(tls.build()?)
    }

    fn load(&self) -> Result<ClientTls> {
        let name = self.server_name.as_deref().map_or(Ok(ExpectedName::Host), ExpectedName::exactly)?;
        let trust = self.trust()?;
        if trust.is_empty() {
            return Err(Error::NoTrustedCa);
        }
        let tls = ClientTls::new(trust).expected_name(name);
        match (&self.client_cert, &self.client_key) {
            (None, None) => Ok(tls),
            (Some(certificate), Some(key)) => Ok(tls.identity(certified_key(certificate, key)?)),
            _ => Err(Error::IncompleteClientCertificate),
        }
    }

    fn trust(&self) -> Result<Trust> {
        Ok(match (self.fingerprint, &self.ca_cert, &self.ca_path) {
            (Some(fingerprint), _, _) => Trust::Pinned(fingerprint),
            _ if self.skip_verify => Trust::Anyone,
            (None, Some(file), _) => Trust::from_files([file])?,
            (None, None, Some(folder)) => {
                let entries = folder.read_dir().map_err(|error| tarpan_tls::FileError::new(folder, error))?;
                Trust::from_files(entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()))?
            }
            (None, None, None) => Trust::System,
        })
    }
}

impl From<tarpan_tls::FileError> for Error {
    fn from(error: tarpan_tls::FileError) -> Self {
        Self::TlsFile { path: error.path, source: error.cause }
    }
}

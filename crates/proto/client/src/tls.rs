//! Whom the client trusts, and how it proves who it is.
//!
//! Invariant: no certificate is read unless the address is `https`, so that a plain call starts at once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::{ClientConfig, RootCertStore};
use tarpan_tls::{Fingerprint, Name, Verifier, certificates, private_key};

use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct TlsSettings {
    /// The authorities to trust, in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// A folder of such files, read if `ca_cert` is not set.
    pub ca_path: Option<PathBuf>,
    /// Of the one authority to trust, in place of either.
    pub fingerprint: Option<Fingerprint>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    /// The name that the agent's certificate must have, in place of the address's host.
    pub server_name: Option<String>,
    pub skip_verify: bool,
}

impl TlsSettings {
    pub(crate) fn config(&self, in_use: bool) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(tarpan_tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Unsendable(error.to_string()))?;
        if !in_use {
            return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
        }
        let name = self.server_name.as_deref().map_or(Ok(Name::Host), Name::exactly);
        let name = name.map_err(|error| Error::Unsendable(error.to_string()))?;
        let verifier = match self.fingerprint {
            Some(authority) => Verifier::pinned(authority, name),
            None if self.skip_verify => Verifier::trusting_anyone(),
            None => Verifier::new(self.roots()?.into(), name),
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        match (&self.client_cert, &self.client_key) {
            (None, None) => Ok(builder.with_no_client_auth()),
            (Some(cert), Some(key)) => {
                let secret = private_key(key)?;
                builder.with_client_auth_cert(certificates(cert)?, secret).map_err(|error| unusable(key, error))
            }
            _ => Err(Error::Unsendable("a client certificate and its key must be given together".into())),
        }
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        let files = match (&self.ca_cert, &self.ca_path) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(folder)) => {
                let entries = folder.read_dir().map_err(|error| unusable(folder, error))?;
                entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect()
            }
            (None, None) => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                Vec::new()
            }
        };
        for file in files {
            for certificate in certificates(&file)? {
                roots.add(certificate).map_err(|error| unusable(&file, error))?;
            }
        }
        if roots.is_empty() {
            return Err(Error::Unsendable(
                "no certificate authority is known; name the cluster's with -ca-cert".into(),
            ));
        }
        Ok(roots)
    }
}

fn unusable(path: &Path, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::TlsFile { path: path.to_owned(), source: source.into() }
}

impl From<tarpan_tls::FileError> for Error {
    fn from(error: tarpan_tls::FileError) -> Self {
        Self::TlsFile { path: error.path, source: error.cause }
    }
}

//! Reads certificates and keys from PEM files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{certificate::X509Certificate, error::X509Error, prelude::FromDer};

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {cause}")]
pub struct FileError {
    pub path: PathBuf,
    pub cause: Cause,
}

impl FileError {
    pub fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    tarpan_files::read_secret(path).map_err(|error| FileError::new(path, error))
}

/// At least one.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, FileError> {
    match CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>() {
        Ok(none) if none.is_empty() => Err(FileError::new(path, "it holds no PEM certificate")),
        all => all.map_err(|error| FileError::new(path, error)),
    }
}

pub(crate) fn read_roots(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<RootCertStore, FileError> {
    let mut roots = RootCertStore::empty();
    for path in paths {
        let path = path.as_ref();
        for certificate in certificates(path)? {
            roots.add(certificate).map_err(|error| FileError::new(path, error))?;
        }
    }
    Ok(roots)
}

/// Only reads the fields. Verifying the certificate is left to rustls.
pub(crate) fn parse(certificate: &[u8]) -> Result<X509Certificate<'_>, X509Error> {
    Ok(X509Certificate::from_der(certificate)?.1)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, FileError> {
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(|_| FileError::new(path, "it holds no unencrypted PEM key"))
}

/// A certificate with the key that belongs to it.
pub fn certified_key(certificate: &Path, key: &Path) -> Result<CertifiedKey, FileError> {
    CertifiedKey::from_der(certificates(certificate)?, private_key(key)?, &crate::provider()).map_err(|error| {
        match error {
            rustls::Error::InconsistentKeys(_) => FileError::new(key, format!("it is not the key of {certificate:?}")),
            rustls::Error::InvalidCertificate(_) => FileError::new(certificate, error),
            _ => FileError::new(key, error),
        }
    })
}

/// The CAs that an agent trusts, and its own certificate and key.
#[derive(Debug, Clone)]
pub struct Credentials {
    pub(crate) roots: Arc<RootCertStore>,
    pub(crate) own: Arc<SingleCertAndKey>,
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) versions: &'static [&'static SupportedProtocolVersion],
}

impl Credentials {
    /// Without a `ca`, no peer is trusted.
    pub fn load(ca: Option<&Path>, certificate: &Path, key: &Path) -> Result<Self, FileError> {
        Ok(Self::of_pair(read_roots(ca)?.into(), certified_key(certificate, key)?))
    }

    pub(crate) fn new(
        roots: Arc<RootCertStore>,
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self, rustls::Error> {
        Ok(Self::of_pair(roots, CertifiedKey::from_der(chain, key, &crate::provider())?))
    }

    fn of_pair(roots: Arc<RootCertStore>, pair: CertifiedKey) -> Self {
        Self { roots, chain: pair.cert.clone(), own: Arc::new(pair.into()), versions: rustls::DEFAULT_VERSIONS }
    }

    pub fn without_tls12(self) -> Self {
        Self { versions: crate::client::TLS13_ONLY, ..self }
    }
}

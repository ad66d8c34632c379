//! What a node holds: its key, and the certificate that a server has given it.

use std::{io, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{KeyPair, PublicKeyData, SignatureAlgorithm};
use rustls::{
    InvalidMessage, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::SERVER_NAME;
use crate::{
    Acceptor, ClientCertificate, ClientTls, Connector, Credentials, ExpectedName, Fingerprint, IssueError, Trust,
    issue::new_key,
};

/// A P-256 key. It stays the same through renewals, so a copy of the node's secret alone gets nobody a certificate.
pub struct NodeKey(KeyPair);

impl NodeKey {
    pub fn generate() -> Result<Self, IssueError> {
        Ok(Self(new_key()?))
    }

    pub fn from_pem(text: &str) -> Result<Self, IssueError> {
        Ok(Self(KeyPair::from_pkcs8_pem_and_sign_algo(text, &rcgen::PKCS_ECDSA_P256_SHA256)?))
    }

    pub fn to_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public(&self) -> &[u8] {
        self.0.public_key_raw()
    }

    /// Of what [`Self::public`] gave. `None` if it cannot be that.
    pub fn fingerprint(public: &[u8]) -> Option<Fingerprint> {
        const UNCOMPRESSED_POINT_BYTES: usize = 65;
        (public.len() == UNCOMPRESSED_POINT_BYTES).then(|| Fingerprint::of_key(&RawKey(public)))
    }
}

pub(super) struct RawKey<'a>(pub &'a [u8]);

impl PublicKeyData for RawKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

/// How a machine without a certificate verifies a server.
#[derive(Debug, Clone, Copy)]
pub enum ServerTrust<'a> {
    /// The CA's certificate, in PEM.
    Ca(&'a str),
    Fingerprint(Fingerprint),
    /// No CA is known yet, so any server is accepted.
    Anyone,
}

impl ServerTrust<'_> {
    pub fn connector(self) -> Result<Connector, rustls::Error> {
        let trust = match self {
            Self::Ca(pem) => Trust::Roots(roots(pem)?),
            Self::Fingerprint(fingerprint) => Trust::Pinned(fingerprint),
            Self::Anyone => Trust::Anyone,
        };
        Connector::fixed(ClientTls::new(trust).expected_name(ExpectedName::exactly(SERVER_NAME)?).tls13_only())
    }
}

/// Whether a dial failed because the server's certificate is not of the CA that was expected.
pub fn is_untrusted(error: &io::Error) -> bool {
    matches!(cause(error), Some(rustls::Error::InvalidCertificate(_)))
}

/// Whether a dial failed because the server answered with something else than TLS.
pub fn speaks_no_tls(error: &io::Error) -> bool {
    matches!(cause(error), Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)))
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref::<crate::HandshakeError>()?.0.get_ref()?.downcast_ref()
}

#[derive(Debug, Clone)]
pub struct NodeCredentials {
    pub connector: Connector,
    pub api: Acceptor,
}

impl NodeCredentials {
    /// The CA's certificate and the node's chain are in PEM.
    pub fn new(key: &NodeKey, ca: &str, chain: &str) -> Result<Self, rustls::Error> {
        let secret = rustls::pki_types::PrivatePkcs8KeyDer::from(key.0.serialize_der());
        let credentials = Credentials::new(roots(ca)?, from_pem(chain)?, secret.into())?;
        Ok(Self {
            api: Acceptor::new(&credentials, ClientCertificate::NotAsked)?,
            connector: Connector::new(&credentials.without_tls12(), Some(SERVER_NAME))?,
        })
    }
}

pub fn to_pem(certificate: &[u8]) -> String {
    let lines: String = certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn from_pem(text: &str) -> Result<Vec<CertificateDer<'static>>, rustls::Error> {
    let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| rustls::Error::General("no PEM certificate".into()))
}

fn roots(pem: &str) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    from_pem(pem)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(roots.into())
}

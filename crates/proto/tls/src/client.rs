//! The set-up of a TLS client: which servers it trusts, and which certificate it presents.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme, SupportedProtocolVersion,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{Credentials, FileError, Fingerprint, credentials::read_roots};

pub(crate) static TLS13_ONLY: &[&SupportedProtocolVersion] = &[&rustls::version::TLS13];

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// The CAs that a client trusts.
#[derive(Debug, Clone)]
pub enum Trust {
    /// The system's. They are read once, at the first handshake that needs them, so plain HTTP works without any.
    System,
    Roots(Arc<RootCertStore>),
    /// The CA with this key. The server must send that CA's certificate in its chain.
    Pinned(Fingerprint),
    /// Any certificate, if the server holds its key.
    Anyone,
    /// Nothing is verified, so even a certificate that rustls cannot parse is accepted. For checks and artifacts.
    Unverified,
}

impl Trust {
    /// The CAs in these PEM files, each of which must hold at least one.
    pub fn from_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, FileError> {
        Ok(Self::Roots(read_roots(paths)?.into()))
    }

    /// Whether it has no CA, so that every handshake would fail. Reads the system's, if it uses them.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::System => SYSTEM_ROOTS.is_empty(),
            Self::Roots(roots) => roots.is_empty(),
            Self::Pinned(_) | Self::Anyone | Self::Unverified => false,
        }
    }
}

/// The name that a server's certificate must have.
#[derive(Debug, Clone)]
pub enum ExpectedName {
    Any,
    /// The host that was dialled.
    Host,
    Exactly(ServerName<'static>),
}

impl ExpectedName {
    pub fn exactly(name: &str) -> Result<Self, rustls::Error> {
        let invalid = |_| rustls::Error::General(format!("{name:?} cannot be a name in a certificate"));
        ServerName::try_from(name.to_owned()).map(Self::Exactly).map_err(invalid)
    }
}

/// Builds a [`ClientConfig`], for `tokio-rustls` or for reqwest's `tls_backend_preconfigured`.
#[derive(Debug)]
#[must_use]
pub struct ClientTls {
    verifier: Verifier,
    identity: Option<Arc<SingleCertAndKey>>,
    versions: &'static [&'static SupportedProtocolVersion],
}

impl ClientTls {
    /// By default it expects the name of the host that is dialled, presents no certificate, and allows TLS 1.2 and 1.3.
    pub fn new(trust: Trust) -> Self {
        Self { verifier: Verifier::new(trust, ExpectedName::Host), identity: None, versions: rustls::DEFAULT_VERSIONS }
    }

    pub(crate) fn with_credentials(credentials: &Credentials) -> Self {
        let trust = Trust::Roots(credentials.roots.clone());
        Self { identity: Some(credentials.own.clone()), versions: credentials.versions, ..Self::new(trust) }
    }

    pub fn expected_name(mut self, name: ExpectedName) -> Self {
        self.verifier.name = name;
        self
    }

    /// The client certificate, as [`certified_key`](crate::certified_key) reads it.
    pub fn identity(self, identity: CertifiedKey) -> Self {
        Self { identity: Some(Arc::new(identity.into())), ..self }
    }

    pub(crate) fn tls13_only(self) -> Self {
        Self { versions: TLS13_ONLY, ..self }
    }

    /// Only the check of the server, for a client that builds its own [`ClientConfig`].
    pub fn into_verifier(self) -> Arc<dyn ServerCertVerifier> {
        Arc::new(self.verifier)
    }

    pub fn build(self) -> Result<ClientConfig, rustls::Error> {
        let builder = ClientConfig::builder_with_provider(crate::provider())
            .with_protocol_versions(self.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self.verifier));
        Ok(match self.identity {
            Some(identity) => builder.with_client_cert_resolver(identity),
            None => builder.with_no_client_auth(),
        })
    }
}

/// The usual check of a server's certificate, with a choice of the name that it must have.
#[derive(Debug)]
pub(crate) struct Verifier {
    trust: Trust,
    name: ExpectedName,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(crate) fn new(trust: Trust, name: ExpectedName) -> Self {
        Self { trust, name, algorithms: crate::provider().signature_verification_algorithms }
    }
}

/// Whether a server presents one of the trusted certificates itself. `openssl req -x509` marks a self-signed one as a
/// CA's, which rustls refuses from a server, and which Go and OpenSSL accept if it is trusted.
fn is_current_root(presented: &CertificateDer<'_>, roots: &RootCertStore, now: UnixTime) -> bool {
    let mut own = RootCertStore::empty();
    let is_root = own.add(presented.clone()).is_ok()
        && own.roots.iter().all(|it| it.name_constraints.is_none() && roots.roots.contains(it));
    is_root
        && crate::credentials::parse(presented).is_ok_and(|it| {
            let (validity, now) = (it.validity(), now.as_secs().cast_signed());
            (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now)
        })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let roots = match &self.trust {
            Trust::Anyone | Trust::Unverified => return Ok(ServerCertVerified::assertion()),
            Trust::System if SYSTEM_ROOTS.is_empty() => {
                return Err(rustls::Error::General("No CA certificates were loaded from the system".into()));
            }
            Trust::System => SYSTEM_ROOTS.clone(),
            Trust::Roots(roots) => roots.clone(),
            Trust::Pinned(key) => {
                let found = intermediates.iter().find(|it| Fingerprint::of_certificate(it) == Some(*key));
                let mut roots = RootCertStore::empty();
                roots.add(found.ok_or(CertificateError::UnknownIssuer)?.clone())?;
                Arc::new(roots)
            }
        };
        let (presented, leaf) = (leaf, ParsedCertificate::try_from(leaf)?);
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, self.algorithms.all)
            .or_else(|error| if is_current_root(presented, &roots, now) { Ok(()) } else { Err(error) })?;
        match &self.name {
            ExpectedName::Any => {}
            ExpectedName::Host => verify_server_name(&leaf, host)?,
            ExpectedName::Exactly(name) => verify_server_name(&leaf, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Unverified => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Trust::Unverified => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

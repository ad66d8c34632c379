//! The dialling end.

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::TlsConnector;

use crate::{Credentials, Fingerprint, Socket, cluster::Dial};

/// The name that a server's certificate must have.
#[derive(Debug, Clone)]
pub enum Name {
    Any,
    /// The host that was dialled.
    Host,
    Exactly(ServerName<'static>),
}

impl Name {
    pub fn exactly(name: &str) -> Result<Self, rustls::Error> {
        let invalid = |_| rustls::Error::General(format!("{name:?} cannot be a name in a certificate"));
        ServerName::try_from(name.to_owned()).map(Self::Exactly).map_err(invalid)
    }
}

/// The usual check of a server's certificate, with a choice of the name that it must have.
#[derive(Debug)]
pub struct Verifier {
    trusted: Trusted,
    name: Name,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
enum Trusted {
    Anyone,
    Roots(Arc<RootCertStore>),
    /// The CA with this key, whose certificate the server must send along.
    Key(Fingerprint),
}

impl Verifier {
    pub fn new(roots: Arc<RootCertStore>, name: Name) -> Self {
        Self { trusted: Trusted::Roots(roots), name, ..Self::trusting_anyone() }
    }

    pub fn pinned(authority: Fingerprint, name: Name) -> Self {
        Self { trusted: Trusted::Key(authority), name, ..Self::trusting_anyone() }
    }

    pub fn trusting_anyone() -> Self {
        Self {
            trusted: Trusted::Anyone,
            name: Name::Any,
            algorithms: crate::provider().signature_verification_algorithms,
        }
    }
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
        let roots = match &self.trusted {
            Trusted::Anyone => return Ok(ServerCertVerified::assertion()),
            Trusted::Roots(roots) => roots.clone(),
            Trusted::Key(key) => {
                let found = intermediates.iter().find(|it| Fingerprint::of_certificate(it) == Some(*key));
                let mut roots = RootCertStore::empty();
                roots.add(found.ok_or(CertificateError::UnknownIssuer)?.clone())?;
                Arc::new(roots)
            }
        };
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, self.algorithms.all)?;
        match &self.name {
            Name::Any => {}
            Name::Host => verify_server_name(&leaf, host)?,
            Name::Exactly(name) => verify_server_name(&leaf, name)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// How an agent dials a server: each shows the other a certificate of the cluster's authority.
#[derive(Debug, Clone)]
pub struct Connector(Way);

#[derive(Debug, Clone)]
enum Way {
    Fixed(watch::Sender<Arc<ClientConfig>>),
    Managed(Arc<dyn Dial>),
}

/// What is in the error of a dial that reached the server's port.
#[derive(Debug, thiserror::Error)]
#[error("the TLS handshake failed: {0}")]
pub struct HandshakeError(pub io::Error);

impl Connector {
    /// With a `server_name`, a certificate of the authority that lacks it is not a server's.
    pub fn new(credentials: &Credentials, server_name: Option<&str>) -> Result<Self, rustls::Error> {
        let name = server_name.map_or(Ok(Name::Any), Name::exactly)?;
        let config = ClientConfig::builder_with_provider(crate::provider())
            .with_protocol_versions(credentials.versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier::new(credentials.roots.clone(), name)))
            .with_client_cert_resolver(credentials.own.clone());
        Ok(Self(Way::Fixed(watch::Sender::new(config.into()))))
    }

    /// It shows no certificate.
    pub(crate) fn anonymous(verifier: Verifier) -> Result<Self, rustls::Error> {
        let config = ClientConfig::builder_with_provider(crate::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Self(Way::Fixed(watch::Sender::new(config.into()))))
    }

    /// Leaves each dial to `dial`.
    pub fn managed(dial: Arc<dyn Dial>) -> Self {
        Self(Way::Managed(dial))
    }

    /// It and its clones become like `other`.
    pub(crate) fn adopt(&self, other: &Self) {
        if let (Way::Fixed(own), Way::Fixed(other)) = (&self.0, &other.0) {
            own.send_replace(other.borrow().clone());
        }
    }
}

/// Connects to a `host:port`. The caller bounds the time.
pub async fn dial(address: &str, tls: Option<&Connector>) -> io::Result<Socket> {
    let config = match tls {
        Some(Connector(Way::Managed(managed))) => return managed.dial(address).await,
        Some(Connector(Way::Fixed(config))) => Some(config.borrow().clone()),
        None => None,
    };
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let Some(config) = config else { return Ok(crate::plain(stream)) };
    // The verifier has its own idea of the name, and an address keeps any from being sent in the clear.
    let handshake = TlsConnector::from(config).connect(Ipv4Addr::UNSPECIFIED.into(), stream);
    Box::pin(handshake).await.map(crate::secured).map_err(|error| io::Error::new(error.kind(), HandshakeError(error)))
}

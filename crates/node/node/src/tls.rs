//! TLS for the connections that jobs ask for: checks, artifacts and Consul.
//!
//! The machine's certificates are read at the first handshake that needs them, so plain HTTP works without any.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

#[expect(deprecated, reason = "the provider with post-quantum key exchange needs cmake to build")]
pub(crate) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));
static MACHINE: LazyLock<Result<rustls_platform_verifier::Verifier, Error>> =
    LazyLock::new(|| rustls_platform_verifier::Verifier::new(PROVIDER.clone()));

/// With `insecure`, any certificate is taken.
pub(crate) fn client_config(insecure: bool) -> io::Result<ClientConfig> {
    let versions = ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
    let builder = versions.map_err(io::Error::other)?.dangerous();
    Ok(builder.with_custom_certificate_verifier(Arc::new(Verifier { insecure })).with_no_client_auth())
}

pub(crate) fn http_client(insecure: bool) -> io::Result<reqwest::ClientBuilder> {
    let agent = concat!("Tarpan/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().user_agent(agent).tls_backend_preconfigured(client_config(insecure)?))
}

/// The error with its causes, and without its URL, which may hold a secret.
pub(crate) fn http_error(error: reqwest::Error) -> io::Error {
    io::Error::other(crate::error::explain(&error.without_url()))
}

#[derive(Debug)]
struct Verifier {
    insecure: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        MACHINE.as_ref().map_err(Error::clone)?.verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, cert, signed, &PROVIDER.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}

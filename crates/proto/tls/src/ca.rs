//! An existing CA as a signer, whichever tool made it.

use std::path::Path;

use rcgen::{Certificate, CertificateParams, Issuer, KeyPair, PublicKeyData, SignatureAlgorithm, SigningKey};
use rustls::{RootCertStore, SignatureScheme, pki_types::UnixTime, server::WebPkiClientVerifier, sign::Signer};
use x509_parser::extensions::ParsedExtension;

use crate::{
    FileError, IssueError,
    credentials::{certified_key, parse},
};

static SCHEMES: [(SignatureScheme, &SignatureAlgorithm); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
];

pub struct CaSigner {
    issuer: Issuer<'static, Key>,
    /// Without one, the certificates that it signs name no authority key id.
    has_key_id: bool,
    roots: RootCertStore,
}

impl CaSigner {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, FileError> {
        let pair = certified_key(certificate, key)?;
        let der = pair.end_entity_cert().map_err(|error| FileError::new(certificate, error))?;
        let fields = parse(der).map_err(|error| FileError::new(certificate, error))?;
        let mut roots = RootCertStore::empty();
        roots.add(der.clone()).map_err(|error| FileError::new(certificate, error))?;
        let choice =
            SCHEMES.iter().find_map(|(scheme, algorithm)| Some((pair.key.choose_scheme(&[*scheme])?, *algorithm)));
        let (signer, algorithm) = choice.ok_or_else(|| FileError::new(key, "this kind of key cannot sign"))?;
        let key = Key { signer, algorithm, public: fields.public_key().subject_public_key.data.to_vec() };
        let issuer = Issuer::from_ca_cert_der(der, key).map_err(|error| FileError::new(certificate, error))?;
        let has_key_id = fields
            .iter_extensions()
            .any(|it| matches!(it.parsed_extension(), ParsedExtension::SubjectKeyIdentifier(_)));
        Ok(Self { issuer, has_key_id, roots })
    }

    pub(crate) fn sign(&self, mut params: CertificateParams, key: &KeyPair) -> Result<Certificate, IssueError> {
        params.use_authority_key_identifier_extension = self.has_key_id;
        let certificate = params.signed_by(key, &self.issuer)?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone().into(), crate::provider()).build();
        let verifier = verifier.map_err(|error| IssueError::Unverifiable(rustls::Error::General(error.to_string())))?;
        verifier.verify_client_cert(certificate.der(), &[], UnixTime::now()).map_err(IssueError::Unverifiable)?;
        Ok(certificate)
    }
}

/// Lets rcgen sign with any key that rustls reads. By itself it cannot read the form in which Nomad writes keys.
struct Key {
    signer: Box<dyn Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

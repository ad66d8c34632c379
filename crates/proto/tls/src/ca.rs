//! An existing CA as a signer, whichever tool made it.

use std::path::Path;

use rcgen::{
    Certificate, CertificateParams, DistinguishedName, DnType, DnValue, Issuer, KeyIdMethod, KeyPair, PublicKeyData,
    SignatureAlgorithm, SigningKey,
};
use rustls::{RootCertStore, SignatureScheme, pki_types::UnixTime, server::WebPkiClientVerifier, sign::Signer};
use x509_cert::{
    der::{self, Any, Tag, Tagged},
    ext::pkix::SubjectKeyIdentifier,
};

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
    has_key_id: bool,
    roots: RootCertStore,
}

impl CaSigner {
    pub fn load(certificate: &Path, key: &Path) -> Result<Self, FileError> {
        let pair = certified_key(certificate, key)?;
        let der = pair.end_entity_cert().map_err(|error| FileError::new(certificate, error))?;
        let facts = CaFields::read(der).map_err(|error| FileError::new(certificate, error.to_string()))?;
        let mut roots = RootCertStore::empty();
        roots.add(der.clone()).map_err(|error| FileError::new(certificate, error))?;
        let choice =
            SCHEMES.iter().find_map(|(scheme, algorithm)| Some((pair.key.choose_scheme(&[*scheme])?, *algorithm)));
        let (signer, algorithm) = choice.ok_or_else(|| FileError::new(key, "this kind of key cannot sign"))?;
        let mut params = CertificateParams::default();
        let has_key_id = facts.key_id.is_some();
        params.distinguished_name = facts.subject;
        params.key_identifier_method = KeyIdMethod::PreSpecified(facts.key_id.unwrap_or_default());
        Ok(Self { issuer: Issuer::new(params, Key { signer, algorithm, public: facts.public_key }), has_key_id, roots })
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

/// What the certificates that a CA signs repeat from its own (RFC 5280, section 4.1).
struct CaFields {
    subject: DistinguishedName,
    public_key: Vec<u8>,
    key_id: Option<Vec<u8>>,
}

impl CaFields {
    fn read(certificate: &[u8]) -> der::Result<Self> {
        let body = parse(certificate)?;
        let mut subject = DistinguishedName::new();
        for part in body.subject.0.iter().flat_map(|parts| parts.0.iter()) {
            let kind = DnType::from_oid(&part.oid.arcs().map(u64::from).collect::<Vec<_>>());
            subject.push(kind, text(&part.value).ok_or(part.value.tag().value_error())?);
        }
        Ok(Self {
            subject,
            public_key: body.subject_public_key_info.subject_public_key.raw_bytes().to_vec(),
            key_id: body.get::<SubjectKeyIdentifier>()?.map(|(_, id)| id.0.into_bytes()),
        })
    }
}

/// Names are compared byte by byte, so the kind of string has to be kept.
fn text(value: &Any) -> Option<DnValue> {
    let text = str::from_utf8(value.value()).ok()?;
    match value.tag() {
        Tag::Utf8String => Some(DnValue::Utf8String(text.into())),
        Tag::PrintableString => text.try_into().ok().map(DnValue::PrintableString),
        Tag::Ia5String => text.try_into().ok().map(DnValue::Ia5String),
        _ => None,
    }
}

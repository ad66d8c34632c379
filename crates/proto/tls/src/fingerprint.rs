//! The fingerprint of a public key.

use std::{fmt, str::FromStr};

use ring::digest::{SHA256, digest};
use rustls::{pki_types::CertificateDer, server::ParsedCertificate};

const PREFIX: &str = "sha256:";

/// The SHA-256 of a SubjectPublicKeyInfo, so it is the same for every certificate of one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a fingerprint is {PREFIX} and 64 hexadecimal digits; check that the whole line was copied")]
pub struct NotAFingerprint;

impl Fingerprint {
    pub(crate) fn of_key(key: &impl rcgen::PublicKeyData) -> Self {
        Self::of(&key.subject_public_key_info())
    }

    pub(crate) fn of_certificate(certificate: &CertificateDer<'_>) -> Option<Self> {
        Some(Self::of(&ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info()))
    }

    fn of(info: &[u8]) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, info).as_ref());
        Self(bytes)
    }

    /// Without the prefix, it just fits in a part of a certificate's name.
    pub(crate) fn digits(self) -> String {
        hex::encode(self.0)
    }

    pub(crate) fn from_digits(digits: &[u8]) -> Option<Self> {
        Some(Self(hex::decode(digits).ok()?.try_into().ok()?))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.digits())
    }
}

impl FromStr for Fingerprint {
    type Err = NotAFingerprint;

    fn from_str(text: &str) -> Result<Self, NotAFingerprint> {
        text.trim().strip_prefix(PREFIX).and_then(|digits| Self::from_digits(digits.as_bytes())).ok_or(NotAFingerprint)
    }
}

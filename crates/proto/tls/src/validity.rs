//! The validity period of the certificates in a file. The time comes from the caller.

use std::{
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use x509_parser::time::ASN1Time;

use crate::{FileError, certificates, credentials::parse};

/// A certificate is expiring soon for this long, or for the last third of its lifetime if that is shorter.
const EXPIRY_WARNING: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Validity {
    /// What names the file in the configuration, such as `tls.cert_file`.
    pub setting: &'static str,
    path: PathBuf,
    from: ASN1Time,
    until: ASN1Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValidityStatus {
    Valid,
    ExpiringSoon,
    /// It has expired, or is not yet valid.
    Invalid,
}

impl Validity {
    /// A chain expires with the certificate in it that expires first.
    pub fn of_chain(setting: &'static str, path: &Path) -> Result<Option<Self>, FileError> {
        Ok(Self::all(setting, path)?.min_by_key(|one| one.until))
    }

    /// A file of CAs may keep old ones, so the one that expires last counts.
    pub fn of_ca_file(setting: &'static str, path: &Path) -> Result<Option<Self>, FileError> {
        Ok(Self::all(setting, path)?.max_by_key(|one| one.until))
    }

    /// Leaves out any that cannot be parsed here, which is no reason to refuse the file.
    fn all(setting: &'static str, path: &Path) -> Result<impl Iterator<Item = Self>, FileError> {
        Ok(certificates(path)?.into_iter().filter_map(move |certificate| {
            let validity = parse(&certificate).ok()?.tbs_certificate.validity;
            Some(Self { setting, path: path.to_owned(), from: validity.not_before, until: validity.not_after })
        }))
    }

    fn begins(&self) -> SystemTime {
        self.from.to_datetime().into()
    }

    /// Zero once it has expired.
    pub fn remaining(&self, now: SystemTime) -> Duration {
        SystemTime::from(self.until.to_datetime()).duration_since(now).unwrap_or_default()
    }

    pub fn status(&self, now: SystemTime) -> ValidityStatus {
        match self.remaining(now) {
            remaining if remaining.is_zero() || now < self.begins() => ValidityStatus::Invalid,
            remaining if remaining < EXPIRY_WARNING.min(self.remaining(self.begins()) / 3) => {
                ValidityStatus::ExpiringSoon
            }
            _ => ValidityStatus::Valid,
        }
    }

    /// A sentence for an operator.
    pub fn describe(&self, now: SystemTime) -> String {
        let Self { setting, path, from, until } = self;
        let (from, until) = (rfc3339(*from), rfc3339(*until));
        let what = match self.remaining(now) {
            Duration::ZERO => format!("expired at {until}"),
            _ if now < self.begins() => format!("is not valid before {from}"),
            _ => format!("expires at {until}"),
        };
        format!("the certificate in {path:?} (`{setting}`) {what}")
    }
}

fn rfc3339(time: ASN1Time) -> String {
    let time = time.to_datetime().to_utc();
    format!("{}T{:02}:{:02}:{:02}Z", time.date(), time.hour(), time.minute(), time.second())
}

//! What a certificate says about itself, for people to read. Nothing is verified.

use std::{net::IpAddr, path::Path};

use rustls::pki_types::{CertificateDer, pem::PemObject};
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use crate::{FileError, certificates, credentials::parse};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CertificateInfo {
    /// In decimal.
    pub serial: String,
    /// The issuer's common name.
    pub issuer: String,
    /// The distinguished name, most specific part first.
    pub subject: String,
    /// In seconds since 1970.
    pub not_before: i64,
    pub not_after: i64,
    pub is_ca: bool,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// The only DNS zones that a CA may sign for. Empty for all.
    pub permitted_domains: Vec<String>,
}

impl CertificateInfo {
    /// Of the file's first certificate.
    pub fn of_file(path: &Path) -> Result<Self, FileError> {
        let all = certificates(path)?;
        Ok(Self::of(&parse(&all[0]).map_err(|error| FileError::new(path, error))?))
    }

    /// Of the text's first certificate.
    pub fn of_pem(text: &str) -> Option<Self> {
        let certificate = CertificateDer::from_pem_slice(text.as_bytes()).ok()?;
        Some(Self::of(&parse(&certificate).ok()?))
    }

    fn of(certificate: &X509Certificate<'_>) -> Self {
        let names = certificate.subject_alternative_name().ok().flatten();
        let names = names.map_or(&[][..], |names| &names.value.general_names);
        let constraints = certificate.name_constraints().ok().flatten();
        let permitted = constraints.iter().flat_map(|it| it.value.permitted_subtrees.iter().flatten());
        let issuer = certificate.issuer().iter_common_name().find_map(|name| name.as_str().ok());
        let mut subject: Vec<_> = certificate.subject().iter_attributes().map(name_part).collect();
        subject.reverse();
        Self {
            serial: certificate.tbs_certificate.serial.to_string(),
            issuer: issuer.unwrap_or_default().to_owned(),
            subject: subject.join(","),
            not_before: certificate.validity().not_before.timestamp(),
            not_after: certificate.validity().not_after.timestamp(),
            is_ca: certificate.is_ca(),
            dns_names: names.iter().filter_map(dns_name).collect(),
            addresses: names.iter().filter_map(address).collect(),
            permitted_domains: permitted.filter_map(|subtree| dns_name(&subtree.base)).collect(),
        }
    }
}

/// Such as `CN=server.global.nomad`.
fn name_part(part: &x509_parser::x509::AttributeTypeAndValue<'_>) -> String {
    let oid = part.attr_type().to_id_string();
    let kind = match oid.as_str() {
        "2.5.4.3" => "CN",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "STREET",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "2.5.4.17" => "POSTALCODE",
        other => other,
    };
    match part.as_str() {
        Ok(text) => format!("{kind}={text}"),
        Err(_) => format!("{kind}=#{}", hex::encode(part.as_slice())),
    }
}

fn dns_name(name: &GeneralName<'_>) -> Option<String> {
    if let GeneralName::DNSName(name) = name { Some((*name).to_owned()) } else { None }
}

fn address(name: &GeneralName<'_>) -> Option<IpAddr> {
    let GeneralName::IPAddress(bytes) = *name else { return None };
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

//! Makes certificates, each with a new P-256 key, under the names that Nomad's agents look for.

use std::{
    net::{IpAddr, Ipv4Addr},
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, GeneralSubtree, IsCa,
    KeyPair, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::pki_types::DnsName;

use crate::CaSigner;

/// A certificate is valid from this long before it was made, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error("{0:?} is not a DNS name")]
    Name(String),
    #[error("cannot make the certificate")]
    Failed(#[from] rcgen::Error),
    #[error("the authority cannot vouch for this certificate: it has expired, or does not allow these names")]
    Unverifiable(#[source] rustls::Error),
}

/// Both in PEM.
pub struct IssuedCertificate {
    pub certificate: String,
    pub key: String,
}

/// The role of a certificate's holder in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CertificateRole {
    Server,
    Client,
    Cli,
}

impl CertificateRole {
    /// The last label of the names that agents check.
    pub const DOMAIN: &str = "nomad";

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Client => "client",
            Self::Cli => "cli",
        }
    }

    /// Such as `server.global.nomad`.
    pub fn name(self, region: &str, domain: &str) -> String {
        format!("{}.{region}.{domain}", self.as_str())
    }
}

/// An empty part of the name is left out.
#[derive(Debug, Clone, Default)]
pub struct CaSpec {
    pub common_name: String,
    pub country: String,
    pub province: String,
    pub locality: String,
    pub street_address: String,
    pub postal_code: String,
    pub organization: String,
    pub organizational_unit: String,
    pub days: u16,
    /// The only DNS zones that it may sign for. Empty for all.
    pub permitted_domains: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct CertificateSpec {
    pub role: CertificateRole,
    pub region: String,
    pub domain: String,
    pub more_names: Vec<String>,
    pub more_addresses: Vec<IpAddr>,
    pub days: u16,
}

/// rcgen's own default is another curve.
pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn valid_for(days: u16) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::default();
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + Duration::from_secs(u64::from(days) * 86_400);
    params.distinguished_name = DistinguishedName::new();
    params
}

fn checked(name: &str) -> Result<&str, IssueError> {
    let is_valid = DnsName::try_from(name.strip_prefix("*.").unwrap_or(name)).is_ok();
    if is_valid { Ok(name) } else { Err(IssueError::Name(name.to_owned())) }
}

pub fn create_ca(spec: &CaSpec) -> Result<IssuedCertificate, IssueError> {
    let mut params = valid_for(spec.days);
    let parts = [
        (DnType::CountryName, &spec.country),
        (DnType::StateOrProvinceName, &spec.province),
        (DnType::LocalityName, &spec.locality),
        (DnType::from_oid(&[2, 5, 4, 9]), &spec.street_address),
        (DnType::from_oid(&[2, 5, 4, 17]), &spec.postal_code),
        (DnType::OrganizationName, &spec.organization),
        (DnType::OrganizationalUnitName, &spec.organizational_unit),
        (DnType::CommonName, &spec.common_name),
    ];
    for (kind, text) in parts.into_iter().filter(|(_, text)| !text.is_empty()) {
        params.distinguished_name.push(kind, text.as_str());
    }
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    if !spec.permitted_domains.is_empty() {
        let zones = spec.permitted_domains.iter().map(|zone| Ok(GeneralSubtree::DnsName(checked(zone)?.into())));
        let permitted_subtrees = zones.collect::<Result<_, IssueError>>()?;
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    }
    let key = new_key()?;
    Ok(IssuedCertificate { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

impl CaSigner {
    /// Fails rather than issue a certificate that would not verify at this moment.
    pub fn issue(&self, spec: &CertificateSpec) -> Result<IssuedCertificate, IssueError> {
        let mut params = valid_for(spec.days);
        let own = spec.role.name(&spec.region, &spec.domain);
        for name in [own.as_str(), "localhost"].into_iter().chain(spec.more_names.iter().map(String::as_str)) {
            params.subject_alt_names.push(SanType::DnsName(checked(name)?.try_into()?));
        }
        let loopback = (spec.role != CertificateRole::Cli).then_some(IpAddr::from(Ipv4Addr::LOCALHOST));
        params.subject_alt_names.extend(loopback.iter().chain(&spec.more_addresses).copied().map(SanType::IpAddress));
        params.distinguished_name.push(DnType::CommonName, own);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        // A command line's certificate has the name `localhost` too, and must not pass for an agent there.
        params
            .extended_key_usages
            .extend((spec.role != CertificateRole::Cli).then_some(ExtendedKeyUsagePurpose::ServerAuth));
        let key = new_key()?;
        Ok(IssuedCertificate { certificate: self.sign(params, &key)?.pem(), key: key.serialize_pem() })
    }
}

//! The CAs as a server holds them.
//!
//! Each CA's key is certified by the one before it. So whoever trusts any of them can follow the chain to a
//! certificate of the newest, and a rotation cuts off nobody.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, date_time_ymd,
};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, DnsName},
};

use super::{SERVER_NAME, node::RawKey, peer::NODE_SUFFIX};
use crate::{
    Acceptor, CertificateRole, ClientCertificate, Connector, Credentials, Fingerprint, IssueError, issue::new_key,
};

/// A certificate is valid from this long before it was made, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::from_secs(86_400);

/// Both in DER.
pub struct NewCa {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    pub fingerprint: Fingerprint,
}

impl NewCa {
    pub fn generate() -> Result<Self, IssueError> {
        let key = new_key()?;
        let certificate = ca_params(&key)?.self_signed(&key)?.der().to_vec();
        Ok(Self { certificate, key: key.serialize_der(), fingerprint: Fingerprint::of_key(&key) })
    }
}

pub struct Signer {
    issuer: Issuer<'static, KeyPair>,
    /// From the newest CA back to the oldest.
    chain: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    region: String,
}

/// What a server presents and verifies on its link's port.
#[derive(Debug, Clone)]
pub struct ServerCredentials {
    /// It also accepts a machine that has no certificate yet. [`super::Peer`] identifies the peer.
    pub acceptor: Acceptor,
    pub connector: Connector,
}

impl Signer {
    /// Takes each CA's certificate and key, oldest first.
    pub fn open(cas: Vec<(Vec<u8>, Vec<u8>)>, region: &str) -> Result<Self, IssueError> {
        let (mut issuer, mut chain, mut roots) = (None, Vec::new(), RootCertStore::empty());
        for (certificate, key) in cas {
            let (own, key) = (CertificateDer::from(certificate), KeyPair::try_from(key)?);
            roots.add(own.clone()).map_err(IssueError::Unverifiable)?;
            let params = ca_params(&key)?;
            chain.push(match &issuer {
                Some(earlier) => params.signed_by(&key, earlier)?.into(),
                None => own,
            });
            issuer = Some(Issuer::new(params, key));
        }
        chain.reverse();
        let issuer = issuer.ok_or(IssueError::Unverifiable(rustls::Error::NoCertificatesPresented))?;
        Ok(Self { issuer, chain, roots: roots.into(), region: region.to_owned() })
    }

    /// The chain of a node's certificate, in DER.
    pub fn certify_node(&self, id: &str, public_key: &[u8], lifetime: Duration) -> Result<Vec<Vec<u8>>, IssueError> {
        let own = format!("{id}{NODE_SUFFIX}");
        let mut params = leaf_params(&own, [CertificateRole::Client.name(&self.region, CertificateRole::DOMAIN)])?;
        set_lifetime(&mut params, lifetime);
        Ok(self.sign(&params, &RawKey(public_key))?.into_iter().map(|it| it.to_vec()).collect())
    }

    /// The certificate never expires, so a wrong clock cannot cut a machine off from its server. Its key never leaves
    /// this process, which holds the CA's key too.
    pub fn for_link(&self) -> Result<ServerCredentials, IssueError> {
        let credentials = self.certify_self(&leaf_params(SERVER_NAME, [])?)?.without_tls12();
        Ok(ServerCredentials {
            acceptor: Acceptor::new(&credentials, ClientCertificate::Optional).map_err(IssueError::Unverifiable)?,
            connector: Connector::new(&credentials, Some(SERVER_NAME)).map_err(IssueError::Unverifiable)?,
        })
    }

    /// `hosts` are the server's names and addresses.
    pub fn for_api(&self, hosts: &[String], lifetime: Duration) -> Result<Acceptor, IssueError> {
        let usual = [
            CertificateRole::Server.name(&self.region, CertificateRole::DOMAIN),
            "localhost".into(),
            "127.0.0.1".into(),
            "::1".into(),
        ];
        let mut params = leaf_params(SERVER_NAME, usual.into_iter().chain(hosts.iter().cloned()))?;
        set_lifetime(&mut params, lifetime);
        Acceptor::new(&self.certify_self(&params)?, ClientCertificate::NotAsked).map_err(IssueError::Unverifiable)
    }

    fn certify_self(&self, params: &CertificateParams) -> Result<Credentials, IssueError> {
        let key = new_key()?;
        Credentials::new(self.roots.clone(), self.sign(params, &key)?, key.into()).map_err(IssueError::Unverifiable)
    }

    fn sign(
        &self,
        params: &CertificateParams,
        key: &impl PublicKeyData,
    ) -> Result<Vec<CertificateDer<'static>>, IssueError> {
        let leaf = params.signed_by(key, &self.issuer)?.into();
        Ok([leaf].into_iter().chain(self.chain.iter().cloned()).collect())
    }
}

/// Valid at any time.
fn params(common_name: &str) -> Result<CertificateParams, IssueError> {
    let mut serial = [0; 16];
    SystemRandom::new().fill(&mut serial).map_err(|_| rcgen::Error::RingUnspecified)?;
    let mut params = CertificateParams::default();
    params.serial_number = Some(serial.to_vec().into());
    (params.not_before, params.not_after) = (date_time_ymd(1970, 1, 1), date_time_ymd(9999, 12, 31));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// Its name holds its fingerprint, so that each certificate tells which CA has signed it.
fn ca_params(key: &KeyPair) -> Result<CertificateParams, IssueError> {
    let mut params = params("Tarpan cluster CA")?;
    params.distinguished_name.push(DnType::OrganizationalUnitName, Fingerprint::of_key(key).digits());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Leaves out a name that a certificate cannot hold, since nobody can dial it either.
fn leaf_params(own: &str, more: impl IntoIterator<Item = String>) -> Result<CertificateParams, IssueError> {
    let mut params = params(own)?;
    for name in [own.to_owned()].into_iter().chain(more) {
        let entry = match name.parse::<IpAddr>() {
            Ok(address) => SanType::IpAddress(address),
            Err(_) if DnsName::try_from(name.as_str()).is_ok() => SanType::DnsName(name.try_into()?),
            Err(_) => continue,
        };
        if !params.subject_alt_names.contains(&entry) {
            params.subject_alt_names.push(entry);
        }
    }
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
    Ok(params)
}

fn set_lifetime(params: &mut CertificateParams, lifetime: Duration) {
    let (epoch, now) = (date_time_ymd(1970, 1, 1), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    (params.not_before, params.not_after) = (epoch + now.saturating_sub(CLOCK_SKEW), epoch + now + lifetime);
}

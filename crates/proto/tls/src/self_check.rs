//! Whether other agents would accept an agent's certificate on the link, if they are configured as it is.

use rustls::{
    client::{danger::ServerCertVerifier, verify_server_name},
    pki_types::{ServerName, UnixTime},
    server::{ParsedCertificate, WebPkiClientVerifier},
};

use crate::{CertificateRole, Credentials, ExpectedName, Trust, client::Verifier};

impl Credentials {
    /// Makes the checks that the other end of a link makes. Names are checked only with a `region`.
    pub(crate) fn check_for(&self, role: CertificateRole, region: Option<&str>) -> Result<(), rustls::Error> {
        let (leaf, rest) = self.chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let general = |error: &dyn std::fmt::Display| rustls::Error::General(error.to_string());
        if role == CertificateRole::Server {
            let host = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
            let verifier = Verifier::new(Trust::Roots(self.roots.clone()), ExpectedName::Any);
            verifier.verify_server_cert(leaf, rest, &host, &[], UnixTime::now())?;
        } else {
            let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), crate::provider()).build();
            verifier.map_err(|error| general(&error))?.verify_client_cert(leaf, rest, UnixTime::now())?;
        }
        let Some(region) = region else { return Ok(()) };
        let is_named = |role: CertificateRole| {
            let name =
                ServerName::try_from(role.name(region, CertificateRole::DOMAIN)).map_err(|error| general(&error))?;
            verify_server_name(&ParsedCertificate::try_from(leaf)?, &name)
        };
        is_named(CertificateRole::Server).or_else(|_| is_named(role))
    }
}

//! Handshakes between certificates that were made here.

use std::path::PathBuf;

use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{accept::peer_is_named, *};

struct Cluster(TempDir);

impl Cluster {
    fn new(permitted_domains: &[&str]) -> Self {
        let cluster = Self(TempDir::new().unwrap());
        let permitted_domains = permitted_domains.iter().map(|&zone| zone.into()).collect();
        let spec = CaSpec { common_name: "Tést".into(), days: 1, permitted_domains, ..Default::default() };
        cluster.save("ca", &create_ca(&spec).unwrap());
        cluster
    }

    fn files(&self, name: &str) -> [PathBuf; 2] {
        ["pem", "key"].map(|extension| self.0.path().join(format!("{name}.{extension}")))
    }

    /// As an editor on Windows would.
    fn save(&self, name: &str, issued: &IssuedCertificate) {
        for (path, text) in self.files(name).iter().zip([&issued.certificate, &issued.key]) {
            std::fs::write(path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
    }

    fn issue(&self, role: CertificateRole, domain: &str) -> Result<IssuedCertificate, IssueError> {
        let [certificate, key] = self.files("ca");
        let (region, domain) = ("global".into(), domain.into());
        let spec = CertificateSpec { role, region, domain, more_names: vec![], more_addresses: vec![], days: 1 };
        CaSigner::load(&certificate, &key).unwrap().issue(&spec)
    }

    fn credentials(&self, role: CertificateRole, trusting: &Cluster) -> Credentials {
        self.save(role.as_str(), &self.issue(role, CertificateRole::DOMAIN).unwrap());
        let [certificate, key] = self.files(role.as_str());
        Credentials::load(Some(&trusting.files("ca")[0]), &certificate, &key).unwrap()
    }
}

/// The listener's socket, if the handshake succeeds at both ends.
async fn handshake(listening: &Credentials, dialling: &Credentials, server_name: Option<&str>) -> Option<Socket> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, connector) =
        (listener.local_addr().unwrap().to_string(), Connector::new(dialling, server_name).unwrap());
    let acceptor = Acceptor::new(listening, ClientCertificate::Required).unwrap();
    let accepting = async { acceptor.accept(listener.accept().await.unwrap().0).await };
    let (accepted, dialled) = tokio::join!(accepting, dial(&address, Some(&connector)));
    dialled.ok().and(accepted.ok())
}

async fn connects(acceptor: &Acceptor, trust: Trust, host: &'static str) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(ClientTls::new(trust).build().unwrap()));
    let accepting = async { acceptor.accept(listener.accept().await.unwrap().0).await };
    let (_accepted, connected) = tokio::join!(accepting, connector.connect(host.try_into().unwrap(), stream));
    connected.is_ok()
}

#[tokio::test]
async fn each_end_takes_only_the_right_certificate() {
    let (ours, theirs) = (Cluster::new(&[]), Cluster::new(&[]));
    let [server, client, cli] = [CertificateRole::Server, CertificateRole::Client, CertificateRole::Cli]
        .map(|role| ours.credentials(role, &ours));
    let name = Some("server.global.nomad");

    assert!(peer_is_named(&handshake(&server, &client, name).await.unwrap(), "client.global.nomad"));
    assert!(!peer_is_named(&handshake(&server, &cli, name).await.unwrap(), "client.global.nomad"));
    assert!(handshake(&client, &client, name).await.is_none(), "a client passed for a server");
    assert!(handshake(&client, &client, None).await.is_some());
    assert!(handshake(&server, &theirs.credentials(CertificateRole::Client, &ours), None).await.is_none());
    assert!(handshake(&theirs.credentials(CertificateRole::Server, &ours), &client, None).await.is_none());
}

#[tokio::test]
async fn a_client_verifies_the_ca_and_the_host_unless_it_trusts_anyone() {
    let (ours, theirs) = (Cluster::new(&[]), Cluster::new(&[]));
    let acceptor =
        Acceptor::new(&ours.credentials(CertificateRole::Server, &ours), ClientCertificate::NotAsked).unwrap();
    let ca_of = |cluster: &Cluster| Trust::from_files([&cluster.files("ca")[0]]).unwrap();
    for (trust, host, is_accepted) in [
        (ca_of(&ours), "localhost", true),
        (ca_of(&ours), "other.test", false),
        (ca_of(&theirs), "localhost", false),
        (Trust::System, "localhost", false),
        (Trust::Anyone, "other.test", true),
    ] {
        assert_eq!(connects(&acceptor, trust.clone(), host).await, is_accepted, "{host} with {trust:?}");
    }
}

#[tokio::test]
async fn a_server_must_hold_its_certificates_key_unless_nothing_is_verified() {
    let cluster = Cluster::new(&[]);
    let mut credentials = cluster.credentials(CertificateRole::Server, &cluster);
    let [certificate, key] = cluster.files("ca");
    let other_key = certified_key(&certificate, &key).unwrap().key;
    credentials.own = Arc::new(rustls::sign::CertifiedKey::new(credentials.chain.clone(), other_key).into());
    let acceptor = Acceptor::new(&credentials, ClientCertificate::NotAsked).unwrap();
    assert!(!connects(&acceptor, Trust::Anyone, "localhost").await);
    assert!(connects(&acceptor, Trust::Unverified, "localhost").await);
}

#[test]
fn unusable_names_and_keys_are_refused_at_once() {
    let cluster = Cluster::new(&["nomad", "localhost"]);
    assert!(matches!(cluster.issue(CertificateRole::Server, "other"), Err(IssueError::Unverifiable(_))));
    assert!(matches!(cluster.issue(CertificateRole::Server, "a b"), Err(IssueError::Name(_))));
    cluster.credentials(CertificateRole::Server, &cluster);
    let error = Credentials::load(None, &cluster.files("server")[0], &cluster.files("ca")[1]).unwrap_err();
    assert!(error.to_string().contains("it is not the key of"), "{error}");
}

#[test]
fn a_certificate_is_expiring_soon_for_a_month_or_a_third_of_its_lifetime() {
    let (cluster, now) = (Cluster::new(&[]), std::time::SystemTime::now());
    let standings = |days, hours_ahead: [u64; 3]| {
        cluster.save("ca", &create_ca(&CaSpec { days, ..Default::default() }).unwrap());
        let validity = Validity::of_chain("file", &cluster.files("ca")[0]).unwrap().unwrap();
        assert_eq!(validity.status(now - std::time::Duration::from_secs(3600)), ValidityStatus::Invalid);
        hours_ahead.map(|hours| validity.status(now + std::time::Duration::from_secs(hours * 3600)))
    };
    let in_turn = [ValidityStatus::Valid, ValidityStatus::ExpiringSoon, ValidityStatus::Invalid];
    assert_eq!(standings(365, [334 * 24, 336 * 24, 366 * 24]), in_turn);
    assert_eq!(standings(3, [47, 49, 73]), in_turn);
}

#[test]
fn validity_is_described_in_rfc_3339() {
    let (cluster, key) = (Cluster::new(&[]), issue::new_key().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.not_before = rcgen::date_time_ymd(2001, 2, 3) + std::time::Duration::from_secs(3723);
    params.not_after = rcgen::date_time_ymd(9999, 12, 31);
    let certificate = params.self_signed(&key).unwrap().pem();
    cluster.save("ca", &IssuedCertificate { certificate, key: key.serialize_pem() });
    let validity = Validity::of_chain("file", &cluster.files("ca")[0]).unwrap().unwrap();
    assert!(validity.describe(std::time::SystemTime::UNIX_EPOCH).ends_with("not valid before 2001-02-03T01:02:03Z"));
    assert!(validity.describe(std::time::SystemTime::now()).ends_with("expires at 9999-12-31T00:00:00Z"));
}

#[test]
fn a_ca_signs_whatever_string_types_its_name_has() {
    let (cluster, key) = (Cluster::new(&[]), issue::new_key().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let name = &mut params.distinguished_name;
    name.push(rcgen::DnType::CountryName, rcgen::DnValue::PrintableString("US".try_into().unwrap()));
    name.push(rcgen::DnType::OrganizationName, rcgen::DnValue::BmpString("Tést".try_into().unwrap()));
    let certificate = params.self_signed(&key).unwrap().pem();
    cluster.save("ca", &IssuedCertificate { certificate, key: key.serialize_pem() });
    let server = cluster.credentials(CertificateRole::Server, &cluster);
    server.check_for(CertificateRole::Server, Some("global")).unwrap();
}

#[test]
fn a_trusted_self_signed_certificate_may_be_the_servers_own_while_it_is_valid() {
    let self_signed = |last_year| {
        let mut params = rcgen::CertificateParams::new(["own.test".to_owned()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().der().clone()
    };
    let [own, namesake, expired] = [3000, 3000, 2001].map(self_signed);
    for (trusted, presented, host, is_accepted) in [
        (&own, &own, "own.test", true),
        (&own, &own, "other.test", false),
        (&own, &namesake, "own.test", false),
        (&expired, &expired, "own.test", false),
    ] {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(trusted.clone()).unwrap();
        let (verifier, now) =
            (ClientTls::new(Trust::Roots(roots.into())).into_verifier(), rustls::pki_types::UnixTime::now());
        let outcome = verifier.verify_server_cert(presented, &[], &host.try_into().unwrap(), &[], now);
        assert_eq!(outcome.is_ok(), is_accepted, "{host}: {outcome:?}");
    }
}

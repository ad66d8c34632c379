//! Certificates that are near their end, past it, or not the cluster's.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::Value;
use tarpan_testkit::{Scratch, Signal};

use super::validate::validate;
use crate::harness::Agent;

const DAY: u64 = 86_400;

/// A CA that can make what `tarpan tls` will not.
pub(super) struct Pki {
    folder: Scratch,
    issuer: Issuer<'static, KeyPair>,
}

impl Pki {
    pub fn new() -> Pki {
        let (folder, key, mut params) = (Scratch::new(), KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "CA");
        folder.write("ca.pem", params.self_signed(&key).unwrap().pem());
        Pki { folder, issuer: Issuer::new(params, key) }
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.pem")
    }

    /// Writes a certificate for a year that began `age` days ago, and its key.
    pub fn issue(&self, part: &str, age: u64) -> [PathBuf; 2] {
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new([format!("{part}.global.nomad")]).unwrap());
        let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap();
        params.not_before = now - Duration::from_secs(age * DAY);
        params.not_after = params.not_before + Duration::from_secs(365 * DAY);
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        [("pem", certificate.pem()), ("key", key.serialize_pem())]
            .map(|(kind, text)| self.folder.write(format!("{part}.{kind}"), text))
    }

    fn config(&self, [certificate, key]: [PathBuf; 2]) -> String {
        let files = format!("ca_file = {:?}\ncert_file = {certificate:?}\nkey_file = {key:?}", self.ca_file());
        format!("tls {{\nrpc = true\nverify_server_hostname = true\n{files}\n}}")
    }
}

/// The status and message of its health, and the whole days that its certificate has left.
fn health_and_days_left(agent: &Agent) -> (u16, String, u64) {
    let health = agent.request("GET", "/v1/agent/health", "");
    let message = serde_json::from_str::<Value>(&health.body).unwrap()["server"]["message"].as_str().unwrap().into();
    let metrics = agent.request("GET", "/v1/metrics?format=prometheus", "").body;
    let series = "tarpan_certificate_remaining_seconds{setting=\"tls.cert_file\"} ";
    let seconds: u64 = metrics.lines().find_map(|line| line.strip_prefix(series)).expect(series).parse().unwrap();
    (health.status, message, seconds / DAY)
}

#[test]
fn the_end_of_a_certificate_shows_in_health_metrics_and_validation() {
    let pki = Pki::new();
    let mut agent = Agent::setup().server_only().config(&pki.config(pki.issue("server", 355))).start();
    let (status, message, days) = health_and_days_left(&agent);
    assert!(status == 200 && message.contains("`tls.cert_file`) expires at") && days == 9, "{message}, {days}");
    assert!(validate(&agent).success().contains("expires at"));

    pki.issue("server", 400);
    assert!(validate(&agent).exits(1).contains("expired at"));
    agent.process().signal(Signal::HUP);
    agent.process().wait_for_output("the old certificates stay in use");
    assert_eq!(health_and_days_left(&agent).2, 9);

    // An agent that must start all the same does, and says what is wrong.
    agent.kill();
    agent.restart();
    let (status, message, days) = health_and_days_left(&agent);
    assert!(status == 500 && message.contains("expired at") && days == 0, "{message}");

    pki.issue("server", 1);
    agent.process().signal(Signal::HUP);
    agent.process().wait_for_output("read the certificates again");
    assert_eq!(health_and_days_left(&agent), (200, "ok".into(), 363));
}

#[test]
fn a_certificate_that_other_agents_would_refuse_fails_validation() {
    let (ours, theirs) = (Pki::new(), Pki::new());
    for (role, files, verdict) in [
        ("server", ours.issue("server", 1), "is valid"),
        ("client", ours.issue("client", 1), "is valid"),
        ("server", ours.issue("client", 1), "would not take it as a server's"),
        ("client", ours.issue("cli", 1), "would not take it as a client's"),
        ("server", theirs.issue("server", 1), "would not take it as a server's"),
    ] {
        let server = Agent::setup().server_only().prepare();
        let setup = if role == "server" { Agent::setup() } else { Agent::setup().client_of(&server) };
        let told = validate(&setup.config(&ours.config(files)).prepare()).exits((verdict != "is valid").into());
        assert!(told.contains(verdict), "{told}");
    }
}

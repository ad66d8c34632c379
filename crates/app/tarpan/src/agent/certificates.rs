//! Loads an agent's certificates, and finds those that others would refuse.
//!
//! Such a certificate does not prevent a start: the clock may be what is wrong, and an agent that stays down loses its
//! tasks.

use std::time::SystemTime;

use anyhow::Result;
use tarpan_config::Config;
use tarpan_tls::{AgentTls, CertificateRole, Validity, ValidityStatus};

pub struct Certificates {
    pub tls: AgentTls,
    pub for_etcd: Vec<Validity>,
    /// Each is a sentence for an operator.
    pub unusable: Vec<String>,
    pub expiring: Vec<String>,
}

impl Certificates {
    pub fn load(config: &Config) -> Result<Certificates> {
        let tls = AgentTls::load(config.tls.as_ref(), &config.region)?;
        let mut for_etcd = Vec::new();
        if let Some(etcd) = config.server.as_ref().and_then(|server| server.etcd.as_ref()) {
            if let Some(path) = &etcd.ca_file {
                for_etcd.extend(Validity::of_ca_file("server.etcd.ca_file", path)?);
            }
            if let Some((certificate, key)) = &etcd.identity {
                tarpan_tls::certified_key(certificate, key)?;
                for_etcd.extend(Validity::of_chain("server.etcd.cert_file", certificate)?);
            }
        }
        let (all, now) = ([tls.validity(), for_etcd.clone()].concat(), SystemTime::now());
        let that_are =
            |standing| all.iter().filter(|it| it.status(now) == standing).map(|it| it.describe(now)).collect();
        let (mut unusable, expiring): (Vec<_>, _) =
            (that_are(ValidityStatus::Invalid), that_are(ValidityStatus::ExpiringSoon));
        if unusable.is_empty() {
            let part = if config.server.is_some() { CertificateRole::Server } else { CertificateRole::Client };
            unusable.extend(tls.check_link(part).err().map(|error| error.to_string()));
        }
        Ok(Certificates { tls, for_etcd, unusable, expiring })
    }

    pub fn log_findings(&self) {
        self.unusable.iter().for_each(|finding| tracing::error!("{finding}"));
        self.expiring.iter().for_each(|finding| tracing::warn!("{finding}"));
    }
}

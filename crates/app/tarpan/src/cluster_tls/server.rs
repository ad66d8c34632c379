//! A server's certificates. It signs them itself when they are first needed, and keeps them only in memory.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tarpan_config::Config;
use tarpan_control::{Control, LoadedCas};
use tarpan_tls::cluster::{ApiCertificates, Dial, IoFuture};
use tarpan_tls::{Acceptor, Socket, dial};

pub struct ServerTls {
    control: Control,
    hosts: Hosts,
    ttl: Duration,
    api: Mutex<Option<ApiCertificate>>,
}

struct ApiCertificate {
    acceptor: Acceptor,
    signed_by: Arc<LoadedCas>,
    signed_at: SystemTime,
}

/// The names and addresses by which the API is called.
pub struct Hosts {
    named: Vec<String>,
    /// It listens on all addresses of the machine.
    is_everywhere: bool,
}

pub fn hosts(config: &Config) -> Hosts {
    let host = |address: &String| match address.parse::<std::net::IpAddr>() {
        Ok(_) => address.clone(),
        Err(_) => address.rsplit_once(':').map_or(&**address, |(host, _)| host).trim_matches(['[', ']']).to_owned(),
    };
    let own = [config.http.advertised(), config.name.clone()];
    let bound = config.http.ips.iter().filter(|ip| !ip.is_unspecified()).map(ToString::to_string);
    Hosts {
        named: own.iter().chain(&config.api.allowed_hosts).map(host).chain(bound).collect(),
        is_everywhere: config.http.ips.iter().any(|ip| ip.is_unspecified()),
    }
}

impl Hosts {
    fn now(&self) -> Vec<String> {
        let interfaces = if self.is_everywhere { if_addrs::get_if_addrs().unwrap_or_default() } else { Vec::new() };
        self.named.iter().cloned().chain(interfaces.iter().map(|it| it.ip().to_string())).collect()
    }
}

impl ServerTls {
    pub fn new(control: Control, hosts: Hosts, ttl: Duration) -> Arc<Self> {
        Arc::new(Self { control, hosts, ttl, api: Mutex::default() })
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerTls")
    }
}

impl Dial for ServerTls {
    fn dial<'a>(&'a self, address: &'a str) -> IoFuture<'a, Socket> {
        Box::pin(async move {
            if self.is_plain() {
                return dial(address, None).await;
            }
            let authorities = self.control.loaded_cas().await.map_err(io::Error::other)?;
            dial(address, Some(&authorities.link.connector)).await
        })
    }
}

impl ApiCertificates for ServerTls {
    fn is_plain(&self) -> bool {
        !self.control.uses_own_ca()
    }

    fn acceptor(&self) -> IoFuture<'_, Acceptor> {
        Box::pin(async move {
            let authorities = self.control.loaded_cas().await.map_err(io::Error::other)?;
            let mut cached = self.api.lock();
            let is_good = |it: &&ApiCertificate| {
                Arc::ptr_eq(&it.signed_by, &authorities) && it.signed_at.elapsed().is_ok_and(|age| age < self.ttl / 3)
            };
            if let Some(good) = cached.as_ref().filter(is_good) {
                return Ok(good.acceptor.clone());
            }
            let acceptor = authorities.signer.for_api(&self.hosts.now(), self.ttl).map_err(io::Error::other)?;
            let new = ApiCertificate { acceptor, signed_by: authorities, signed_at: SystemTime::now() };
            Ok(cached.insert(new).acceptor.clone())
        })
    }
}

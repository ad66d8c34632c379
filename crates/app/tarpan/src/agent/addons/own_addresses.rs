//! Lists where the cluster's stores and this agent listen, so that hooks can be blocked from those addresses.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tarpan_addons::ClusterAddresses;
use tarpan_config::{Config, ServerConfig};
use tarpan_store::EtcdSettings;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A member may listen there without advertising it.
const USUAL_ETCD: [&str; 2] = ["localhost:2379", "localhost:2380"];
const MEMBERS_KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct OwnAddresses {
    configured: Vec<String>,
    etcd: Option<EtcdSettings>,
    /// Every member address that etcd has ever reported, and when it last answered.
    members: Mutex<(BTreeSet<String>, Option<Instant>)>,
}

impl OwnAddresses {
    pub fn of(config: &Config, server: &ServerConfig) -> Self {
        let dns = config.dns.iter().map(|dns| format!("localhost:{}", dns.port)).filter(|it| !it.ends_with(":53"));
        let mut configured: Vec<_> = config.rpc.addresses().map(|address| address.to_string()).chain(dns).collect();
        if let Some(etcd) = &server.etcd {
            configured.extend(etcd.endpoints.iter().map(|url| host_and_port(url)).chain(USUAL_ETCD.map(String::from)));
        }
        Self { configured, etcd: server.etcd.clone(), members: Mutex::default() }
    }
}

impl ClusterAddresses for OwnAddresses {
    fn list(&self) -> BoxFuture<'_, Vec<String>> {
        Box::pin(async move {
            let (members, answered) = &mut *self.members.lock().await;
            let is_stale = answered.is_none_or(|time| time.elapsed() > MEMBERS_KEPT_FOR);
            if let Some(etcd) = self.etcd.as_ref().filter(|_| is_stale) {
                match etcd.member_urls().await {
                    Ok(urls) => {
                        members.extend(urls.iter().map(|url| host_and_port(url)));
                        *answered = Some(Instant::now());
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot learn the ports of etcd's members, to close them to hooks")
                    }
                }
            }
            self.configured.iter().chain(&*members).cloned().collect()
        })
    }

    fn has_store(&self) -> bool {
        self.etcd.is_some()
    }
}

fn host_and_port(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rsplit_once(':') {
        Some((_, port)) if port.parse::<u16>().is_ok() => authority.to_owned(),
        _ => format!("{authority}:{}", if scheme == "https" { 443 } else { 80 }),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_url_without_a_port_has_its_schemes() {
        let found = ["http://a:2379/", "https://a", "http://[::1]"].map(super::host_and_port);
        assert_eq!(found, ["a:2379", "a:443", "[::1]:80"]);
    }
}

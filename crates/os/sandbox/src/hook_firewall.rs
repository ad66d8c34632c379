//! Keeps a server's hooks from the cluster's own ports.
//!
//! A hook shares the host's network, so the API's address and all outside services work as they do for any program. The
//! kernel knows its sockets by their group, which it cannot leave.
//!
//! Invariant: the table is written before each hook starts, and exists only while one runs.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use crate::nft::{self, FirewallError, braced, hook};

/// Neither Debian nor systemd gives these out, and they fit a container that has only 65,536 ids.
const GROUPS: RangeInclusive<u32> = 65_520..=65_533;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClosedPorts {
    pub on_every_address: BTreeSet<u16>,
    /// For a port that outside services have too.
    pub at: BTreeSet<SocketAddr>,
}

#[derive(Debug)]
pub struct HookFirewall {
    agent_id: u32,
    /// Each hook that runs holds a clone. The lock is held while the table changes.
    running: tokio::sync::Mutex<Arc<()>>,
}

impl HookFirewall {
    /// `None` if the agent is not root, or is told to leave the firewall alone.
    pub fn new(dir: &Path) -> Option<Self> {
        nft::is_enabled().then(|| Self { agent_id: nft::agent_id(dir), running: Default::default() })
    }

    /// The group that hooks must run in.
    pub fn group(&self) -> u32 {
        GROUPS.start() + self.agent_id % (GROUPS.end() - GROUPS.start() + 1)
    }

    /// Closes the ports for as long as `hook` takes. Cancel-safe, but then the table stays until the next hook ends.
    pub async fn around<T>(&self, ports: &ClosedPorts, hook: impl Future<Output = T>) -> Result<T, FirewallError> {
        let table = format!("tarpan_hooks_{:08x}", self.agent_id);
        let in_use = {
            let running = self.running.lock().await;
            nft::run(&self.script(&table, ports)).await?;
            Arc::clone(&running)
        };
        let outcome = hook.await;
        drop(in_use);
        let running = self.running.lock().await;
        if Arc::strong_count(&running) == 1
            && let Err(error) = nft::run(&nft::removal("inet", &table)).await
        {
            tracing::warn!(%error, "cannot remove the rules for hooks");
        }
        Ok(outcome)
    }

    fn script(&self, table: &str, ports: &ClosedPorts) -> String {
        let one = |address: &SocketAddr| match address.ip() {
            ip if ip.is_loopback() || ip.is_unspecified() => {
                format!("fib daddr type local th dport {}", address.port())
            }
            ip => format!("{} daddr {ip} th dport {}", if ip.is_ipv4() { "ip" } else { "ip6" }, address.port()),
        };
        let mut closed: Vec<_> = ports.at.iter().map(one).collect();
        if !ports.on_every_address.is_empty() {
            closed.push(format!("th dport {}", braced(&ports.on_every_address)));
        }
        let of_hook = format!("meta skgid {} meta l4proto {{ tcp, udp }}", self.group());
        let rules = || closed.iter().map(|closed| format!("{of_hook} {closed} reject"));
        // Before and after a port that is mapped, to a container say, is translated.
        let chains = hook("output", "filter", -110, rules()) + &hook("output", "filter", -90, rules());
        format!("{}table inet {table} {{\n{chains}}}\n", nft::removal("inet", table))
    }
}

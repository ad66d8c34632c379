//! Whether an agent could listen where its configuration says, once the agent that it replaces has stopped.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use tarpan_config::Config;

use crate::agent::running::{bind, cannot_listen};

/// `freed` are the ports of the agent that it replaces.
pub(super) fn check(config: &Config, freed: &BTreeSet<u16>) -> Vec<anyhow::Error> {
    let mut wanted: Vec<_> = config.http.addresses().map(|address| (address, "ports.http")).collect();
    if config.server.is_some() {
        wanted.extend(config.rpc.addresses().map(|address| (address, "ports.rpc")));
    }
    if let Some(dns) = config.dns.as_ref().filter(|dns| !dns.port_is_optional) {
        wanted.extend(dns.addresses.iter().map(|&ip| (SocketAddr::new(ip, dns.port), "dns.port")));
    }
    let try_one = |position: usize, address: SocketAddr, setting: &str| {
        if let Some((_, other)) = wanted[..position].iter().find(|(earlier, _)| overlap(*earlier, address)) {
            return Err(io::Error::other(format!("`{other}` takes it too")));
        }
        // A socket that is bound and does not listen does not block an agent that starts meanwhile.
        let outcome =
            bind(address).and_then(|_| if setting == "dns.port" { UdpSocket::bind(address).map(drop) } else { Ok(()) });
        match outcome {
            Err(error) if error.kind() != ErrorKind::AddrInUse => Err(error),
            Err(_) if !freed.contains(&address.port()) => {
                Err(io::Error::other(format!("it is in use, and not by an agent with {:?}", config.data_dir)))
            }
            _ => Ok(()),
        }
    };
    let failure = |(position, &(address, setting))| {
        Some(anyhow::Error::new(try_one(position, address, setting).err()?).context(cannot_listen(address, setting)))
    };
    wanted.iter().enumerate().filter_map(failure).collect()
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    a.port() != 0 && a.port() == b.port() && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}

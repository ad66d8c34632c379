//! Whether an agent could listen where its configuration says, once the agent that it replaces has stopped.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};

use tarpan_config::Config;

use crate::agent::running::{bind, cannot_listen};

/// The state of a listening TCP socket in `/proc/net/tcp`.
const LISTENING: &str = "0A";

/// `lock` is the file that a running agent with the same data directory has open.
pub(super) fn check(config: &Config, lock: &Path) -> Vec<anyhow::Error> {
    let mut wanted: Vec<_> = config.http.addresses().map(|address| (address, "ports.http")).collect();
    if config.server.is_some() {
        wanted.extend(config.rpc.addresses().map(|address| (address, "ports.rpc")));
    }
    if let Some(dns) = config.dns.as_ref().filter(|dns| !dns.port_is_optional) {
        wanted.extend(dns.addresses.iter().map(|&ip| (SocketAddr::new(ip, dns.port), "dns.port")));
    }
    let freed = ports_of_holder(lock);
    let try_one = |position: usize, address: SocketAddr, setting: &str| {
        if let Some((_, other)) = wanted[..position].iter().find(|(earlier, _)| overlap(*earlier, address)) {
            return Err(io::Error::other(format!("`{other}` takes it too")));
        }
        // A socket that is bound and does not listen is in the way of no agent that starts meanwhile.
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

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The TCP ports on which the process that has `file` open listens.
fn ports_of_holder(file: &Path) -> BTreeSet<u16> {
    let Ok(file) = file.canonicalize() else { return BTreeSet::new() };
    let open_files = |process: PathBuf| entries(process.join("fd")).flat_map(fs::read_link).collect::<BTreeSet<_>>();
    let held: BTreeSet<_> = entries("/proc").map(open_files).filter(|open| open.contains(&file)).flatten().collect();
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let port = |row: &str| {
        let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let port = u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?;
        held.contains(Path::new(&format!("socket:[{inode}]"))).then_some(port)
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(port).collect()
}

//! The bridge ports through which tasks are connected.
//!
//! Invariant: a port's owner is stored in the port's own alias. So the record lasts exactly as long as the port,
//! whatever becomes of the agent and its files, and an address that is given out again inherits nothing.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// The host's end of a task's interface.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Veth {
    pub name: String,
    pub bridge: String,
    pub environment: String,
    /// The hardware address of the task's end.
    pub mac: String,
    pub addresses: Vec<IpAddr>,
}

/// The interfaces of the calling thread's network namespace, which need not be the one that `/sys` shows.
pub struct Interfaces(OwnedFd);

impl Interfaces {
    pub fn open() -> io::Result<Self> {
        let context = fsopen("sysfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        Ok(Self(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?))
    }

    fn of(namespace: &Path) -> io::Result<Self> {
        let namespace = File::open(namespace)?;
        let enter_and_open = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Self::open()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, enter_and_open)?;
            thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
        })
    }

    fn dir(&self) -> PathBuf {
        format!("/proc/self/fd/{}/class/net", self.0.as_raw_fd()).into()
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names: Vec<_> =
            fs::read_dir(self.dir())?.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    /// `None` for an interface that has gone meanwhile.
    fn read(&self, name: &str, property: &str) -> Option<String> {
        Some(fs::read_to_string(self.dir().join(name).join(property)).ok()?.trim_end().to_owned())
    }

    fn bridge_of(&self, name: &str) -> Option<String> {
        Some(fs::read_link(self.dir().join(name).join("master")).ok()?.file_name()?.to_str()?.to_owned())
    }

    /// Every interface that is made later has a higher index.
    pub fn highest_index(&self) -> io::Result<u32> {
        Ok(self.names()?.iter().filter_map(|name| self.read(name, "ifindex")?.parse().ok()).max().unwrap_or(0))
    }

    pub fn veths_of(&self, agent_id: u32) -> io::Result<Vec<Veth>> {
        let prefix = format!("tarpan {agent_id:08x} ");
        let veth = |name: String| {
            let alias = self.read(&name, "ifalias")?;
            let mut words = alias.strip_prefix(&prefix)?.split(' ').map(str::to_owned);
            let (environment, mac) = (words.next()?, words.next()?);
            let addresses = words.filter_map(|word| word.parse().ok()).collect();
            Some(Veth { bridge: self.bridge_of(&name)?, name, environment, mac, addresses })
        };
        Ok(self.names()?.into_iter().filter_map(veth).collect())
    }

    /// The name of the port of `bridge` that leads into a namespace, and the hardware address at its other end.
    pub fn port_to(&self, namespace: &Path, bridge: &str) -> io::Result<(String, String)> {
        let (inside, ours) = (Self::of(namespace)?, self.names()?);
        let pair = |far: &String| {
            let (index, peer) = (inside.read(far, "ifindex")?, inside.read(far, "iflink")?);
            let is_peer = |near: &&String| {
                self.read(near, "ifindex").as_ref() == Some(&peer)
                    && self.read(near, "iflink").as_ref() == Some(&index)
                    && self.bridge_of(near).as_deref() == Some(bridge)
            };
            Some((ours.iter().find(is_peer)?.clone(), inside.read(far, "address")?))
        };
        let found = inside.names()?.iter().find_map(pair);
        found.ok_or_else(|| io::Error::other(format!("no port of the bridge {bridge} leads to the task")))
    }

    pub fn label(&self, agent_id: u32, veth: &Veth) -> io::Result<()> {
        let addresses: String = veth.addresses.iter().map(|address| format!(" {address}")).collect();
        let alias = format!("tarpan {agent_id:08x} {} {}{addresses}", veth.environment, veth.mac);
        fs::write(self.dir().join(&veth.name).join("ifalias"), alias)
    }

    /// Lets a frame leave by the port that it came in through, as one to the task's own published port must.
    pub fn allow_hairpin(&self, name: &str) -> io::Result<()> {
        fs::write(self.dir().join(name).join("brport/hairpin_mode"), "1")
    }
}

fn settings_of(bridge: &str) -> PathBuf {
    Path::new("/proc/sys/net/ipv4/conf").join(bridge)
}

/// In the calling thread's network namespace.
pub fn exists(bridge: &str) -> bool {
    settings_of(bridge).is_dir()
}

/// Lets a bridge's packets be routed to loopback, or takes that back. The kernel reads any number but 0 as yes, so
/// writing 2 distinguishes our setting from that of another program that relies on it.
pub fn route_to_loopback(bridge: &str, is_wanted: bool) -> io::Result<()> {
    let file = settings_of(bridge).join("route_localnet");
    match (fs::read_to_string(&file)?.trim(), is_wanted) {
        ("0", true) => fs::write(file, "2"),
        ("2", false) => fs::write(file, "0"),
        _ => Ok(()),
    }
}

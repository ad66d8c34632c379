//! Finds out from the kernel who is at the other end of a TCP connection within this machine.
//!
//! Invariant: a connection counts as a human user's only while its socket is open, and no job can be its holder.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::procfs::Process;

/// The start of the names of the processes whose children are tasks or containers.
const TASK_PARENTS: [&str; 2] = ["tarpan-keeper", "containerd-shim"];
/// Container engines, which connect on behalf of jobs when they pull images.
const ENGINES: [&str; 2] = ["dockerd", "containerd"];
/// The table is read in pieces, so a row can be missed while other sockets come and go.
const TABLE_READS: usize = 3;

#[derive(Debug, PartialEq, Eq)]
struct Socket {
    uid: u32,
    inode: u64,
}

/// Whether this process's user has made the connection that reached `local` from `peer`.
pub fn is_from_this_user(local: SocketAddr, peer: SocketAddr) -> bool {
    other_end(local, peer).is_some_and(|socket| socket.uid == own_uid())
}

/// Whether this process's user or root made the connection, and not on behalf of a job: it comes from neither a task
/// nor this process.
pub fn is_from_owner(local: SocketAddr, peer: SocketAddr) -> bool {
    let Some(socket) = other_end(local, peer).filter(|socket| [0, own_uid()].contains(&socket.uid)) else {
        return false;
    };
    let (own_pid, target) = (std::process::id().cast_signed(), PathBuf::from(format!("socket:[{}]", socket.inode)));
    let own_ancestors: HashSet<i32> = ancestors(own_pid).collect();
    let is_task = |pid| {
        let mut above = ancestors(pid).take_while(|pid| !own_ancestors.contains(pid));
        above.any(|pid| pid == own_pid || TASK_PARENTS.iter().any(|parent| name(pid).starts_with(parent)))
    };
    let mut hidden = Vec::new();
    for pid in newest_first() {
        match holds(pid, &target) {
            Some(true) => return pid != own_pid && !ENGINES.contains(&name(pid).as_str()) && !is_task(pid),
            Some(false) => {}
            None => hidden.push(pid),
        }
    }
    // Root's processes, and those such as sshd, hide their files. Any of them may be the holder.
    let own_network = network(own_pid);
    hidden.retain(|&pid| uid(pid) == Some(socket.uid) && network(pid) == own_network);
    // If the socket has been closed meanwhile, its holder may have been any process.
    !hidden.is_empty() && !hidden.into_iter().any(is_task) && other_end(local, peer) == Some(socket)
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn other_end(local: SocketAddr, peer: SocketAddr) -> Option<Socket> {
    // An IPv6 socket can connect to an IPv4 address.
    ["tcp", "tcp6"].repeat(TABLE_READS).into_iter().find_map(|table| {
        let rows = fs::read_to_string(format!("/proc/net/{table}")).ok()?;
        rows.lines().find_map(|row| open_socket(row, peer, local))
    })
}

/// The row's socket, if it connects `from` to `to`. One that was closed has no inode, and is listed as root's.
fn open_socket(row: &str, from: SocketAddr, to: SocketAddr) -> Option<Socket> {
    let [_, own, other, _, _, _, _, uid, _, inode, ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let is = |text, wanted: SocketAddr| address(text) == Some((wanted.ip().to_canonical(), wanted.port()));
    let socket = Socket { uid: uid.parse().ok()?, inode: inode.parse().ok()? };
    (is(own, from) && is(other, to) && socket.inode != 0).then_some(socket)
}

/// The kernel prints an address as words of 32 bits, in the machine's own byte order.
fn address(text: &str) -> Option<(IpAddr, u16)> {
    let (ip, port) = text.split_once(':')?;
    let word = |at: usize| u32::from_str_radix(ip.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// Most callers have only just been started.
fn newest_first() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    pids.into_iter().rev()
}

/// `None` if this user may not look.
fn holds(pid: i32, target: &Path) -> Option<bool> {
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten() {
        match fs::read_link(entry.path()) {
            Ok(found) if found == target => return Some(true),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
            _ => {}
        }
    }
    Some(false)
}

fn ancestors(pid: i32) -> impl Iterator<Item = i32> {
    let parent = |pid: &i32| Process::read(*pid).map(|process| process.parent).filter(|parent| *parent > 0);
    std::iter::successors(parent(&pid), parent)
}

fn name(pid: i32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().to_owned()
}

/// The effective uid.
fn uid(pid: i32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().nth(1)?.parse().ok()
}

/// Identifies the network namespace, even of a process whose `ns` directory cannot be read.
fn network(pid: i32) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/net/tcp")).ok().map(|table| table.ino())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_is_this_users_only_while_it_is_open_and_this_process_is_not_the_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let stream = TcpStream::connect(local).unwrap();
        let (_accepted, peer) = listener.accept().unwrap();
        assert!(is_from_this_user(local, peer) && !is_from_owner(local, peer));
        drop(stream);
        // Another test's child may hold a copy between its fork and its exec.
        tarpan_testkit::wait_until("the socket is closed", || other_end(local, peer).is_none());
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn addresses_read_the_same_from_either_table() {
        for (text, ip) in [
            ("0100007F:1226", "127.0.0.1"),
            ("0000000000000000FFFF00000100007F:1226", "127.0.0.1"),
            ("00000000000000000000000001000000:1226", "::1"),
        ] {
            assert_eq!(address(text), Some((ip.parse().unwrap(), 4646)));
        }
        assert_eq!(address("local_address"), None);
    }
}

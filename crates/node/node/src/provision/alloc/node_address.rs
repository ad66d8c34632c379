//! Moves an allocation to its node's new address.
//!
//! The servers move its ports, and its services follow at once. A task is restarted only if it listens on the old
//! address, and batch work never is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tarpan_files::run_blocking;
use tarpan_model::job::NetworkMode;
use tarpan_model::task_state::TaskEventType;

use super::AllocProvision;
use crate::alloc::{AllocState, Assignment, Stage, lifecycle};
use crate::machine::{Machine, procfs};
use crate::provision::AllocCx;
use crate::services::Registrations;
use crate::task::{ActiveRun, StopRequest};

#[derive(Default)]
pub(super) struct NodeAddress;

impl AllocProvision for NodeAddress {
    async fn follow(&self, cx: &AllocCx) {
        let is_due = |state: &AllocState| {
            let progress = &state.progress;
            !progress.former_ports.is_empty()
                && progress.stage == Stage::Running
                && !progress.tasks.iter().any(|task| task.awaits_adoption())
        };
        loop {
            cx.cell.until(is_due).await;
            Box::pin(move_to_new_address(cx)).await;
        }
    }
}

/// Remembers the ports that `assignment` moves.
pub(crate) fn note_moved_ports(state: &mut AllocState, assignment: &Assignment) {
    let moved = state.assignment.reservation.ports.iter().filter(|old| {
        assignment.reservation.ports.iter().any(|new| new.label == old.label && new.host_ip != old.host_ip)
    });
    state.progress.former_ports.extend(moved.map(|old| SocketAddr::new(old.host_ip, old.value)));
}

/// Makes the next update recompute its services from the current addresses.
pub(crate) fn refresh_services(machine: &Machine, state: &mut AllocState) {
    for number in 0..state.progress.tasks.len() {
        let moved = |active_run: &Arc<ActiveRun>| ActiveRun {
            env: crate::env::readdressed(&active_run.env, machine, state, state.assignment.task(number)),
            network: active_run.network.clone(),
        };
        state.task_mut(number).active_run = state.task(number).active_run.as_ref().map(moved).map(Arc::new);
    }
    state.registrations = Registrations::default();
}

async fn move_to_new_address(cx: &AllocCx) {
    let (cell, state) = (&cx.cell, cx.state());
    let former = state.progress.former_ports.clone();
    let (count, mut listens_on_old_address) = (former.len(), false);
    if state.assignment.group().network().is_some_and(|network| network.mode == NetworkMode::Bridge) {
        if let Err(error) = cx.drivers.networks().remap(&cell.id.to_string(), state.assignment.ports()).await {
            tracing::warn!(alloc = %cell.id, %error, "cannot map an allocation's ports from the node's new address");
        }
    } else {
        let is_bound = move |table| listeners(&procfs::read(table)).any(|socket| former.contains(&socket));
        let tables = ["/proc/net/tcp", "/proc/net/tcp6", "/proc/net/udp", "/proc/net/udp6"];
        listens_on_old_address = run_blocking(move || tables.into_iter().any(is_bound)).await.unwrap_or(true);
    }
    cell.update(|state| {
        state.progress.former_ports.drain(..count);
        refresh_services(&cx.machine, state);
        for number in 0..state.progress.tasks.len() {
            if listens_on_old_address
                && lifecycle::is_long_running(state.assignment.task(number))
                && !lifecycle::is_batch_work(state, number)
            {
                let why = "The node's address has changed, and the allocation listens on the old one";
                state.task_mut(number).request_stop(StopRequest::Restart, TaskEventType::RestartSignaled, why);
            }
        }
    });
}

/// The sockets with no peer in one of the kernel's tables.
fn listeners(table: &str) -> impl Iterator<Item = SocketAddr> {
    table.lines().filter_map(|line| {
        let mut columns = line.split_whitespace().skip(1);
        let (address, port) = columns.next()?.split_once(':')?;
        columns.next().filter(|peer| peer.ends_with(":0000"))?;
        // Each group of four bytes is printed as a native-endian number.
        let word = |at: usize| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
        let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let v4 = <[u8; 4]>::try_from(&bytes[..]).map(|bytes| IpAddr::from(Ipv4Addr::from(bytes)));
        let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(|bytes| Ipv6Addr::from(bytes).to_canonical()));
        Some(SocketAddr::new(ip.ok()?, u16::from_str_radix(port, 16).ok()?))
    })
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn listeners_are_distinguished_from_connections_in_both_families() {
        let table = "sl local_address rem_address st
            0: 0200000A:1F90 00000000:0000 0A
            1: 0200000A:1F91 0300000A:D431 01
            2: 0000000000000000FFFF00000200000A:0050 00000000000000000000000000000000:0000 0A
            3: 000000FD000000000000000001000000:0035 00000000000000000000000000000000:0000 07";
        let found: Vec<_> = listeners(table).map(|socket| socket.to_string()).collect();
        assert_eq!(found, ["10.0.0.2:8080", "10.0.0.2:80", "[fd00::1]:53"]);
    }
}

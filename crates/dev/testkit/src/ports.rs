//! Hands out ports that no other test, in this process or another, is given.
//!
//! They lie below both the kernel's ephemeral range and an agent's default dynamic range, so no outgoing connection
//! or task takes one between the time it is handed out and the time it is bound.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::lock::Lock;

const FIRST: u16 = 10_000;
const BLOCK: u16 = 50;
const BLOCKS: u16 = 200;

/// Fifty consecutive ports, reserved until this is dropped. For an agent's dynamic range.
#[derive(Debug)]
pub struct PortRange {
    first: u16,
    _lock: Lock,
}

impl PortRange {
    pub fn reserve() -> PortRange {
        // Each process cycles through the blocks from its own offset, so a block that was just released, and that a
        // test may still dial, is the last to be reused.
        static STEPS: AtomicU32 = AtomicU32::new(0);
        let next = || (std::process::id() + STEPS.fetch_add(1, Ordering::Relaxed)) % u32::from(BLOCKS);
        (0..BLOCKS)
            .map(|_| FIRST + next() as u16 * BLOCK)
            .filter_map(|first| Some(PortRange { first, _lock: Lock::try_take(&format!("ports/{first}"))? }))
            .find(|range| range.ports().all(is_free))
            .expect("a free block of ports")
    }

    pub fn ports(&self) -> RangeInclusive<u16> {
        self.first..=self.first + BLOCK - 1
    }
}

/// Binds on loopback, which also fails for a port that is bound on every address.
fn is_free(port: u16) -> bool {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() && UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// A port for TCP and UDP, reserved for the life of this process.
pub fn free_port() -> u16 {
    static HELD: Mutex<(Vec<PortRange>, Vec<u16>)> = Mutex::new((Vec::new(), Vec::new()));
    let (ranges, unused) = &mut *HELD.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    loop {
        if let Some(port) = unused.pop() {
            return port;
        }
        let range = PortRange::reserve();
        unused.extend(range.ports());
        ranges.push(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_was_released_is_not_the_next() {
        let released = PortRange::reserve().ports();
        assert_ne!(PortRange::reserve().ports(), released);
    }

    #[test]
    fn no_port_is_given_twice() {
        let ranges = [PortRange::reserve(), PortRange::reserve()];
        let singles = (0..120).map(|_| free_port());
        let all: std::collections::BTreeSet<u16> = ranges.iter().flat_map(PortRange::ports).chain(singles).collect();
        assert_eq!(all.len(), 220);
    }
}

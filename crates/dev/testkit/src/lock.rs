//! A lock between the threads and processes of one machine.
//!
//! It is a name in the abstract socket namespace, so it needs no file and ends with its process.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

#[derive(Debug)]
pub(crate) struct Lock {
    _name: UnixDatagram,
}

impl Lock {
    pub(crate) fn try_take(name: &str) -> Option<Lock> {
        let address = SocketAddr::from_abstract_name(format!("tarpan-test/{name}")).expect("a short lock name");
        UnixDatagram::bind_addr(&address).ok().map(|socket| Lock { _name: socket })
    }

    pub(crate) fn take(name: &str) -> Lock {
        crate::wait_for_within(Duration::from_secs(300), &format!("the lock {name}"), || Lock::try_take(name))
    }
}

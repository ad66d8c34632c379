//! A way to etcd that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::spawn;

use tarpan_testkit::Etcd;

use crate::harness::{Agent, Setup};

/// Passes connections on until it is cut. From then on it takes them and passes nothing, as a partition does.
pub struct Cable {
    address: String,
    is_cut: Arc<AtomicBool>,
}

impl Cable {
    pub fn to(etcd: &Etcd) -> Cable {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), etcd.address.clone());
        let cable = Cable { address: listener.local_addr().unwrap().to_string(), is_cut: Arc::default() };
        let state = Arc::downgrade(&cable.is_cut);
        spawn(move || {
            for near in listener.incoming().flatten() {
                let (Some(_), Ok(far)) = (state.upgrade(), TcpStream::connect(&target)) else { return };
                for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let (state, mut bytes) = (state.clone(), [0; 16 << 10]);
                    to.set_nodelay(true).unwrap();
                    spawn(move || {
                        while let (Ok(length @ 1..), Some(is_cut)) = (from.read(&mut bytes), state.upgrade()) {
                            if !is_cut.load(SeqCst) && to.write_all(&bytes[..length]).is_err() {
                                break;
                            }
                        }
                        to.shutdown(Shutdown::Both)
                    });
                }
            }
        });
        cable
    }

    /// A server that reaches etcd only this way.
    pub fn server(&self, lease: &str) -> Setup {
        let endpoint = format!("http://{}", self.address);
        Agent::setup().config(&format!("server {{ etcd {{ endpoints = [{endpoint:?}], lease = {lease:?} }} }}"))
    }

    pub fn cut(&self) {
        self.is_cut.store(true, SeqCst);
    }
}

impl Drop for Cable {
    /// Wakes the listener, which then ends.
    fn drop(&mut self) {
        self.is_cut = Arc::default();
        let _ = TcpStream::connect(&self.address);
    }
}

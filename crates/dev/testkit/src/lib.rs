//! What the tests of several crates share.
//!
//! Invariant: whatever a helper here starts or creates is cleaned up when its guard is dropped, even if the test fails.
//! Knows nothing of the product's crates. Helpers panic where a test cannot go on.

mod child;
pub mod docker;
pub mod engine;
mod etcd;
mod etcd_proxy;
mod host;
pub mod http;
mod lock;
mod needs;
mod network;
pub mod nomad;
mod ports;
pub mod power;
pub mod process;
mod scratch;
mod wait;

pub use child::{ChildGuard, ProcessOutput, run};
pub use etcd::Etcd;
pub use etcd_proxy::EtcdProxy;
pub use host::on_own_host;
pub use needs::{Need, cni_dir, corpus_dir, find_program, is_root, program};
pub use needs::{Skipped, should_skip};
#[doc(hidden)]
pub use network::{in_own_network, ip};
pub use ports::{PortRange, free_port};
pub use rustix::process::Signal;
pub use scratch::{Scratch, mounts_under};
pub use wait::{WAIT_TIMEOUT, wait_for, wait_for_async, wait_for_within, wait_until, wait_until_async};

//! The commit pipeline over a durable log.
//!
//! Commands are applied in order to a working head. The kit's batcher gathers their entries, one sync makes a batch
//! durable, and only then is the head published. Invariant: nothing is acknowledged or shown before it is durable, and
//! a failed sync leaves the published state as it was. Knows nothing of what the rows mean.

mod backlog;
mod backup;
mod cluster;
mod disk;
mod error;
mod etcd;
mod log;
mod metrics;
mod store;
mod takeover;
mod unsynced;
mod watch;
mod writer;

pub use backlog::RecentEntries;
pub use backup::{decode_state, encode_state, stream_state};
pub use cluster::{ClusterStatus, Leader, ServerInfo};
pub use error::{Damage, StoreError, SubmitError};
pub use etcd::{DatabaseSize, EtcdError, EtcdMembership, EtcdSettings, EtcdSpace, OperateError};
pub use log::Log;
pub use store::{Committed, Staged, Store};
pub use watch::TopicWatch;
pub use writer::Writer;

//! The servers, under the routes that Nomad has for Raft, gossip and its autopilot.
//!
//! Invariant: every answer comes from the servers that hold a lease in etcd, or from a server itself.

mod health;
mod membership;

pub(super) use health::{add_etcd_to, etcd_status, health, limits, replication, set_limits};
pub(super) use membership::{force_leave, join, peers, remove_peer, set_known, transfer_leadership};
use tarpan_store::{ServerInfo, Store};

use crate::request::Request;

/// The leader that this server knows, and its term. That of a single server is the index at which it began to lead.
fn leader(store: &Store) -> Option<(ServerInfo, i64)> {
    match store.cluster() {
        Some(cluster) => cluster.borrow().leader.as_ref().map(|leader| (leader.server.clone(), leader.term)),
        None => {
            let epoch = store.snapshot().position().and_then(|position| position.epoch);
            Some((store.own_server(), epoch.map_or(0, |epoch| epoch.first.cast_signed())))
        }
    }
}

/// As `server members` shows it.
fn member_name(request: &Request, server: &ServerInfo) -> String {
    format!("{}.{}", server.name, request.settings().region)
}

//! One server's membership: it takes a lease, follows until the leader's key is its own, and leads.
//!
//! Invariant: a lease is used for one term at most. Whatever goes wrong, the server steps down and starts over.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tarpan_kit::CancellationToken;
use tarpan_model::clock::uptime;
use tarpan_model::cluster::Format;
use tarpan_model::time::Timestamp;
use tarpan_state::{Snapshot, Topic};
use tokio::time::{sleep, timeout_at};
use tracing::{info, warn};

use super::{
    Etcd,
    follow::{EtcdView, Follower},
    lead::LeaderTerm,
    messages::{Compare, KeyValue, Lease, Op, Range, Txn},
};
use crate::{ClusterStatus, Leader, ServerInfo, Store, StoreError, disk::format_line};

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Its owner runs it for as long as the store is used.
pub struct EtcdMembership {
    etcd: Arc<Etcd>,
    store: Store,
    server: ServerInfo,
    /// Shared with the log.
    leader_term: Arc<Mutex<Option<Arc<LeaderTerm>>>>,
}

impl EtcdMembership {
    pub(super) fn new(
        etcd: Arc<Etcd>,
        store: Store,
        server: ServerInfo,
        leader_term: Arc<Mutex<Option<Arc<LeaderTerm>>>>,
    ) -> Self {
        Self { etcd, store, server, leader_term }
    }

    /// The state in etcd, or the error that [`Self::run`] would meet in reading it. It writes nothing and takes no
    /// lease.
    pub async fn inspect(self) -> Result<Arc<Snapshot>, StoreError> {
        Follower::new(self.etcd, self.store.clone()).catch_up().await?;
        Ok(self.store.snapshot())
    }

    /// Retries whenever etcd cannot be reached, and fails only for data that it must not use. When it is cancelled it
    /// gives its lease back, so that another server leads at once.
    pub async fn run(self, cancel: CancellationToken) -> Result<(), StoreError> {
        // The second arm never ends, and holds nothing that outlasts the first.
        tokio::select! {
            ended = self.stay_member(&cancel) => ended,
            never = self.etcd.follow_space(&self.store) => match never {},
        }
    }

    async fn stay_member(&self, cancel: &CancellationToken) -> Result<(), StoreError> {
        let mut follower = Follower::new(self.etcd.clone(), self.store.clone());
        loop {
            let mut lease = None;
            let ended = cancel.run_until_cancelled(self.follow_or_lead(&mut follower, &mut lease)).await;
            match &ended {
                Some(Err(StoreError::Etcd(error))) => self.note_etcd_error(error.to_string()),
                Some(Err(error @ StoreError::LeaseNotRenewed)) => self.note_etcd_error(error.to_string()),
                _ => {}
            }
            self.step_down().await;
            if let Some(lease) = lease {
                self.etcd.client.revoke(lease).await;
            }
            match ended {
                None => return Ok(()),
                // The call was not repeated, so nothing has waited yet.
                Some(Err(StoreError::Etcd(error))) if error.is_final() => {
                    cancel.run_until_cancelled(sleep(PAUSE_AFTER_REFUSAL)).await;
                }
                Some(Err(StoreError::Etcd(_) | StoreError::LeaseNotRenewed | StoreError::NotLeader)) => {}
                Some(Err(error)) => return Err(error),
            }
        }
    }

    async fn follow_or_lead(
        &self,
        follower: &mut Follower,
        held: &mut Option<Lease>,
    ) -> Result<Infallible, StoreError> {
        let Etcd { client, keys, settings, .. } = &*self.etcd;
        // Reading comes first: a newer format is left untouched, and an etcd that is full still gives its state.
        let etcd_view = self.catch_up(follower).await?;
        self.update(|cluster| cluster.current_at = Some(Instant::now()));
        if !etcd_view.has_format {
            let then = vec![Op::put(keys.format(), format_line(Format::ONE)), Op::put(keys.head(), "0")];
            self.write(vec![Compare::absent(keys.format()), Compare::absent(keys.head())], then).await?;
        }
        let asked = tokio::time::Instant::now();
        let lease = *held.insert(client.grant(settings.lease).await.map_err(StoreError::Etcd)?);
        // Either arm's end is the lease's, after which nothing that was under way counts.
        tokio::select! {
            ended = self.keep_alive(lease, asked) => ended,
            ended = self.follow_then_lead(follower, lease) => ended,
        }
    }

    async fn catch_up(&self, follower: &mut Follower) -> Result<EtcdView, StoreError> {
        let began = uptime();
        let etcd_view = follower.catch_up().await?;
        self.store.shared.takeover.lock().note_read(&self.store.snapshot(), began, uptime());
        Ok(etcd_view)
    }

    /// Returns whether the conditions held.
    async fn write(&self, when: Vec<Compare>, then: Vec<Op>) -> Result<bool, StoreError> {
        let answer = self.etcd.client.txn(Txn { when, then, otherwise: Vec::new() }).await;
        Ok(answer.map_err(StoreError::Etcd)?.succeeded)
    }

    async fn keep_alive(&self, lease: Lease, granted: tokio::time::Instant) -> Result<Infallible, StoreError> {
        let length = Duration::from_secs(lease.seconds.unsigned_abs());
        let mut ends = granted + length;
        loop {
            self.update(|cluster| cluster.lease_ends = Some(ends.into_std()));
            sleep(self.etcd.tick()).await;
            let asked = tokio::time::Instant::now();
            match timeout_at(ends, self.etcd.client.renew(lease)).await {
                Ok(Ok(renewed)) if renewed.seconds > 0 => ends = asked + length,
                Ok(Ok(_)) => return Err(StoreError::NotLeader),
                Ok(Err(error)) => return Err(StoreError::Etcd(error)),
                Err(_) => return Err(StoreError::LeaseNotRenewed),
            }
        }
    }

    async fn follow_then_lead(&self, follower: &mut Follower, lease: Lease) -> Result<Infallible, StoreError> {
        let keys = &self.etcd.keys;
        let own = rmp_serde::to_vec_named(&ServerInfo { joined_at: Timestamp::now(), ..self.server.clone() })?;
        let claim = async || {
            let when = vec![Compare::absent(keys.leader()), Compare::absent(keys.handover())];
            self.write(when, vec![Op::put_leased(keys.leader(), own.clone(), lease.id)]).await
        };
        self.write(Vec::new(), vec![Op::put_leased(keys.server(&self.server.id), own.clone(), lease.id)]).await?;
        let term = loop {
            let etcd_view = self.catch_up(follower).await?;
            self.note(etcd_view.leader.as_ref(), &etcd_view.servers);
            // An operator has ended its lease.
            if !etcd_view.servers.iter().any(|row| row.key == keys.server(&self.server.id)) {
                return Err(StoreError::NotLeader);
            }
            match etcd_view.leader {
                // The same read has shown that this server has the whole log, and now nobody else can add to it.
                Some(leader) if leader.lease == lease.id => break leader.create_revision,
                Some(leader) if self.store.shared.takeover.lock().takes_over_from(leader.create_revision) => {
                    let key = Op::delete(Range { key: keys.leader(), ..Range::default() });
                    self.write(vec![Compare::created_at(keys.leader(), leader.create_revision)], vec![key]).await?;
                    claim().await?;
                }
                Some(_) => follower.pause().await,
                None => {
                    if !claim().await? {
                        follower.pause().await;
                    }
                }
            }
        };
        follower.stop_watching();
        let (head, over) = (Mutex::new(self.store.snapshot().index()), CancellationToken::new());
        let format = Mutex::new(self.store.snapshot().format());
        let leader_term = Arc::new(LeaderTerm { etcd: self.etcd.clone(), term, head, format, over });
        *self.leader_term.lock() = Some(leader_term.clone());
        leader_term.remove_uncommitted(follower.saved_at).await?;
        self.store.open_head().await;
        // None holds work that the next leader does not do again.
        tokio::select! {
            ended = self.monitor_leadership(term) => ended,
            () = leader_term.over.cancelled() => Err(StoreError::NotLeader),
            () = leader_term.keep_trimmed(&self.store, follower.saved_at) => Err(StoreError::NotLeader),
        }
    }

    /// Keeps the leader's list of servers fresh, and ends if its key is gone.
    async fn monitor_leadership(&self, term: i64) -> Result<Infallible, StoreError> {
        loop {
            sleep(self.etcd.tick()).await;
            let then = vec![Op::get(self.etcd.keys.leader()), Op::read(self.etcd.keys.servers())];
            let answer = self.etcd.client.txn(Txn { then, ..Txn::default() }).await;
            let [leader, servers] = answer.map_err(StoreError::Etcd)?.found();
            if leader.first().is_none_or(|leader| leader.create_revision != term) {
                return Err(StoreError::NotLeader);
            }
            self.note(leader.first(), &servers);
        }
    }

    async fn step_down(&self) {
        let Some(leader_term) = self.leader_term.lock().take() else { return };
        info!("this server no longer leads");
        leader_term.over.cancel();
        self.update(|cluster| replace_leader(cluster, None));
        self.store.close_head().await;
    }

    fn update(&self, change: impl FnOnce(&mut ClusterStatus)) {
        self.store.update_cluster(change);
    }

    fn note(&self, leader: Option<&KeyValue>, servers: &[KeyValue]) {
        let server = |row: &KeyValue| rmp_serde::from_slice::<ServerInfo>(&row.value).unwrap_or_default();
        let mut has_changed = false;
        self.update(|cluster| {
            if cluster.etcd_error.take().is_some() {
                info!("etcd answers again");
            }
            let listed: Vec<_> = servers.iter().map(server).collect();
            has_changed = listed != cluster.servers;
            cluster.servers_version += u64::from(has_changed);
            (cluster.servers, cluster.current_at) = (listed, Some(Instant::now()));
            cluster.members_digest =
                servers.iter().fold(0, |members_digest, row| members_digest.wrapping_mul(31).wrapping_add(row.lease));
            if cluster.leader.as_ref().map(|it| it.term) != leader.map(|row| row.create_revision) {
                let new = |row| Leader { server: server(row), term: row.create_revision, deposed: Default::default() };
                replace_leader(cluster, leader.map(new));
            }
        });
        if has_changed {
            self.store.shared.watchers.wake_topic(&Topic::Servers);
        }
    }

    fn note_etcd_error(&self, etcd_error: String) {
        self.update(|cluster| {
            if cluster.etcd_error.is_none() {
                warn!(
                    "{etcd_error}; until that is mended this server answers only stale reads, and tasks keep running"
                );
            }
            cluster.etcd_error = Some(etcd_error);
            replace_leader(cluster, None);
        });
    }
}

fn replace_leader(cluster: &mut ClusterStatus, new: Option<Leader>) {
    if let Some(Leader { server, term, .. }) = &new {
        let is_this_server = server.id == cluster.own_id;
        info!(name = server.name, address = server.link_address, term, is_this_server, "the cluster has a new leader");
    }
    if let Some(old) = std::mem::replace(&mut cluster.leader, new) {
        old.deposed.cancel();
    }
}

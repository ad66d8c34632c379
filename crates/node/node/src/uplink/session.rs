//! Keeps one connection to one of the servers, and acts on what arrives on it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tarpan_kit::Backoff;
use tarpan_link::{Dialer, Dialers, Down, Inbox, Incoming, LinkError, Outbox, Up, Work};
use tarpan_model::Index;
use tarpan_model::alloc::Allocation;
use tarpan_model::cluster::{Format, Membership, Position};
use tarpan_model::id::{AllocId, JobKey};
use tarpan_model::job::Job;
use tarpan_model::node::NodeInfo;
use tarpan_text::error_chain;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{LinkState, Session, Uplink, inventory};
use crate::alloc::{AssignmentChanges, Workers};
use crate::allocations::Allocations;
use crate::calls::CallServer;
use crate::health::ProblemSource;
use crate::machine::Machine;

/// Applies separately to the dial and to the server's first answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that lasts this long resets the backoff between dials.
const STABLE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum ConnectionError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the server has been silent for {0:?}")]
    Silent(Duration),
    #[error("the server refused this node: {0}")]
    Refused(String),
    #[error("{0}")]
    WrongCluster(String),
    #[error("the server does not lead, and names {0}")]
    NotLeader(String),
    #[error("the server sent {0}")]
    Unexpected(&'static str),
}

/// What a connection reads, and where it delivers what arrives.
pub(crate) struct Connector {
    pub machine: Arc<Machine>,
    pub allocations: Arc<Allocations>,
    pub uplink: Arc<Uplink>,
    pub workers: Arc<Workers>,
    pub calls: Arc<CallServer>,
}

impl Connector {
    pub async fn keep_connected(&self, dialers: &Dialers) {
        let mut backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(2));
        let mut last_logged = HashMap::new();
        // Nodes begin at different servers, which spreads their connections.
        let first = usize::from(fastrand::u16(..));
        for turn in 0_usize.. {
            let servers = dialers.current();
            let Some(position) = (first + turn).checked_rem(servers.len()) else { return };
            let server = &servers[position];
            let began = Instant::now();
            let Some(cause) = self.uplink.closed.run_until_cancelled(self.find_leader(server)).await else { return };
            let was_up = self.uplink.state.send_if_modified(|state| {
                let was_up = matches!(state, LinkState::Up(_));
                if was_up {
                    let silence = if let ConnectionError::Silent(silence) = cause { silence } else { Duration::ZERO };
                    *state = LinkState::Down { since: Instant::now().checked_sub(silence).unwrap_or(began) };
                }
                was_up
            });
            let why = error_chain(&cause);
            if let ConnectionError::WrongCluster(_) = cause {
                self.machine.config.health.set(ProblemSource::Servers, Some(why.clone()));
            }
            if last_logged.insert(position, why.clone()).as_ref() != Some(&why) || was_up {
                tracing::warn!(%server, error = why, "no link to the server; dialling again");
            }
            if was_up && began.elapsed() > STABLE {
                backoff.reset();
            }
            if (turn + 1) % servers.len() == 0 {
                sleep(backoff.next_delay()).await;
            }
        }
    }

    /// Follows at most one redirect to the leader.
    async fn find_leader(&self, server: &Dialer) -> ConnectionError {
        match self.run_connection(server).await {
            ConnectionError::NotLeader(address) => Box::pin(self.run_connection(&server.elsewhere(address))).await,
            cause => cause,
        }
    }

    async fn run_connection(&self, server: &Dialer) -> ConnectionError {
        let dialled = timeout(HANDSHAKE_TIMEOUT, async { tarpan_link::connect(server.dial().await?).await }).await;
        let (outbox, inbox, pump) = match dialled {
            Ok(Ok(link)) => link,
            Ok(Err(error)) => return error.into(),
            Err(_) => return ConnectionError::Silent(HANDSHAKE_TIMEOUT),
        };
        let (stored, ended) = (watch::Sender::new(0), Default::default());
        let session = Arc::new(Session { outbox, format: OnceLock::new(), stored, ended });
        let _end = session.ended.clone().drop_guard();
        // Each arm ends only with the connection, and nothing of a connection is kept for the next.
        tokio::select! {
            // Polled first: a refusal that has arrived is a better error than the failed write that follows it.
            biased;
            Err(cause) = self.run_session(server, &session, inbox) => cause,
            error = pump.run() => error.into(),
            () = session.ended.cancelled() => LinkError::Closed.into(),
        }
    }

    async fn run_session(
        &self,
        server: &Dialer,
        session: &Arc<Session>,
        mut inbox: Inbox<Down>,
    ) -> Result<(), ConnectionError> {
        let mut info = self.machine.follow_info();
        let (secret, join_token) = (self.machine.identity.secret.clone(), self.machine.config.current_join_token());
        let membership = self.uplink.membership.get();
        let hello = Up::Hello { info: info.borrow_and_update().clone(), secret, join_token, membership };
        session.outbox.send(hello).await?;
        let (heartbeat, grace, wants_inventory) = match next(&mut inbox, HANDSHAKE_TIMEOUT).await? {
            Incoming::Message(Down::Welcome { heartbeat, grace, format, position, wants_inventory, .. }) => {
                if position.is_none() && matches!(membership, Membership::Saw(Position { epoch: Some(_), .. })) {
                    return Err(too_old("its cluster has left that version behind"));
                }
                session.format.get_or_init(|| format);
                self.uplink.membership.record_position(position).await;
                (heartbeat, grace, wants_inventory)
            }
            Incoming::Message(Down::Refused { reason, is_stranger: true }) => {
                return Err(ConnectionError::WrongCluster(reason));
            }
            Incoming::Message(Down::Refused { reason, .. }) => return Err(ConnectionError::Refused(reason)),
            Incoming::Message(Down::Elsewhere { address }) => return Err(ConnectionError::NotLeader(address)),
            _ => return Err(ConnectionError::Unexpected("work before its welcome")),
        };
        tracing::info!(%server, node = %self.machine.identity.id, "linked to the server");
        if self.machine.config.name_server.as_ref().is_some_and(|server| server.needs_directory()) {
            session.outbox.send(Up::WatchDirectory).await?;
        }
        *self.uplink.server_timeout.lock() = (heartbeat + grace).to_std();
        let outbox = &session.outbox;
        // Sending has arms of its own, so that reading goes on while the server is slow to read.
        tokio::select! {
            cause = self.receive(session, inbox, (heartbeat + grace).to_std()) => cause,
            error = send_heartbeats(outbox, heartbeat.to_std()) => Err(error.into()),
            error = send_node_info(outbox, info) => Err(error.into()),
            error = self.ask_for_agents(session) => Err(error.into()),
            Err(error) = inventory::send(&self.allocations, outbox), if wants_inventory => Err(error.into()),
            error = async {
                self.uplink.connected().await;
                self.uplink.watches.announce(outbox, session.format.get().copied().unwrap_or_default()).await
            } => Err(error.into()),
        }
    }

    async fn ask_for_agents(&self, session: &Session) -> LinkError {
        let can_ask = session.format.get().is_some_and(|format| *format >= Format::TWO);
        let Some(server) = self.machine.config.name_server.as_ref().filter(|_| can_ask) else {
            return std::future::pending().await;
        };
        loop {
            server.agents_wanted().notified().await;
            if let Err(error) = session.outbox.send(Up::ListAgents).await {
                return error;
            }
        }
    }

    async fn receive(
        &self,
        session: &Arc<Session>,
        mut inbox: Inbox<Down>,
        limit: Duration,
    ) -> Result<(), ConnectionError> {
        let mut sent = Sent::default();
        // The link bounds the number of streams. Dropping the set ends their calls.
        let mut calls = JoinSet::new();
        loop {
            self.machine.config.health.record_contact(limit);
            while calls.try_join_next().is_some() {}
            match next(&mut inbox, limit).await? {
                Incoming::Call(call, stream) => drop(calls.spawn(self.calls.clone().serve(call, stream))),
                Incoming::Message(Down::Work(work)) => {
                    let (complete, position) = (work.complete, work.position);
                    let mut changes = sent.take(work)?;
                    if complete && position.is_none() && self.server_knows_no_allocation(&sent) {
                        return Err(too_old("it knows none of the allocations that run here"));
                    }
                    self.uplink.membership.record_position(position).await;
                    if complete {
                        self.machine.config.health.set(ProblemSource::Servers, None);
                        let held = self.allocations.all().into_iter().map(|cell| cell.id);
                        changes.forgotten.extend(held.filter(|id| !sent.allocs.contains_key(id)));
                    }
                    self.workers.apply(changes);
                    if complete {
                        self.uplink.state.send_replace(LinkState::Up(session.clone()));
                    }
                }
                Incoming::Message(Down::Stored { sequence, position }) => {
                    self.uplink.membership.record_position(position).await;
                    session.stored.send_replace(sequence);
                }
                Incoming::Message(Down::Answer { id, answer }) => self.uplink.watches.deliver(id, answer),
                Incoming::Message(Down::Directory(update)) => {
                    if let Some(server) = &self.machine.config.name_server {
                        server.learn(update);
                    }
                }
                Incoming::Message(Down::Agents(agents)) => {
                    if let Some(server) = &self.machine.config.name_server {
                        server.learn_agents(agents);
                    }
                }
                Incoming::Message(Down::Heartbeat) => {}
                Incoming::Message(Down::HeartbeatAt(position)) => {
                    self.uplink.membership.record_position(Some(position)).await
                }
                Incoming::Message(Down::Refused { reason, .. }) => return Err(ConnectionError::Refused(reason)),
                Incoming::Message(Down::Welcome { .. } | Down::Elsewhere { .. }) => {
                    return Err(ConnectionError::Unexpected("a second welcome"));
                }
            }
        }
    }

    /// Whether some allocations run here, and the server has sent none of those that the node has.
    fn server_knows_no_allocation(&self, sent: &Sent) -> bool {
        let cells = self.allocations.all();
        cells.iter().any(|cell| !cell.state().is_shutting_down())
            && !cells.iter().any(|cell| sent.allocs.contains_key(&cell.id))
    }
}

/// A server of format 1 does not name its cluster, so the node infers a wrong cluster from `sign`.
fn too_old(sign: &str) -> ConnectionError {
    ConnectionError::WrongCluster(format!(
        "the server is of an older version that does not name its cluster, and {sign}, so the node keeps its tasks and \
         takes no orders. Check the node's `servers` and the server's data, or upgrade the server"
    ))
}

async fn next(inbox: &mut Inbox<Down>, limit: Duration) -> Result<Incoming<Down>, ConnectionError> {
    Ok(inbox.recv_within(limit).await.map_err(|_| ConnectionError::Silent(limit))??)
}

async fn send_heartbeats(outbox: &Outbox<Up>, interval: Duration) -> LinkError {
    loop {
        sleep(interval.max(Duration::from_millis(10))).await;
        if let Err(error) = outbox.send(Up::Heartbeat).await {
            return error;
        }
    }
}

async fn send_node_info(outbox: &Outbox<Up>, mut info: watch::Receiver<Arc<NodeInfo>>) -> LinkError {
    while info.changed().await.is_ok() {
        let latest = info.borrow_and_update().clone();
        if let Err(error) = outbox.send(Up::Info(latest)).await {
            return error;
        }
    }
    LinkError::Closed
}

type Version = (JobKey, Index);

/// What the server has sent on this connection and expects the node to remember.
#[derive(Default)]
struct Sent {
    allocs: HashMap<AllocId, Version>,
    /// Each with the number of allocations that refer to it.
    jobs: HashMap<Version, (Arc<Job>, usize)>,
}

impl Sent {
    fn take(&mut self, work: Work) -> Result<AssignmentChanges, ConnectionError> {
        for job in work.jobs {
            self.jobs.entry((job.key(), job.job_modify_index)).or_insert((job, 0));
        }
        let (mut allocs, mut released) = (Vec::new(), Vec::new());
        for record in work.allocs {
            let version = (record.job_key.clone(), record.job_revision);
            let (job, users) =
                self.jobs.get_mut(&version).ok_or(ConnectionError::Unexpected("an allocation without its job"))?;
            *users += 1;
            let before = self.allocs.insert(record.id, version);
            allocs.push((Allocation { job: job.clone(), record }, before.is_some()));
            released.extend(before);
        }
        released.extend(work.removed.iter().filter_map(|id| self.allocs.remove(id)));
        for version in released {
            match self.jobs.get_mut(&version) {
                Some((_, users)) if *users > 1 => *users -= 1,
                _ => drop(self.jobs.remove(&version)),
            }
        }
        Ok(AssignmentChanges { allocs, forgotten: work.removed })
    }
}

//! One node's connection, from its hello to its end.
//!
//! Invariant: a node is sent only what is durable, and a report is acknowledged only once it is.
//!
//! A server has one of these futures for each node, as large as its largest step. So the steps that an idle session is
//! not in are boxed.

use std::{collections::BTreeSet, convert::Infallible, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tarpan_kit::{CancellationToken, Turn};
use tarpan_link::{
    Answer, DirectoryUpdate, Down, FrameWriter, Inbox, Incoming, LinkError, Outbox, Transport, Up, Work,
};
use tarpan_model::{
    cluster::{Format, SyncStatus},
    id::{AllocId, Namespace, NodeId},
    node::{NodeInfo, NodeStatus},
    time::Timestamp,
};
use tarpan_state::{
    Snapshot, Table, Topic,
    command::{AdoptAllocs, FinishAdoption, RegisterNode, ReportAllocs, UnlessPurged},
};
use tarpan_store::SubmitError;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    admission::Rejection,
    queries::Queries,
    registry::LastHeard,
    undeliverable::undeliverable,
    work_sender::{Delivery, WorkSender},
};
use crate::{AgentFeed, Control, DirectoryFeed, access::PeerIdentity, control::ControlState};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// Thousands of nodes can be owed work at once, and a heartbeat waits for one turn of each.
const MESSAGES_PER_TURN: usize = 8;
/// In a node's inventory.
const MOST_ALLOCS_HELD: usize = 100_000;

#[derive(Debug, thiserror::Error)]
enum NodeSessionError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error(transparent)]
    Store(#[from] SubmitError),
    #[error("it fell silent")]
    Silent(#[from] tokio::time::error::Elapsed),
    #[error("it sent a message out of turn")]
    OutOfTurn,
    #[error("it connected again")]
    Replaced,
    #[error("it has been purged, and must prove itself again")]
    Purged,
    #[error("it must dial again for a new certificate")]
    Recertify,
    #[error("node {name:?} was refused: {reason}")]
    Refused { name: String, reason: String },
    #[error("it must not obey this state")]
    HistoryMismatch,
    #[error("node {name:?} must not obey this state")]
    RefusedForMismatch { name: String, reason: String },
    #[error("it has named more than {MOST_ALLOCS_HELD} allocations")]
    TooMany,
}

/// A node that was rejected at its hello.
pub struct RefusedNode {
    pub name: String,
    pub reason: String,
}

pub(crate) async fn serve(
    control: &Arc<ControlState>,
    transport: Transport,
    peer_identity: PeerIdentity,
) -> Option<RefusedNode> {
    let (transport, term) = Box::pin(super::redirect::redirect(control, transport)).await?;
    // Pinned, because `run_until_cancelled` holds room for its argument twice.
    let Err(ended) = term.run_until_cancelled(pin!(run_session(control, transport, peer_identity))).await?;
    let error = &ended as &dyn std::error::Error;
    match ended {
        NodeSessionError::Link(LinkError::Closed | LinkError::Io(_))
        | NodeSessionError::Replaced
        | NodeSessionError::HistoryMismatch
        | NodeSessionError::RefusedForMismatch { .. }
        | NodeSessionError::Recertify => {
            tracing::debug!(error, "a node's connection ended")
        }
        _ => tracing::warn!(error, "a node's connection ended"),
    }
    match ended {
        NodeSessionError::Refused { name, reason } | NodeSessionError::RefusedForMismatch { name, reason } => {
            Some(RefusedNode { name, reason })
        }
        _ => None,
    }
}

type Link = (Outbox<Down>, Inbox<Up>, FrameWriter);

/// Reads the node's hello, and registers the node or sends it the reason why not.
async fn admit(
    control: &ControlState,
    transport: Transport,
    peer_identity: PeerIdentity,
) -> Result<(Link, RegisterNode, SyncStatus), NodeSessionError> {
    let (outbox, mut inbox, writer) = timeout(HELLO_TIMEOUT, tarpan_link::accept(transport)).await??;
    let Incoming::Message(Up::Hello { info, secret, join_token, membership }) =
        timeout(HELLO_TIMEOUT, inbox.recv()).await??
    else {
        return Err(NodeSessionError::OutOfTurn);
    };
    let secret_digest = Bytes::copy_from_slice(ring::digest::digest(&ring::digest::SHA256, &secret).as_ref());
    let registration = RegisterNode { info, secret_digest };
    let rejection = match control.register_node(peer_identity, &registration, membership, join_token.as_deref()).await {
        Ok(sync_status) => return Ok(((outbox, inbox, writer), registration, sync_status)),
        Err(rejection) => rejection,
    };
    let (node, is_stranger) = (registration.info.id, matches!(rejection, Rejection::HistoryMismatch(_)));
    // A node that dials is alive, so none of its work is replaced.
    if is_stranger
        && control.store.snapshot().node(node).is_some_and(|it| it.secret_digest == registration.secret_digest)
    {
        control.registry.wait_for(node, control.time.active_time());
    }
    let reason = rejection.to_string();
    outbox.send(Down::Refused { reason: reason.clone(), is_stranger }).await?;
    timeout(HELLO_TIMEOUT, writer.finish()).await??;
    let name = registration.info.name.clone();
    Err(if is_stranger {
        NodeSessionError::RefusedForMismatch { name, reason }
    } else {
        NodeSessionError::Refused { name, reason }
    })
}

async fn run_session(
    control: &Arc<ControlState>,
    transport: Transport,
    peer_identity: PeerIdentity,
) -> Result<Infallible, NodeSessionError> {
    let ((outbox, inbox, writer), registration, sync_status) =
        Box::pin(admit(control, transport, peer_identity)).await?;
    let node = registration.info.id;
    let last_heard = LastHeard::at(control.time.active_time());
    let session = Session {
        replaced: control.registry.enter(node, outbox.clone(), last_heard.clone()),
        last_heard,
        queries: Mutex::default(),
        queries_changed: Notify::new(),
        directory: Default::default(),
        directory_wanted: Notify::new(),
        agents: Mutex::default(),
        held: Mutex::default(),
        control,
        peer_identity,
        node,
        outbox,
    };
    let welcome = Down::Welcome {
        region: control.settings.region.clone(),
        heartbeat: control.settings.heartbeat(),
        grace: control.settings.heartbeat_grace,
        format: Format::CURRENT,
        position: control.store.snapshot().position(),
        wants_inventory: sync_status == SyncStatus::AwaitingInventory,
    };
    session.outbox.send(welcome).await?;
    // Whichever ends first ends the connection, so nothing that is dropped is needed again. The writer comes last, to
    // write what the others have just queued.
    tokio::select! {
        biased;
        () = session.replaced.cancelled() => Err(NodeSessionError::Replaced),
        ended = session.listen(inbox, registration) => ended,
        ended = session.push_work() => ended,
        ended = start_when_notified(&session.queries_changed, || session.push_answers()) => ended,
        ended = start_when_notified(&session.directory_wanted, || session.push_directory()) => ended,
        error = writer.run() => Err(error.into()),
    }
}

/// Boxes the future on first use.
async fn start_when_notified<F: Future>(wanted: &Notify, part: impl FnOnce() -> F) -> F::Output {
    wanted.notified().await;
    Box::pin(part()).await
}

struct Session<'a> {
    control: &'a Arc<ControlState>,
    peer_identity: PeerIdentity,
    node: NodeId,
    outbox: Outbox<Down>,
    replaced: CancellationToken,
    last_heard: LastHeard,
    /// From the first query on.
    queries: Mutex<Option<Box<Queries>>>,
    queries_changed: Notify,
    /// Held while an update is sent, so that updates keep their order.
    directory: tokio::sync::Mutex<Option<DirectoryFeed>>,
    directory_wanted: Notify,
    agents: Mutex<AgentFeed>,
    /// The allocations that its inventory has named so far.
    held: Mutex<BTreeSet<AllocId>>,
}

impl Session<'_> {
    async fn listen(
        &self,
        mut inbox: Inbox<Up>,
        mut registration: RegisterNode,
    ) -> Result<Infallible, NodeSessionError> {
        loop {
            let answering = match inbox.recv_within(self.control.settings.silence().to_std()).await?? {
                Incoming::Message(message) => Box::pin(self.answer(message, &mut registration)),
                Incoming::Call(..) => return Err(NodeSessionError::OutOfTurn),
            };
            answering.await?;
        }
    }

    async fn answer(&self, message: Up, registration: &mut RegisterNode) -> Result<(), NodeSessionError> {
        let store = &self.control.store;
        let silence = self.control.settings.silence().to_std();
        self.last_heard.set(self.control.time.active_time());
        let reply = match message {
            Up::Heartbeat if self.control.needs_new_certificate(self.peer_identity, registration) => {
                return Err(NodeSessionError::Recertify);
            }
            Up::Heartbeat => {
                // It may have been purged, or declared lost at the very moment when it came back.
                if store.snapshot().node(self.node).is_none_or(|node| node.status != NodeStatus::Ready) {
                    self.register_again(registration).await?;
                }
                let position = self.view().ok().and_then(|view| view.position());
                let position = position.filter(|_| registration.info.format >= Format::TWO);
                Some(position.map_or(Down::Heartbeat, Down::HeartbeatAt))
            }
            Up::Info(info) => {
                registration.info = check_same_node(info, &registration.info)?;
                self.register_again(registration).await?;
                None
            }
            Up::Reports { sequence, reports } => {
                let stored = self.control.reports.store(ReportAllocs { node: self.node, reports });
                tokio::select! {
                    stored = stored => stored?,
                    // Only a lost connection ends this arm, and the next one brings the reports again.
                    error = self.send_heartbeats() => return Err(error.into()),
                }
                // So that a stopping task is out of the node's DNS answers before it is signalled.
                self.outbox.while_read(silence, self.send_directory()).await??;
                Some(Down::Stored { sequence, position: store.snapshot().position() })
            }
            Up::Watch { id, alloc, task, query } => {
                let added = self.queries.lock().get_or_insert_default().add(
                    &store.snapshot(),
                    self.node,
                    id,
                    alloc,
                    task,
                    query,
                );
                self.queries_changed.notify_one();
                added.err().map(|reason| Down::Answer { id, answer: Answer::Refused(reason.to_string()) })
            }
            Up::Unwatch { id } => {
                if let Some(queries) = &mut *self.queries.lock() {
                    queries.remove(id);
                }
                None
            }
            Up::WatchDirectory => {
                self.directory_wanted.notify_one();
                None
            }
            Up::ListAgents => Some(Down::Agents(self.agents.lock().next_update(&Control(self.control.clone())))),
            Up::Inventory { job, allocs } => {
                self.held.lock().extend(allocs.iter().map(|alloc| alloc.id));
                if self.held.lock().len() > MOST_ALLOCS_HELD {
                    return Err(NodeSessionError::TooMany);
                }
                store.submit(AdoptAllocs { node: self.node, job, allocs }).await?;
                // Its heartbeats queue behind a long inventory.
                Some(Down::Heartbeat)
            }
            Up::InventoryEnd => {
                let held = std::mem::take(&mut *self.held.lock());
                store.submit(FinishAdoption { node: self.node, held }).await?;
                None
            }
            Up::Hello { .. } => return Err(NodeSessionError::OutOfTurn),
        };
        if let Some(reply) = reply {
            // A node that no longer reads is as gone as one that no longer writes.
            self.outbox.while_read(silence, self.outbox.send(reply)).await??;
        }
        Ok(())
    }

    /// Its heartbeats are not read while its reports wait to be stored. A node that received nothing for that long
    /// would dial again and report everything once more, to a server that is behind already.
    async fn send_heartbeats(&self) -> LinkError {
        loop {
            sleep(self.control.settings.heartbeat().to_std()).await;
            if let Err(error) = self.outbox.send(Down::Heartbeat).await {
                return error;
            }
        }
    }

    /// A node that has been purged is a new one, and an open connection is no proof: it must dial with a token.
    async fn register_again(&self, registration: &RegisterNode) -> Result<(), NodeSessionError> {
        let proof =
            self.control.admit_node(self.peer_identity, registration, None).map_err(|_| NodeSessionError::Purged)?;
        Box::pin(self.control.store.submit(UnlessPurged { node: self.node, proof, command: registration.clone() }))
            .await?;
        Ok(())
    }

    /// The state, unless one has been restored that the node is not synced with yet.
    fn view(&self) -> Result<Arc<Snapshot>, NodeSessionError> {
        let view = self.control.store.snapshot();
        let is_member = view.node(self.node).is_none_or(|node| node.sync_status == SyncStatus::Synced);
        if is_member { Ok(view) } else { Err(NodeSessionError::HistoryMismatch) }
    }

    /// Waits until this node and the others have sent their inventories: the catalogue is incomplete before.
    async fn until_recovered(&self) {
        let watch = self.control.store.watch([Topic::Node(self.node), Topic::Table(Table::Settings)]);
        while self.view().ok().is_none_or(|view| view.awaits_inventories()) {
            watch.changed().await;
        }
    }

    async fn push_work(&self) -> Result<Infallible, NodeSessionError> {
        Box::pin(self.until_recovered()).await;
        let watch = self.control.store.watch([Topic::NodeWork(self.node)]);
        let (mut sender, mut waiting, mut turn) = (WorkSender::default(), FuturesUnordered::new(), None);
        loop {
            let view = self.view()?;
            sender.read_changes(&view, self.node);
            let held = turn.take().map(|(environment, held)| {
                sender.resume(environment, |id| view.alloc(id).map(|alloc| &**alloc));
                held
            });
            if let Some((view, held)) = Some((view, held)).filter(|_| sender.has_unsent()) {
                Box::pin(self.send_work(&mut sender, view, held)).await?;
            }
            let turns = &self.control.link_turns;
            let turns = if sender.has_sent_all() { &turns.sending } else { &turns.connecting };
            for environment in sender.take_unasked() {
                waiting.push(Box::pin(async move { (environment.clone(), turns.take(environment).await) }));
            }
            // Cancel-safe: the waits live in `waiting`, and the state is read again after either arm.
            tokio::select! {
                Some(given) = waiting.next() => turn = Some(given),
                () = watch.changed() => {}
            }
        }
    }

    /// `turn` is for a large job in the first message.
    async fn send_work(
        &self,
        sender: &mut WorkSender,
        view: Arc<Snapshot>,
        mut turn: Option<Turn<Namespace>>,
    ) -> Result<(), NodeSessionError> {
        let (mut sent, encoded) = (0, &self.control.encoded_jobs);
        while let Some(Delivery { work, too_large }) = sender.next(|id| view.alloc(id).map(|alloc| &**alloc), encoded) {
            self.outbox.send_work(Work { position: view.position(), ..work }, encoded).await?;
            if let Some(_turn) = turn.take() {
                self.outbox.large_written().await;
            }
            if !too_large.is_empty() {
                let allocs = too_large.into_iter().filter_map(|(id, why)| Some((view.alloc(id)?, why)));
                let reports = allocs.map(|(alloc, why)| undeliverable(alloc, why, Timestamp::now())).collect();
                self.control.reports.store(ReportAllocs { node: self.node, reports }).await?;
            }
            sent += 1;
            if sent % MESSAGES_PER_TURN == 0 {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn push_directory(&self) -> Result<Infallible, NodeSessionError> {
        Box::pin(self.until_recovered()).await;
        let feed = DirectoryFeed::new(self.control.settings.access.mode.is_guarded(), Some(self.node));
        let watch = self.control.store.watch(feed.topics());
        *self.directory.lock().await = Some(feed);
        loop {
            Box::pin(self.send_directory()).await?;
            watch.changed().await;
        }
    }

    async fn send_directory(&self) -> Result<(), LinkError> {
        let mut feed = self.directory.lock().await;
        let updates = feed.as_mut().and_then(|feed| feed.next_update(&self.control.store.snapshot()));
        for update in updates.into_iter().flat_map(DirectoryUpdate::into_parts) {
            self.outbox.send(Down::Directory(update)).await?;
        }
        Ok(())
    }

    async fn push_answers(&self) -> Result<Infallible, NodeSessionError> {
        let mut groups = FuturesUnordered::new();
        loop {
            let new = self.queries.lock().get_or_insert_default().take_new_groups();
            groups.extend(new.map(|query_group| query_group.run(self.control, &self.outbox, || self.view())));
            // Cancel-safe: the futures live in `groups`, and a wake-up that loses stays stored.
            tokio::select! {
                Some(ended) = groups.next() => ended?,
                () = self.queries_changed.notified() => {}
            }
        }
    }
}

/// A node may not change its id, name or pool after it was admitted.
fn check_same_node(info: Arc<NodeInfo>, admitted: &NodeInfo) -> Result<Arc<NodeInfo>, NodeSessionError> {
    if (info.id, &info.name, &info.pool) == (admitted.id, &admitted.name, &admitted.pool) {
        Ok(info)
    } else {
        Err(NodeSessionError::OutOfTurn)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.control.registry.leave(self.node, &self.replaced);
    }
}

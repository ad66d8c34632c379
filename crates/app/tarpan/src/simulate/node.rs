//! The connection of one simulated node: one socket, and no thread of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tarpan_control::JoinTokenCa;
use tarpan_kit::{BoxError, CancellationToken, Exit, WorkerResult};
use tarpan_link::{CallError, Dialer, Down, Inbox, Incoming, LinkError, Outbox, Up};
use tarpan_model::cluster::Membership;
use tarpan_model::node::NodeInfo;
use tarpan_model::time::Timestamp;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use super::reports::SimulatedAllocs;
use crate::cluster_tls::{CertificateError, CertificateRequester, NodeTls};

const REPORTS_PER_MESSAGE: usize = 256;
const JOIN_TIMEOUT: Duration = Duration::from_secs(60);

/// What the nodes share.
pub struct Fleet {
    pub dialer: Dialer,
    pub join_token: Option<String>,
    pub joining: Semaphore,
    pub connected: watch::Sender<u32>,
}

#[derive(Debug, thiserror::Error)]
#[error("the server refuses the node: {0}")]
pub struct Refused(String);

pub struct Node {
    info: Arc<NodeInfo>,
    secret: Bytes,
    dialer: Dialer,
    fleet: Arc<Fleet>,
}

impl Node {
    pub fn new(info: NodeInfo, fleet: Arc<Fleet>, rng: &mut fastrand::Rng) -> Node {
        let secret = Bytes::copy_from_slice(&rng.u128(..).to_be_bytes());
        // Like a real node, it gets a certificate of its own from a cluster that has a CA.
        let dialer = match fleet.join_token.clone().filter(|token| JoinTokenCa::of(token).is_some()) {
            Some(token) => {
                let (name, pool, join_token) =
                    (info.name.clone(), info.pool.clone(), Box::new(move || Some(token.clone())));
                let tls = NodeTls::in_memory(CertificateRequester {
                    id: info.id,
                    secret: secret.clone(),
                    name,
                    pool,
                    join_token,
                });
                Dialer::Tls(fleet.dialer.to_string(), tls.for_link())
            }
            None => fleet.dialer.clone(),
        };
        Node { info: Arc::new(info), secret, dialer, fleet }
    }

    /// Lasts as long as one connection. The supervisor dials again.
    pub async fn run(self: Arc<Self>, cancel: CancellationToken) -> WorkerResult {
        cancel.run_until_cancelled(self.connection()).await.map_or(Ok(Exit::Stopped), Err)
    }

    async fn connection(&self) -> BoxError {
        let session = async {
            let turn = self.fleet.joining.acquire().await?;
            let dial = async { tarpan_link::connect(self.dialer.dial().await?).await };
            let (outbox, mut inbox, pump) = timeout(JOIN_TIMEOUT, dial).await?.map_err(fatal_if_refused)?;
            let talk = async {
                let (secret, join_token) = (self.secret.clone(), self.fleet.join_token.clone());
                outbox
                    .send(Up::Hello { info: self.info.clone(), secret, join_token, membership: Membership::New })
                    .await?;
                let (heartbeat, grace) = match timeout(JOIN_TIMEOUT, inbox.recv()).await?? {
                    Incoming::Message(Down::Welcome { heartbeat, grace, wants_inventory, .. }) => {
                        // It keeps nothing between connections.
                        if wants_inventory {
                            outbox.send(Up::InventoryEnd).await?;
                        }
                        (heartbeat, grace)
                    }
                    Incoming::Message(Down::Refused { reason, .. }) => return Err(Refused(reason).into()),
                    _ => return Err("the server did not answer the greeting".into()),
                };
                drop(turn);
                let _connected = ConnectedGuard::new(&self.fleet);
                serve(&outbox, &mut inbox, heartbeat.to_std(), (heartbeat + grace).to_std()).await
            };
            tokio::select! {
                // Either end of the connection ends the other.
                error = pump.run() => Err(error.into()),
                ended = talk => ended,
            }
        };
        let Err(error): Result<Infallible, BoxError> = session.await;
        error
    }
}

fn fatal_if_refused(error: LinkError) -> BoxError {
    let cause = if let LinkError::Io(error) = &error { error.get_ref() } else { None };
    match cause.and_then(|cause| cause.downcast_ref()) {
        Some(CertificateError::Refused(reason)) => Refused(reason.clone()).into(),
        _ => error.into(),
    }
}

async fn serve(
    outbox: &Outbox<Up>,
    inbox: &mut Inbox<Down>,
    heartbeat: Duration,
    silence_limit: Duration,
) -> Result<Infallible, BoxError> {
    let (mut allocs, mut sequence) = (SimulatedAllocs::default(), 0);
    // Like a real node, it sends no reports while earlier ones are unanswered.
    let (mut unsent, mut is_answered) = (Vec::new(), true);
    // Spreads the heartbeats of nodes that joined together.
    let mut next_heartbeat = Instant::now() + heartbeat.mul_f64(fastrand::f64());
    let mut heard_at = Instant::now();
    loop {
        // The heartbeat goes out however much there is to read.
        if Instant::now() >= next_heartbeat {
            outbox.send(Up::Heartbeat).await?;
            next_heartbeat = Instant::now() + heartbeat;
        }
        // `recv` is cancel-safe.
        let Ok(incoming) = tokio::time::timeout_at(next_heartbeat, inbox.recv()).await else {
            if heard_at.elapsed() > silence_limit {
                return Err("the server has gone silent".into());
            }
            continue;
        };
        heard_at = Instant::now();
        match incoming? {
            Incoming::Message(Down::Work(work)) => unsent.extend(allocs.answer(work, Timestamp::now())),
            Incoming::Message(Down::Stored { .. }) => is_answered = true,
            Incoming::Message(_) => {}
            Incoming::Call(_, stream) => {
                let refusal = CallError::Invalid("this node is simulated, so it has no processes or files".into());
                // The caller may have given up already.
                let _ = stream.sender.reply(Err(refusal)).await;
            }
        }
        if is_answered && !unsent.is_empty() {
            let later = unsent.split_off(unsent.len().min(REPORTS_PER_MESSAGE));
            (sequence, is_answered) = (sequence + 1, false);
            outbox.send(Up::Reports { sequence, reports: std::mem::replace(&mut unsent, later) }).await?;
        }
        // The nodes share a few threads, so one that has much to read must not delay the others' heartbeats.
        tokio::task::yield_now().await;
    }
}

/// Counts a node as connected while it lives.
struct ConnectedGuard<'a>(&'a Fleet);

impl<'a> ConnectedGuard<'a> {
    fn new(fleet: &'a Fleet) -> ConnectedGuard<'a> {
        fleet.connected.send_modify(|count| *count += 1);
        ConnectedGuard(fleet)
    }
}

impl Drop for ConnectedGuard<'_> {
    fn drop(&mut self) {
        self.0.connected.send_modify(|count| *count -= 1);
    }
}

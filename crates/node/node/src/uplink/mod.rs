//! The node's side of the link to a server.
//!
//! Invariant: nothing that runs on the node waits for the link, except to send or receive data.

mod coordinator;
mod inventory;
mod membership;
mod reports;
mod session;
mod watches;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tarpan_kit::{BatchOptions, Batcher, CancellationToken, Committer};
use tarpan_link::{Outbox, Up};
use tarpan_model::cluster::Format;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub(crate) use self::membership::MembershipFile;
use self::reports::Reports;
pub(crate) use self::session::Connector;
pub(crate) use self::watches::{QueryWatch, Watches};

/// Reports in one message, at most.
const BATCH_ITEMS: usize = 512;

pub(crate) struct Uplink {
    state: watch::Sender<LinkState>,
    /// Its result says whether a server stored the batch.
    reports: Batcher<Reports, bool>,
    pub watches: Arc<Watches>,
    membership: MembershipFile,
    closed: CancellationToken,
    /// The longest silence that the last server announced: its heartbeat interval plus grace.
    server_timeout: parking_lot::Mutex<Duration>,
}

enum LinkState {
    Down {
        since: Instant,
    },
    /// The server has sent all this node's allocations.
    Up(Arc<Session>),
}

/// The sending side of one connection.
struct Session {
    outbox: Outbox<Up>,
    /// The newest format that the server supports. Set by its welcome.
    format: OnceLock<Format>,
    /// The sequence number of the last reports that the server stored.
    stored: watch::Sender<u64>,
    ended: CancellationToken,
}

impl Uplink {
    pub fn new(state_dir: &Path) -> (Self, Committer<Reports, bool>) {
        let (reports, committer) = Batcher::new(BatchOptions::default().with_max_items(BATCH_ITEMS));
        let state = watch::Sender::new(LinkState::Down { since: Instant::now() });
        let server_timeout = coordinator::DEFAULT_SERVER_TIMEOUT.into();
        let membership = MembershipFile::open(state_dir);
        (
            Self {
                state,
                reports,
                server_timeout,
                watches: Arc::default(),
                membership,
                closed: CancellationToken::new(),
            },
            committer,
        )
    }

    fn session(&self) -> Option<Arc<Session>> {
        match &*self.state.borrow() {
            LinkState::Up(session) if !session.ended.is_cancelled() => Some(session.clone()),
            LinkState::Up(_) | LinkState::Down { .. } => None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.session().is_some()
    }

    /// The newest format that the server supports, while connected.
    pub fn server_format(&self) -> Option<Format> {
        self.session()?.format.get().copied()
    }

    /// Returns once a server has sent all this node's allocations. Cancel-safe.
    pub async fn until_up(&self) {
        self.connected().await;
    }

    async fn connected(&self) -> Arc<Session> {
        let mut changes = self.state.subscribe();
        loop {
            if let Some(session) = self.session() {
                return session;
            }
            // The sender is ours, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    /// Returns when no server has been heard from for `limit`. Cancel-safe.
    pub async fn down_for(&self, limit: Duration) {
        let mut changes = self.state.subscribe();
        loop {
            let left = match *changes.borrow_and_update() {
                LinkState::Down { since } => Some(limit.saturating_sub(since.elapsed())),
                LinkState::Up(_) => None,
            };
            tokio::select! {
                biased;
                // Cancel-safe: both arms only wait.
                _ = changes.changed() => {}
                () = sleep(left.unwrap_or_default()), if left.is_some() => return,
            }
        }
    }

    /// Gives up the present connection, and dials again.
    pub fn redial(&self) {
        self.session().inspect(|session| session.ended.cancel());
    }

    /// Closes the link permanently.
    pub fn close(&self) {
        self.closed.cancel();
    }
}

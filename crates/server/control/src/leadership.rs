//! This server's terms as the leader, and where the leader is in between.
//!
//! Invariant: all workers of one term have stopped before those of the next start, and each term gives every node the
//! whole failover grace. Knows nothing of how a leader is chosen.

use std::time::Duration;

use tarpan_kit::{BoxError, CancellationToken};
use tarpan_state::{
    Table, Topic,
    command::{BeginEpoch, Bootstrap, PutKey},
};
use tarpan_store::Leader;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{Control, ExtraWorkers, KeyError, StartError, control::ControlState};

/// Holds the latest term that this server has begun. Its token is cancelled once it is over.
pub(crate) struct CurrentTerm(watch::Sender<CancellationToken>);

impl CurrentTerm {
    pub(crate) fn none() -> Self {
        let over = CancellationToken::new();
        over.cancel();
        Self(watch::Sender::new(over))
    }

    pub(crate) fn term(&self) -> Option<CancellationToken> {
        let term = self.0.borrow();
        (!term.is_cancelled()).then(|| term.clone())
    }

    /// Waits for a term. Cancel-safe.
    async fn wait(&self) -> CancellationToken {
        let mut terms = self.0.subscribe();
        loop {
            if let Some(term) = self.term() {
                return term;
            }
            // The sender is ours, so this cannot fail.
            let _ = terms.changed().await;
        }
    }
}

pub enum Leadership {
    /// The token is cancelled when the term is over.
    Here(CancellationToken),
    Elsewhere(Leader),
}

#[derive(Debug, thiserror::Error)]
pub enum NoLeader {
    /// Nomad's tools know these first words.
    #[error("No cluster leader: {0}")]
    Etcd(String),
    #[error("No cluster leader: none has taken over yet; try again")]
    NotYet,
}

impl ControlState {
    pub(crate) async fn find_leader(&self, max_wait: Duration) -> Result<Leadership, NoLeader> {
        if let Some(term) = self.current_term.term() {
            return Ok(Leadership::Here(term));
        }
        let another = async {
            let Some(mut changes) = self.store.cluster() else { return std::future::pending().await };
            loop {
                let cluster = changes.borrow_and_update().clone();
                if let Some(trouble) = &cluster.etcd_error {
                    return Err(NoLeader::Etcd(trouble.clone()));
                }
                if let Some(leader) = cluster.leader.as_ref().filter(|leader| leader.server.id != cluster.own_id) {
                    return Ok(Leadership::Elsewhere(leader.clone()));
                }
                changes.changed().await.map_err(|_| NoLeader::NotYet)?;
            }
        };
        let either = async {
            // Cancel-safe: both only wait.
            tokio::select! {
                term = self.current_term.wait() => Ok(Leadership::Here(term)),
                found = another => found,
            }
        };
        timeout(max_wait, either).await.unwrap_or(Err(NoLeader::NotYet))
    }
}

impl Control {
    /// The present term, if this server leads.
    pub fn term(&self) -> Option<CancellationToken> {
        self.0.current_term.term()
    }

    /// Waits until this server leads, and gives that term. Cancel-safe.
    pub async fn next_term(&self) -> CancellationToken {
        self.0.current_term.wait().await
    }

    /// Waits up to `max_wait` for there to be a leader, unless etcd is known to be out of reach.
    pub async fn find_leader(&self, max_wait: Duration) -> Result<Leadership, NoLeader> {
        self.0.find_leader(max_wait).await
    }

    /// A follower passes on the requests of many callers, so limits for one address do not hold for it.
    pub fn is_peer_server(&self, ip: std::net::IpAddr) -> bool {
        self.0.store.has_server_at(ip)
    }

    /// Whether this server's key file opens the keys of a state, as it must to work with it.
    pub fn check_keys(&self, view: &tarpan_state::Snapshot) -> Result<(), KeyError> {
        self.0.keyring.keys_to_write(view).map(drop)
    }

    /// Waits for the store's next term, and gives a new cluster its first records.
    pub(crate) async fn begin_term(&self) -> Result<(), StartError> {
        let ControlState { store, settings, keyring, registry, current_term, .. } = &*self.0;
        let term = store.term().await;
        let format = crate::upgrade::format_at_once(store);
        let last_entry = store.snapshot().last_entry_time();
        let mut staged = vec![store.stage(Bootstrap { scheduler: settings.scheduler.clone() }).await?];
        for key in keyring.keys_to_write(&*store.head().await)? {
            staged.push(store.stage(PutKey(key)).await?);
        }
        staged.push(store.stage(BeginEpoch { format }).await?);
        self.0.time.take_over(last_entry).await?;
        for command in staged {
            command.durable().await?;
        }
        self.0.create_expected_ca().await;
        crate::quarantine::quarantine_suspects(store, &settings.suspects).await?;
        let back_by = self.0.time.active_time() + settings.timeouts().failover;
        registry.expect(&store.snapshot(), back_by);
        self.0.mismatched.clear();
        self.0.rights_cache.forget();
        current_term.0.send_replace(term);
        Ok(())
    }

    /// Ends only with a failure: a follower whose key file is not the cluster's must not wait to lead to say so.
    async fn watch_keys(&self) -> KeyError {
        let watch = self.0.store.watch([Topic::Table(Table::Settings)]);
        loop {
            if let Err(error) = self.check_keys(&self.0.store.snapshot()) {
                return error;
            }
            watch.changed().await;
            self.0.rights_cache.forget();
        }
    }

    /// Like [`Self::run`], with further deciders and workers.
    pub async fn run_with(&self, extra: ExtraWorkers, cancel: CancellationToken) -> Result<(), BoxError> {
        while !cancel.is_cancelled() {
            if let Some(term) = self.term() {
                within(&term, &cancel, |stop| self.run_term(extra.clone(), stop)).await?;
                continue;
            }
            // Cancel-safe: beginning the term again does no harm.
            let outcome = tokio::select! {
                outcome = self.begin_term() => outcome,
                error = self.watch_keys() => Err(error.into()),
                () = cancel.cancelled() => break,
            };
            match outcome {
                Ok(()) => {}
                Err(StartError::Key(error)) => return Err(error.into()),
                Err(StartError::Store(error)) => {
                    tracing::warn!(
                        error = &error as &dyn std::error::Error,
                        "cannot begin a term as leader; trying again"
                    );
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
        Ok(())
    }
}

/// Runs `part` until either token is cancelled. What goes wrong as a term ends is no reason to stop the server.
async fn within<F, E: std::fmt::Display>(
    term: &CancellationToken,
    cancel: &CancellationToken,
    part: impl FnOnce(CancellationToken) -> F,
) -> Result<(), E>
where
    F: Future<Output = Result<(), E>>,
{
    let stop = term.child_token();
    let mut running = std::pin::pin!(part(stop.clone()));
    // Cancel-safe: only a borrow of the part is dropped.
    let outcome = match cancel.run_until_cancelled(&mut running).await {
        Some(outcome) => outcome,
        None => {
            stop.cancel();
            running.await
        }
    };
    match outcome {
        Err(error) if term.is_cancelled() => {
            tracing::warn!(%error, "the work of a term that is over did not stop cleanly");
            Ok(())
        }
        outcome => outcome,
    }
}

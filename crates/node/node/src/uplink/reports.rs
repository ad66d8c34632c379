//! Reports each allocation's status to the servers.
//!
//! Invariant: a server ends up with the newest state of every allocation, on every connection. States in between may be
//! skipped. Reports of all allocations go through one batcher, with one batch in flight.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tarpan_link::{Up, in_parts, shorten_texts};
use tarpan_model::alloc::{AllocReport, ClientStatus};
use tarpan_model::id::AllocId;

use super::{Session, Uplink};
use crate::alloc::AllocCell;

pub(crate) type Reports = BTreeMap<AllocId, AllocReport>;

/// An allocation that starts within this time costs the servers one write, not two.
const QUIET_START: Duration = Duration::from_millis(100);

impl Uplink {
    /// Returns once the servers have stored how the allocation ended, or have forgotten it.
    pub async fn report(&self, cell: &AllocCell) {
        let reporting = async {
            let _ =
                tokio::time::timeout(QUIET_START, cell.until(|state| state.status() != ClientStatus::Pending)).await;
            loop {
                let session = self.connected().await;
                if session.ended.run_until_cancelled(self.report_on_one_connection(cell)).await == Some(true) {
                    return;
                }
                session.ended.cancelled().await;
            }
        };
        // Cancel-safe: a report that was handed to the batcher is sent or dropped whole.
        tokio::select! {
            () = reporting => {}
            () = cell.until(|state| state.progress.forgotten) => {}
        }
    }

    /// False if the connection failed first.
    async fn report_on_one_connection(&self, cell: &AllocCell) -> bool {
        let listener = cell.listen();
        let mut stored = None;
        while let Some(state) = listener.recv().await {
            let report = state.report();
            if stored.as_ref() != Some(&report) && self.reports.submit((cell.id, report.clone())).await != Ok(true) {
                return false;
            }
            stored = Some(report);
            cell.stored.send_replace(state.serial);
            if state.is_released() {
                break;
            }
        }
        true
    }

    /// The batcher's commit. It fails only together with the connection, so callers that wait for the next one are not
    /// stuck.
    pub async fn store(self: Arc<Self>, batch: Reports) -> bool {
        let Some(session) = self.session() else { return false };
        let stored = session.ended.run_until_cancelled(send(&session, batch)).await == Some(true);
        if !stored {
            session.ended.cancel();
        }
        stored
    }
}

async fn send(session: &Session, batch: Reports) -> bool {
    let mut stored = session.stored.subscribe();
    for reports in in_parts(batch.into_values(), |report| shorten_texts(&mut report.observed)) {
        let sequence = stored.borrow().saturating_add(1);
        let sent = session.outbox.send(Up::Reports { sequence, reports }).await;
        if sent.is_err() || stored.wait_for(|stored| *stored >= sequence).await.is_err() {
            return false;
        }
    }
    true
}

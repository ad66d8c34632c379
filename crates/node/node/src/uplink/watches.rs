//! The queries that the node follows on the server for its tasks.
//!
//! Invariant: each live [`QueryWatch`] is sent on every connection whose server knows its query, and no other is.
//! Allocations are served round-robin, and ended watches are sent first, so that the server never counts more watches
//! than the node does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_link::{Answer, LinkError, Outbox, Query, Up};
use tarpan_model::cluster::Format;
use tarpan_model::id::{AllocId, TaskName};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Watches {
    table: Mutex<Table>,
    changed: Notify,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    entries: BTreeMap<u64, Entry>,
    /// New watches that have not been sent to the server.
    unsent: BTreeSet<(AllocId, u64)>,
    /// Ended watches whose end has not been sent.
    ended: BTreeSet<u64>,
    sent_last: Option<AllocId>,
}

struct Entry {
    alloc: AllocId,
    task: TaskName,
    query: Query,
    deliver: Arc<dyn Fn(Answer) + Send + Sync>,
}

/// Ends when it is dropped.
pub(crate) struct QueryWatch {
    watches: Arc<Watches>,
    id: u64,
}

impl Watches {
    /// `deliver` is called with each answer, and must not block.
    pub fn add(
        self: &Arc<Self>,
        alloc: AllocId,
        task: TaskName,
        query: Query,
        deliver: impl Fn(Answer) + Send + Sync + 'static,
    ) -> QueryWatch {
        let mut table = self.table.lock();
        table.last_id += 1;
        let id = table.last_id;
        table.entries.insert(id, Entry { alloc, task, query, deliver: Arc::new(deliver) });
        table.unsent.insert((alloc, id));
        self.changed.notify_one();
        QueryWatch { watches: self.clone(), id }
    }

    pub(super) fn deliver(&self, id: u64, answer: Answer) {
        let deliver = self.table.lock().entries.get(&id).map(|entry| entry.deliver.clone());
        if let Some(deliver) = deliver {
            deliver(answer);
        }
    }

    /// Sends all watches on a new connection, and then every change, until the connection fails.
    pub(super) async fn announce(&self, outbox: &Outbox<Up>, server: Format) -> LinkError {
        {
            let mut table = self.table.lock();
            table.unsent = table.entries.iter().map(|(id, entry)| (entry.alloc, *id)).collect();
            table.ended.clear();
        }
        loop {
            while let Some(message) = self.next_for(server) {
                if let Err(error) = outbox.send(message).await {
                    return error;
                }
            }
            self.changed.notified().await;
        }
    }

    /// A query that the server is too old for waits, as in an outage. A refusal would fail a running task whenever a
    /// server that has not been upgraded yet takes the lead.
    fn next_for(&self, server: Format) -> Option<Up> {
        loop {
            match self.next_unsent()? {
                Up::Watch { alloc, query, .. } if query.format() > server => {
                    tracing::warn!(%alloc, ?query, "a template waits until the server has been upgraded");
                }
                message => return Some(message),
            }
        }
    }

    fn next_unsent(&self) -> Option<Up> {
        let mut table = self.table.lock();
        if let Some(id) = table.ended.pop_first() {
            return Some(Up::Unwatch { id });
        }
        let of_next = table.sent_last.and_then(|last| table.unsent.range((last, u64::MAX)..).next());
        let (alloc, id) = *of_next.or(table.unsent.first())?;
        table.unsent.remove(&(alloc, id));
        table.sent_last = Some(alloc);
        let entry = table.entries.get(&id)?;
        Some(Up::Watch { id, alloc, task: entry.task.clone(), query: entry.query.clone() })
    }
}

impl Drop for QueryWatch {
    fn drop(&mut self) {
        let mut table = self.watches.table.lock();
        let Some(entry) = table.entries.remove(&self.id) else { return };
        if !table.unsent.remove(&(entry.alloc, self.id)) {
            table.ended.insert(self.id);
            self.watches.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_that_the_server_is_too_old_for_is_neither_sent_nor_refused() {
        for (server, expected) in
            [(Format::ONE, &[Query::Services][..]), (Format::TWO, &[Query::Nodes, Query::Datacenters, Query::Services])]
        {
            let watches = Arc::new(Watches::default());
            let _all = [Query::Nodes, Query::Datacenters, Query::Services].map(|query| {
                watches.add(AllocId::from_u128(1), "main".into(), query, |answer| panic!("it got {answer:?}"))
            });
            let sent = std::iter::from_fn(|| match watches.next_for(server)? {
                Up::Watch { query, .. } => Some(query),
                _ => None,
            });
            assert_eq!(Vec::from_iter(sent), expected);
        }
    }

    #[test]
    fn ends_are_sent_first_and_allocations_take_turns() {
        let watches = Arc::new(Watches::default());
        let add = |alloc| watches.add(AllocId::from_u128(alloc), "main".into(), Query::Services, drop);
        let sent = || match watches.next_unsent()? {
            Up::Watch { id, .. } => Some(id as i64),
            Up::Unwatch { id } => Some(-(id as i64)),
            _ => None,
        };
        let mut all = Vec::from([1, 1, 1, 1, 2].map(add));
        assert_eq!([sent(), sent()], [Some(1), Some(5)]);
        all.drain(..2);
        assert_eq!(Vec::from_iter(std::iter::from_fn(sent)), [-1, 3, 4]);
    }
}

//! The table of keys that have work, each with its newest request.
//!
//! Invariant: a key is in the table exactly while one runner serves it. One lock covers both the table and the slots,
//! and a key retires only with its slot empty, so no request can arrive unseen. Checked by the loom models below.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::PoisonError;
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};

#[cfg(test)]
use loom::sync::{Mutex, MutexGuard};

/// Holds requests as the `Work` that a runner takes and the `Reply` that stays until someone answers with it.
pub(super) struct Slots<K, Work, Reply>(Mutex<Option<HashMap<K, Slot<Work, Reply>>>>);

/// The newest request of a key. Its runner has taken it if there is no `work`.
struct Slot<Work, Reply> {
    work: Option<Work>,
    reply: Reply,
}

pub(super) enum Put<Work, Reply> {
    /// The caller must start a runner for the key.
    First,
    /// The key's runner will come back for it. This is the older request, with its work unless that was taken.
    Replaced(Option<Work>, Reply),
    Closed(Work, Reply),
}

impl<K: Eq + Hash, Work, Reply> Slots<K, Work, Reply> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(HashMap::new())))
    }

    fn lock(&self) -> MutexGuard<'_, Option<HashMap<K, Slot<Work, Reply>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn put(&self, key: K, work: Work, reply: Reply) -> Put<Work, Reply> {
        let mut table = self.lock();
        let Some(table) = table.as_mut() else { return Put::Closed(work, reply) };
        table.insert(key, Slot { work: Some(work), reply }).map_or(Put::First, |old| Put::Replaced(old.work, old.reply))
    }

    /// For the key's runner. `None` only once the table is closed.
    pub(super) fn take(&self, key: &K) -> Option<Work> {
        self.lock().as_mut()?.get_mut(key)?.work.take()
    }

    /// For the key's runner, after its work: retires the key and returns the reply, unless a newer request has come or
    /// the table is closed. The runner must then [`take`](Self::take) again.
    pub(super) fn retire(&self, key: &K) -> Option<Reply> {
        let mut table = self.lock();
        let table = table.as_mut()?;
        if table.get(key)?.work.is_some() {
            return None;
        }
        let slot = table.remove(key)?;
        if table.is_empty() {
            table.shrink_to_fit();
        }
        Some(slot.reply)
    }

    /// Accepts no more requests, and returns the replies that have not been sent.
    pub(super) fn close(&self) -> impl Iterator<Item = Reply> + use<K, Work, Reply> {
        let table = self.lock().take();
        table.into_iter().flat_map(HashMap::into_values).map(|slot| slot.reply)
    }

    /// How many requests have not been taken by their runner.
    pub(super) fn waiting(&self) -> usize {
        self.lock().iter().flat_map(HashMap::values).filter(|slot| slot.work.is_some()).count()
    }

    pub(super) fn len(&self) -> usize {
        self.lock().as_ref().map_or(0, HashMap::len)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use loom::cell::UnsafeCell;
    use loom::thread;

    use super::*;

    type Table = Slots<(), u8, u8>;
    type Retire = fn(&Table) -> Option<u8>;
    /// Requests by number, with how each ended.
    type Outcomes = Vec<(u8, &'static str)>;

    /// Submits like the reactor, and is the runner too if it has to start one. Loom fails the model if two runners
    /// touch `reconciling` without the one being ordered before the other.
    fn submit(table: &Table, request: u8, retire: Retire, reconciling: &UnsafeCell<()>) -> Outcomes {
        match table.put((), request, request) {
            Put::Replaced(_, older) => vec![(older, "superseded")],
            Put::Closed(_, own) => vec![(own, "shut down")],
            Put::First => {
                while let Some(work) = table.take(&()) {
                    reconciling.with_mut(|_| ());
                    if let Some(reply) = retire(table) {
                        assert_eq!(reply, work, "a request was answered without being reconciled");
                        return vec![(reply, "done")];
                    }
                }
                Vec::new()
            }
        }
    }

    /// Tries every interleaving of the submitters, and of a shutdown if `closing`.
    fn check(submitters: u8, closing: bool, retire: Retire) {
        loom::model(move || {
            let (table, reconciling) = (Arc::new(Table::new()), std::rc::Rc::new(UnsafeCell::new(())));
            let threads: Vec<_> = (0..submitters)
                .map(|request| {
                    let (table, reconciling) = (table.clone(), reconciling.clone());
                    thread::spawn(move || submit(&table, request, retire, &reconciling))
                })
                .collect();
            let mut outcomes = Outcomes::new();
            if closing {
                outcomes.extend(table.close().map(|reply| (reply, "shut down")));
            }
            outcomes.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
            outcomes.sort_unstable();
            assert!(outcomes.iter().map(|outcome| outcome.0).eq(0..submitters), "not one outcome each: {outcomes:?}");
            assert!(closing || outcomes.iter().any(|outcome| outcome.1 == "done"));
            assert_eq!(table.len(), 0);
        });
    }

    #[test]
    fn no_request_is_lost_when_its_key_retires_at_that_moment() {
        check(3, false, |table| table.retire(&()));
    }

    #[test]
    fn a_shutdown_at_any_moment_answers_each_request_once() {
        check(2, true, |table| table.retire(&()));
    }

    #[test]
    #[should_panic(expected = "answered without being reconciled")]
    fn the_model_catches_a_retirement_in_two_steps() {
        check(2, false, |table| {
            let is_idle = table.lock().as_ref()?.get(&())?.work.is_none();
            if is_idle { Some(table.lock().as_mut()?.remove(&())?.reply) } else { None }
        });
    }
}

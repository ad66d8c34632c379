//! A semaphore that is fair between keys, for work that tenants share.
//!
//! [`Turns`] is the semaphore and a [`Turn`] is one of its permits.
//!
//! Invariant: a free permit goes to the waiting key that holds the fewest, and round-robin among those that hold
//! equally many. So however many waiters one key has, at most one of them is served before a key that holds none.
//! Within a key, waiters are served first in, first out. A key with no permit and no waiter uses no memory.
//!
//! A permit is never revoked, so hold each only briefly.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let turns = tarpan_kit::Turns::new(3, 2);
//! let _busy = [turns.take("greedy").await, turns.take("greedy").await];
//! assert!(turns.try_take("greedy").is_none());
//!
//! let turn = turns.take("modest").await;
//! // The thread keeps running if this future is dropped, so move the permit into it.
//! let work = tokio::task::spawn_blocking(move || {
//!     let _turn = turn;
//!     6 * 7
//! });
//! assert_eq!(work.await.unwrap(), 42);
//! # }
//! ```

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::hash::Hash;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// A fair, keyed semaphore with a fixed number of permits. Clones share them.
///
/// See the [module](self) for an example.
#[doc(alias("semaphore", "FairSemaphore"))]
#[derive(Clone, Debug)]
pub struct Turns<K> {
    state: Arc<Mutex<State<K>>>,
}

/// One permit of [`Turns`], released when it is dropped.
#[doc(alias = "permit")]
#[derive(Debug)]
#[must_use = "the turn ends when it is dropped"]
pub struct Turn<K: Hash + Eq + Clone> {
    state: Arc<Mutex<State<K>>>,
    key: K,
    /// While this ticket is among the key's waiters, the permit has not been granted.
    ticket: u64,
}

/// How many permits a key holds, then when it got this priority. The lowest is served first.
type Priority = (usize, u64);

#[derive(Debug)]
struct State<K> {
    free: usize,
    per_key: usize,
    keys: HashMap<K, KeyState>,
    /// The keys that wait and may hold one more. Empty while a permit is free.
    ready: BTreeMap<Priority, K>,
    /// A logical clock that orders both tickets and priorities.
    clock: u64,
}

#[derive(Debug, Default)]
struct KeyState {
    held: usize,
    waiting: BTreeMap<u64, Waker>,
    priority: Option<Priority>,
}

impl<K: Hash + Eq + Clone> Turns<K> {
    /// `permits` in all, of which one key may hold `per_key`.
    ///
    /// Each is at least 1. Where there are several permits, `per_key` is at most one fewer: no key holds them all.
    pub fn new(permits: usize, per_key: usize) -> Self {
        let per_key = per_key.min(permits.saturating_sub(1)).max(1);
        let state = State { free: permits.max(1), per_key, keys: HashMap::new(), ready: BTreeMap::new(), clock: 0 };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// Waits for a permit.
    ///
    /// Cancel-safe: a dropped future leaves the queue, and releases a permit that had just been granted to it.
    #[doc(alias = "acquire")]
    pub async fn take(&self, key: K) -> Turn<K> {
        let turn = self.enqueue(key);
        poll_fn(|context| match self.state.lock().waker(&turn.key, turn.ticket) {
            Some(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
        .await;
        turn
    }

    /// Takes a permit if one is available at once. It never overtakes a waiter.
    #[doc(alias = "try_acquire")]
    pub fn try_take(&self, key: K) -> Option<Turn<K>> {
        let turn = self.enqueue(key);
        let is_waiting = self.state.lock().waker(&turn.key, turn.ticket).is_some();
        (!is_waiting).then_some(turn)
    }

    /// How many waiters this key has. The queue is unbounded, so a caller that needs a bound checks this first.
    pub fn waiting(&self, key: &K) -> usize {
        self.state.lock().keys.get(key).map_or(0, |entry| entry.waiting.len())
    }

    /// How many keys hold a permit or wait for one.
    pub fn active_keys(&self) -> usize {
        self.state.lock().keys.len()
    }

    fn enqueue(&self, key: K) -> Turn<K> {
        let mut state = self.state.lock();
        let ticket = state.tick();
        let has_free_permit = state.free > 0;
        let per_key = state.per_key;
        let entry = state.keys.entry(key.clone()).or_default();
        if has_free_permit && entry.held < per_key {
            entry.held += 1;
            state.free -= 1;
        } else {
            entry.waiting.insert(ticket, Waker::noop().clone());
            state.reprioritize(&key);
        }
        Turn { state: Arc::clone(&self.state), key, ticket }
    }
}

impl<K: Hash + Eq + Clone> State<K> {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn waker(&mut self, key: &K, ticket: u64) -> Option<&mut Waker> {
        self.keys.get_mut(key)?.waiting.get_mut(&ticket)
    }

    /// Updates the key's entry in `ready`. It keeps its place for as long as it holds the same number of permits.
    fn reprioritize(&mut self, key: &K) {
        let now = self.tick();
        let Some(entry) = self.keys.get_mut(key) else { return };
        let is_ready = !entry.waiting.is_empty() && entry.held < self.per_key;
        if let Some(outdated) = entry.priority.take_if(|(held, _)| !is_ready || *held != entry.held) {
            self.ready.remove(&outdated);
        }
        if is_ready && entry.priority.is_none() {
            entry.priority = Some((entry.held, now));
            self.ready.insert((entry.held, now), key.clone());
        }
        if entry.held == 0 && entry.waiting.is_empty() {
            self.keys.remove(key);
        }
    }

    /// Grants one permit to the next waiter, and returns its waker.
    fn grant_next(&mut self) -> Option<Waker> {
        let Some((_, key)) = self.ready.pop_first() else {
            self.free += 1;
            return None;
        };
        let entry = self.keys.get_mut(&key).expect("a ready key has an entry");
        let (_, waker) = entry.waiting.pop_first().expect("a ready key has a waiter");
        entry.held += 1;
        self.reprioritize(&key);
        Some(waker)
    }
}

impl<K: Hash + Eq + Clone> Drop for Turn<K> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        let entry = state.keys.get_mut(&self.key).expect("a key with a turn has an entry");
        let own_waker = entry.waiting.remove(&self.ticket);
        let was_held = own_waker.is_none();
        entry.held -= usize::from(was_held);
        state.reprioritize(&self.key);
        let next = if was_held { state.grant_next() } else { None };
        // Waking or dropping a waker may run other code, so neither happens under the lock.
        drop(state);
        if let Some(next) = next {
            next.wake();
        }
    }
}

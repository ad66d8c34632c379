//! A semaphore that is fair between keys, for work that tenants share.
//!
//! Invariant: a free permit goes to the waiting key that holds the fewest, and round-robin among those that hold
//! equally many. So however long one key's line is, it puts at most one turn ahead of a key that holds none. Within a
//! key, turns go in the order of asking. A key that neither holds nor waits takes no memory.
//!
//! A turn is never taken away, so keep each short.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let turns = tarpan_kit::Turns::new(3, 2);
//! let _busy = [turns.take("greedy").await, turns.take("greedy").await];
//! assert!(turns.try_take("greedy").is_none());
//!
//! let turn = turns.take("modest").await;
//! // The thread goes on if this future is dropped, so the turn goes with it.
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

/// Hands out a fixed number of permits. Clones share them.
///
/// See the [module](self) for an example.
#[derive(Clone, Debug)]
pub struct Turns<K> {
    state: Arc<Mutex<State<K>>>,
}

/// One permit, which goes back when this is dropped.
#[derive(Debug)]
#[must_use = "the turn ends when it is dropped"]
pub struct Turn<K: Hash + Eq + Clone> {
    state: Arc<Mutex<State<K>>>,
    key: K,
    /// While the key's line has this ticket, the turn is only waited for.
    ticket: u64,
}

/// How many permits a key holds, then since when it has been in that place. The least goes first.
type Rank = (usize, u64);

#[derive(Debug)]
struct State<K> {
    free: usize,
    per_key: usize,
    lines: HashMap<K, Line>,
    /// The keys that wait and may hold one more. Empty while a permit is free.
    ready: BTreeMap<Rank, K>,
    /// Orders both tickets and ranks.
    clock: u64,
}

#[derive(Debug, Default)]
struct Line {
    held: usize,
    waiting: BTreeMap<u64, Waker>,
    rank: Option<Rank>,
}

impl<K: Hash + Eq + Clone> Turns<K> {
    /// `permits` in all, of which one key may hold `per_key`.
    ///
    /// Each is at least 1. Where there are several permits, `per_key` is at most one fewer: no key holds them all.
    pub fn new(permits: usize, per_key: usize) -> Self {
        let per_key = per_key.min(permits.saturating_sub(1)).max(1);
        let state = State { free: permits.max(1), per_key, lines: HashMap::new(), ready: BTreeMap::new(), clock: 0 };
        Self { state: Arc::new(Mutex::new(state)) }
    }

    /// Waits for a turn.
    ///
    /// Cancel-safe: a future that is dropped leaves the line, and passes on a permit that had just been given to it.
    pub async fn take(&self, key: K) -> Turn<K> {
        let turn = self.join(key);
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

    /// A turn, if it needs no waiting. It never overtakes a waiter.
    pub fn try_take(&self, key: K) -> Option<Turn<K>> {
        let turn = self.join(key);
        let is_waiting = self.state.lock().waker(&turn.key, turn.ticket).is_some();
        (!is_waiting).then_some(turn)
    }

    /// How many wait under this key. The line itself has no bound, so a caller that needs one asks here first.
    pub fn waiting(&self, key: &K) -> usize {
        self.state.lock().lines.get(key).map_or(0, |line| line.waiting.len())
    }

    /// How many keys hold a turn or wait for one.
    pub fn active_keys(&self) -> usize {
        self.state.lock().lines.len()
    }

    fn join(&self, key: K) -> Turn<K> {
        let mut state = self.state.lock();
        let ticket = state.tick();
        let has_room = state.free > 0;
        let per_key = state.per_key;
        let line = state.lines.entry(key.clone()).or_default();
        if has_room && line.held < per_key {
            line.held += 1;
            state.free -= 1;
        } else {
            line.waiting.insert(ticket, Waker::noop().clone());
            state.rerank(&key);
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
        self.lines.get_mut(key)?.waiting.get_mut(&ticket)
    }

    /// Brings the key's place in step with its line. It keeps that place for as long as it holds the same number.
    fn rerank(&mut self, key: &K) {
        let now = self.tick();
        let Some(line) = self.lines.get_mut(key) else { return };
        let is_ready = !line.waiting.is_empty() && line.held < self.per_key;
        if let Some(outdated) = line.rank.take_if(|(held, _)| !is_ready || *held != line.held) {
            self.ready.remove(&outdated);
        }
        if is_ready && line.rank.is_none() {
            line.rank = Some((line.held, now));
            self.ready.insert((line.held, now), key.clone());
        }
        if line.held == 0 && line.waiting.is_empty() {
            self.lines.remove(key);
        }
    }

    /// Gives one permit to the next in line, and says whom to wake.
    fn pass_on(&mut self) -> Option<Waker> {
        let Some((_, key)) = self.ready.pop_first() else {
            self.free += 1;
            return None;
        };
        let line = self.lines.get_mut(&key).expect("a ready key has a line");
        let (_, waker) = line.waiting.pop_first().expect("a ready key has a waiter");
        line.held += 1;
        self.rerank(&key);
        Some(waker)
    }
}

impl<K: Hash + Eq + Clone> Drop for Turn<K> {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        let line = state.lines.get_mut(&self.key).expect("a key with a turn has a line");
        let own_waker = line.waiting.remove(&self.ticket);
        let was_held = own_waker.is_none();
        line.held -= usize::from(was_held);
        state.rerank(&self.key);
        let next = if was_held { state.pass_on() } else { None };
        // Waking or dropping a waker may run other code, so neither happens under the lock.
        drop(state);
        if let Some(next) = next {
            next.wake();
        }
    }
}

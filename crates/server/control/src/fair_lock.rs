//! A lock that gives those who want it equal time, not equal numbers of turns.
//!
//! Invariant: a user that has held it for longer than a turn skips turns until the waiting users have had as much time.
//! It skips none if nobody else waits, so the lock is never idle while it is wanted.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

const TURN: Duration = Duration::from_micros(500);
/// Bounds the debt, since the operating system may have descheduled the holder.
const MOST_OWED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct FairLock<T> {
    /// Fair, so waiting for it is the queue.
    value: Mutex<T>,
    waiting: AtomicUsize,
}

/// By how much one user of the lock has overrun its turns.
#[derive(Default)]
pub(crate) struct Overrun(parking_lot::Mutex<Duration>);

pub(crate) struct FairGuard<'a, T> {
    pub(crate) value: MutexGuard<'a, T>,
    began: Instant,
    overrun: &'a Overrun,
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<T> FairLock<T> {
    /// Cancel-safe: a future that is dropped leaves the queue.
    pub(crate) async fn hold<'a>(&'a self, overrun: &'a Overrun) -> FairGuard<'a, T> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting);
        loop {
            let value = self.value.lock().await;
            let mut owed = overrun.0.lock();
            if self.waiting.load(Ordering::Relaxed) == 1 {
                *owed = Duration::ZERO;
            }
            if *owed < TURN {
                return FairGuard { value, began: Instant::now(), overrun };
            }
            *owed -= TURN;
        }
    }
}

impl<T> FairGuard<'_, T> {
    pub(crate) fn is_over(&self) -> bool {
        self.began.elapsed() >= TURN
    }
}

impl<T> Drop for FairGuard<'_, T> {
    fn drop(&mut self) {
        let mut owed = self.overrun.0.lock();
        *owed = (*owed + self.began.elapsed().saturating_sub(TURN)).min(MOST_OWED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes turns of `length` until all turns together have taken a second, and gives its part of that.
    async fn use_up(lock: &FairLock<Duration>, length: Duration) -> Duration {
        let (overrun, mut own) = (Overrun::default(), Duration::ZERO);
        loop {
            let mut hold = lock.hold(&overrun).await;
            if *hold.value >= Duration::from_secs(1) {
                return own;
            }
            tokio::time::advance(length).await;
            (*hold.value, own) = (*hold.value + length, own + length);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn long_turns_get_no_more_time_than_short_ones() {
        let lock = FairLock::default();
        let (slow, quick) = tokio::join!(use_up(&lock, TURN * 100), use_up(&lock, TURN));
        assert!(slow.abs_diff(quick) <= TURN * 110, "{slow:?} and {quick:?}");
    }
}

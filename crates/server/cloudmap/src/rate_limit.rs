//! The rate limit that all of a registry's calls share, with retries and paging under it.

use std::time::Duration;

use parking_lot::Mutex;
use tarpan_kit::Backoff;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{ApiError, ApiFuture, Page};

pub(super) const ATTEMPTS: u32 = 6;
pub(super) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).with_jitter(0.5);
/// At 100 a page, far above any quota. It ends a listing whose page tokens form a cycle.
const MAX_PAGES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum CallKind {
    Directory,
    Service,
    Instances,
    ReadHealth,
    Register,
    Deregister,
    SetHealth,
    Operation,
}

impl CallKind {
    /// The rate per second, and the burst. AWS publishes no quotas; these are what its own App Mesh controller keeps
    /// to.
    fn limit(self) -> (u32, u32) {
        match self {
            Self::Directory => (1, 8),
            Self::Service => (8, 80),
            Self::Instances => (40, 400),
            Self::ReadHealth => (80, 80),
            Self::Register | Self::Deregister => (4, 80),
            Self::SetHealth => (240, 240),
            Self::Operation => (4, 40),
        }
    }
}

/// A token bucket for each kind of call.
#[derive(Default)]
pub(super) struct RateLimiter([Bucket; 8]);

#[derive(Default)]
struct Bucket {
    /// First come, first served. A caller that is cancelled while waiting uses no token.
    queue: tokio::sync::Mutex<()>,
    full_at: Mutex<Option<Instant>>,
}

impl RateLimiter {
    /// Waits until a call of this kind may be made. Cancel-safe.
    pub(super) async fn acquire(&self, kind: CallKind) {
        let (bucket, (rate, burst)) = (&self.0[kind as usize], kind.limit());
        let (_first, step) = (bucket.queue.lock().await, Duration::from_secs(1) / rate);
        let full_at = bucket.full_at.lock().map_or(Instant::now(), |time| time.max(Instant::now()));
        if let Some(time) = full_at.checked_sub(step * (burst - 1)).filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        *bucket.full_at.lock() = Some(full_at + step);
    }

    /// For a call that can be repeated without harm.
    pub(super) async fn call<'a, T>(&self, kind: CallKind, call: impl Fn() -> ApiFuture<'a, T>) -> Result<T, ApiError> {
        let mut failures = 0;
        loop {
            self.acquire(kind).await;
            match call().await {
                Err(ApiError::Throttled(_) | ApiError::OutcomeUnknown(_)) if failures + 1 < ATTEMPTS => {}
                outcome => return outcome,
            }
            sleep(BACKOFF.delay(failures)).await;
            failures += 1;
        }
    }

    pub(super) async fn list<'a, T>(
        &self,
        kind: CallKind,
        call: impl Fn(Option<String>) -> ApiFuture<'a, Page<T>>,
    ) -> Result<Vec<T>, ApiError> {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let Page { items, next } = self.call(kind, || call(token.clone())).await?;
            all.extend(items);
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(ApiError::Refused(format!("the list has more than {MAX_PAGES} pages")))
    }
}

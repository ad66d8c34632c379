//! The rate limit that all of a registry's calls share, with retries and paging under it.

use std::time::Duration;

use parking_lot::Mutex;
use tarpan_kit::Backoff;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::{Fault, Page, Reply};

pub(super) const ATTEMPTS: u32 = 6;
pub(super) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5)).with_jitter(0.5);
/// At 100 a page, far above any quota. It ends a listing whose tokens go round in a circle.
const MAX_PAGES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Directory,
    Service,
    Instances,
    ReadHealth,
    Register,
    Deregister,
    SetHealth,
    Operation,
}

impl Kind {
    /// Calls a second, and at once. AWS publishes no quotas; these are what its own App Mesh controller keeps to.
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

/// For each kind, when its allowance will be whole again.
#[derive(Default)]
pub(super) struct Pace([Turnstile; 8]);

#[derive(Default)]
struct Turnstile {
    /// First come, first served. One who gives up while waiting has used nothing.
    queue: tokio::sync::Mutex<()>,
    whole_at: Mutex<Option<Instant>>,
}

impl Pace {
    /// Waits until a call of this kind may be made. Cancel-safe.
    pub(super) async fn turn(&self, kind: Kind) {
        let (turnstile, (rate, burst)) = (&self.0[kind as usize], kind.limit());
        let (_first, step) = (turnstile.queue.lock().await, Duration::from_secs(1) / rate);
        let whole_at = turnstile.whole_at.lock().map_or(Instant::now(), |time| time.max(Instant::now()));
        if let Some(time) = whole_at.checked_sub(step * (burst - 1)).filter(|time| *time > Instant::now()) {
            sleep_until(time).await;
        }
        *turnstile.whole_at.lock() = Some(whole_at + step);
    }

    /// For a call that can be repeated without harm.
    pub(super) async fn call<'a, T>(&self, kind: Kind, call: impl Fn() -> Reply<'a, T>) -> Result<T, Fault> {
        let mut failures = 0;
        loop {
            self.turn(kind).await;
            match call().await {
                Err(Fault::Throttled(_) | Fault::Unclear(_)) if failures + 1 < ATTEMPTS => {}
                outcome => return outcome,
            }
            sleep(BACKOFF.delay(failures)).await;
            failures += 1;
        }
    }

    pub(super) async fn list<'a, T>(
        &self,
        kind: Kind,
        call: impl Fn(Option<String>) -> Reply<'a, Page<T>>,
    ) -> Result<Vec<T>, Fault> {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let Page { items, next } = self.call(kind, || call(token.clone())).await?;
            all.extend(items);
            token = next.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(Fault::Refused(format!("the list has more than {MAX_PAGES} pages")))
    }
}

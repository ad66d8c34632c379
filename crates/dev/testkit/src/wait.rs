//! Waits for a condition, and fails the test with its description if it never holds.

use std::time::{Duration, Instant};

/// How long a test waits for anything. Generous, since a passing test never uses it up.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Pauses that grow from 1 ms to 50 ms, until the time is up.
fn pauses(limit: Duration) -> impl Iterator<Item = Duration> {
    let start = Instant::now();
    std::iter::successors(Some(1), |ms| Some((ms * 2).min(50)))
        .map(Duration::from_millis)
        .take_while(move |_| start.elapsed() < limit)
}

#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    for pause in pauses(limit) {
        if let Some(found) = probe() {
            return found;
        }
        std::thread::sleep(pause);
    }
    panic!("waited {limit:?} in vain for: {what}")
}

/// Calls `probe` until it gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_for_within(PATIENCE, what, probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// [`wait_for`] inside a runtime: `wait_for_async("a node", async || nodes().await.pop()).await`.
pub async fn wait_for_async<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    for pause in pauses(PATIENCE) {
        if let Some(found) = probe().await {
            return found;
        }
        tokio::time::sleep(pause).await;
    }
    panic!("waited {PATIENCE:?} in vain for: {what}")
}

pub async fn wait_until_async(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    wait_for_async(what, async || holds().await.then_some(())).await;
}

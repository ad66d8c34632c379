//! Waits for a condition, and fails the test with its description if it never holds.

use std::time::{Duration, Instant};

/// How long a test waits for anything. Generous, since a passing test never reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Delays that grow from 1 ms to 50 ms, until the time is up.
fn poll_delays(limit: Duration) -> impl Iterator<Item = Duration> {
    let start = Instant::now();
    std::iter::successors(Some(1), |ms| Some((ms * 2).min(50)))
        .map(Duration::from_millis)
        .take_while(move |_| start.elapsed() < limit)
}

#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    for pause in poll_delays(limit) {
        if let Some(found) = probe() {
            return found;
        }
        std::thread::sleep(pause);
    }
    panic!("timed out after {limit:?} waiting for: {what}")
}

/// Calls `probe` until it returns a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_for_within(WAIT_TIMEOUT, what, probe)
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// [`wait_for`] inside a runtime: `wait_for_async("a node", async || nodes().await.pop()).await`.
pub async fn wait_for_async<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    for pause in poll_delays(WAIT_TIMEOUT) {
        if let Some(found) = probe().await {
            return found;
        }
        tokio::time::sleep(pause).await;
    }
    panic!("timed out after {WAIT_TIMEOUT:?} waiting for: {what}")
}

pub async fn wait_until_async(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    wait_for_async(what, async || condition().await.then_some(())).await;
}

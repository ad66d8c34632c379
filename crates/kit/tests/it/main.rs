//! The blocks' promises, on a paused clock.

mod batcher;
mod broadcaster;
mod lifecycle;
mod queues;
mod reactor;
mod released;
mod supervisor;
mod turns;

use std::time::Duration;

/// Lets `millis` pass. The clock is paused, so every task first runs until it can do no more.
async fn pass(millis: u64) {
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

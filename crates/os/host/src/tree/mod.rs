//! Walks, measures and removes the directory trees that tasks, hooks and archives make.
//!
//! Invariant: all of it goes through [`TreeWalk`], so no shape of a tree can exhaust the stack or the descriptors.

mod removal;
mod size;
#[cfg(test)]
mod tests;
mod walk;

use std::io;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

pub use self::removal::{remove_tree, remove_tree_async};
pub use self::size::{SizeCounter, TreeSize};
pub use self::walk::{TreeWalk, WalkEntry};

/// Limits the threads that work on trees, separately from the node's other file work. Permits are granted in order, so
/// a small tree never waits for the end of a large one.
static PERMITS: Semaphore = Semaphore::const_new(4);
const TIME_SLICE: Duration = Duration::from_millis(10);

/// Calls `step` on a blocking thread until it gives a result, or the time slice is over.
async fn run_time_slice<W: Send + 'static, T: Send + 'static>(
    mut work: W,
    step: fn(&mut W) -> Option<T>,
) -> io::Result<(W, Option<T>)> {
    let permit = PERMITS.acquire().await.map_err(io::Error::other)?;
    tarpan_files::run_blocking(move || {
        let (_permit, began) = (permit, Instant::now());
        loop {
            let result = step(&mut work);
            if result.is_some() || began.elapsed() >= TIME_SLICE {
                return (work, result);
            }
        }
    })
    .await
}

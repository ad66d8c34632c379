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

/// Apart from the node's other file work. They are given in the order of asking, so a small tree never waits for the
/// end of a large one.
static TURNS: Semaphore = Semaphore::const_new(4);
const TURN: Duration = Duration::from_millis(10);

/// Calls `step` on a blocking thread until it gives a result, or the turn is over.
async fn take_turn<W: Send + 'static, T: Send + 'static>(
    mut work: W,
    step: fn(&mut W) -> Option<T>,
) -> io::Result<(W, Option<T>)> {
    let turn = TURNS.acquire().await.map_err(io::Error::other)?;
    tarpan_files::run_blocking(move || {
        let (_turn, began) = (turn, Instant::now());
        loop {
            let result = step(&mut work);
            if result.is_some() || began.elapsed() >= TURN {
                return (work, result);
            }
        }
    })
    .await
}

//! Bounds how many checks run at once, since each holds a socket or a process until its timeout.
//!
//! Invariant: an allocation can always run a few, whatever the checks of others do.

use tarpan_kit::{Turn, Turns};
use tarpan_model::id::Namespace;
use tokio::sync::{Semaphore, SemaphorePermit};

const ALWAYS: usize = 4;
const PER_ALLOCATION: usize = 64;
const PER_ENVIRONMENT: usize = 512;
const PER_NODE: usize = 2048;

/// The turns that a node's allocations share.
pub(crate) struct CheckTurns(Turns<Namespace>);

impl Default for CheckTurns {
    fn default() -> Self {
        Self(Turns::new(PER_NODE, PER_ENVIRONMENT))
    }
}

pub(super) struct AllocTurns {
    environment: Namespace,
    own: Semaphore,
    may_share: Semaphore,
}

pub(super) struct CheckTurn<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    shared: Option<Turn<Namespace>>,
}

impl AllocTurns {
    pub fn new(environment: Namespace) -> Self {
        Self { environment, own: Semaphore::new(ALWAYS), may_share: Semaphore::new(PER_ALLOCATION - ALWAYS) }
    }

    /// Cancel-safe.
    pub async fn take(&self, node: &CheckTurns) -> CheckTurn<'_> {
        // Neither semaphore is ever closed.
        let sharing = async {
            let _permit = self.may_share.acquire().await.ok();
            CheckTurn { _permit, shared: Some(node.0.take(self.environment.clone()).await) }
        };
        // Cancel-safe: the arm that loses releases its permits.
        tokio::select! {
            biased;
            permit = self.own.acquire() => CheckTurn { _permit: permit.ok(), shared: None },
            turn = sharing => turn,
        }
    }
}

impl CheckTurn<'_> {
    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn checks_that_hang_leave_turns_for_other_allocations_and_environments() {
        let node = CheckTurns::default();
        let allocs: Vec<_> = (0..11).map(|n| AllocTurns::new(if n < 10 { "greedy" } else { "other" }.into())).collect();
        let all_that_run = |alloc| Vec::from_iter(std::iter::from_fn(|| AllocTurns::take(alloc, &node).now_or_never()));
        let hanging: Vec<_> = allocs.iter().map(all_that_run).collect();
        assert_eq!(hanging.iter().map(Vec::len).collect::<Vec<_>>(), [64, 64, 64, 64, 64, 64, 64, 64, 36, 4, 64]);
    }
}

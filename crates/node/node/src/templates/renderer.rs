//! Schedules template work fairly among all the node's tasks.
//!
//! Invariant: quick work never waits for slow work, and no environment holds all turns of either kind. So everything is
//! first tried on a small budget, and done again in a turn for slow work only if that runs out.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tarpan_files::run_blocking;
use tarpan_kit::{Turn, Turns};
use tarpan_link::{Cap, Ledger};
use tarpan_model::id::Namespace;
use tarpan_template::Budget;

/// Some milliseconds of work.
const QUICK_BUDGET: usize = Budget::FULL / 64;

/// Each holds a connection.
const CONSUL_LOOKUPS: Cap =
    Cap { what: "lookups in Consul", counts_bytes: false, per_allocation: 512, per_environment: 2048, exempt: 16 };
const OUTPUT: Cap = Cap {
    what: "of rendered files",
    counts_bytes: true,
    per_allocation: 64 << 20,
    per_environment: 4 << 30,
    exempt: 1 << 20,
};

pub(crate) struct Renderer {
    quick: Turns<Namespace>,
    /// Few, since each may take hundreds of megabytes.
    slow: Turns<Namespace>,
    pub(super) lookups: Ledger,
    pub(super) consul_lookups: Ledger,
    /// Answers, and the text of templates that come from a file.
    pub(super) data: Ledger,
    pub(super) output: Ledger,
}

/// The turn of slow work, whose result may be large. Keep it for as long as that result.
pub(super) type SlowTurn = Option<Turn<Namespace>>;

impl Default for Renderer {
    fn default() -> Self {
        Self {
            quick: Turns::new(4, 2),
            slow: Turns::new(2, 1),
            lookups: Ledger::new(&Cap::LOOKUPS),
            consul_lookups: Ledger::new(&CONSUL_LOOKUPS),
            data: Ledger::new(&Cap::LOOKUP_DATA),
            output: Ledger::new(&OUTPUT),
        }
    }
}

impl Renderer {
    /// Runs `work` on a blocking thread, perhaps twice. Dropping the call stops its budget.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        environment: &Namespace,
        work: impl Fn(&mut Budget) -> io::Result<T> + Send + Sync + 'static,
    ) -> io::Result<(T, SlowTurn)> {
        let (work, stop) = (Arc::new(work), StopOnDrop::default());
        let attempt = |units| {
            let (work, mut budget) = (work.clone(), Budget::new(units).stopped_by(stop.0.clone()));
            move || (work(&mut budget), budget.is_exhausted())
        };
        let (turn, mut quick) = (self.quick.take(environment.clone()).await, attempt(QUICK_BUDGET));
        let tried = run_blocking(move || {
            let _turn = turn;
            let (outcome, is_exhausted) = quick();
            if is_exhausted { Ok(None) } else { outcome.map(Some) }
        });
        if let Some(done) = tried.await?? {
            return Ok((done, None));
        }
        let (turn, mut slow) = (self.slow.take(environment.clone()).await, attempt(Budget::FULL));
        run_blocking(move || Ok((slow().0?, Some(turn)))).await?
    }
}

#[derive(Default)]
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::mpsc;
    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn slow_work_holds_up_only_the_slow_work_of_its_environment_and_ends_when_dropped() {
        let (renderer, (began, mut has_begun)) = (Arc::new(Renderer::default()), mpsc::unbounded_channel());
        let mut endless = JoinSet::new();
        for _ in 0..10 {
            let (renderer, began) = (renderer.clone(), began.clone());
            let work = move |budget: &mut Budget| {
                budget.spend(QUICK_BUDGET + 1).map_err(io::Error::other)?;
                began.send(()).unwrap();
                while budget.spend(0).is_ok() {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Ok(())
            };
            endless.spawn(async move { renderer.run(&"greedy".into(), work).await.map(drop) });
        }
        has_begun.recv().await.unwrap();

        let is_slow = async |environment: &str, units| {
            let (environment, work) =
                (environment.into(), move |it: &mut Budget| it.spend(units).map_err(io::Error::other));
            let done = tokio::time::timeout(Duration::from_secs(30), renderer.run(&environment, work)).await;
            done.unwrap().unwrap().1.is_some()
        };
        assert!(!is_slow("greedy", QUICK_BUDGET).await && is_slow("other", Budget::FULL).await);
        assert!(has_begun.is_empty());

        endless.shutdown().await;
        assert!(is_slow("greedy", Budget::FULL).await);
    }
}

//! An in-memory state with no store behind it: for dry runs, simulations and tests.

use tarpan_model::{scheduling::SchedulerConfig, time::Timestamp};

use crate::{Command, Entry, Refusal, Snapshot, command::Bootstrap, execute};

#[derive(Debug, Clone)]
pub struct ScratchState {
    pub view: Snapshot,
    pub now: Timestamp,
    pub rng: fastrand::Rng,
    /// What the commands run here would have logged.
    pub log: Vec<Entry>,
}

impl ScratchState {
    /// A new cluster.
    pub fn new(now: Timestamp, seed: u64) -> Self {
        let mut scratch = Self::over(Snapshot::default(), now, seed);
        scratch.run(Bootstrap { scheduler: SchedulerConfig::default() }).expect("bootstrapping is never refused");
        scratch
    }

    pub fn over(view: Snapshot, now: Timestamp, seed: u64) -> Self {
        Self { view, now, rng: fastrand::Rng::with_seed(seed), log: Vec::new() }
    }

    pub fn run<C: Command>(&mut self, command: C) -> Result<C::Output, Refusal> {
        let executed = execute(&self.view, command, self.now, &mut self.rng)?;
        if let Some((view, entry, _)) = executed.change {
            self.view = view;
            self.log.push(entry);
        }
        Ok(executed.output)
    }
}

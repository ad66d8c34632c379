//! One hook: its bindings, the process that runs it, and the files in which it answers.

pub mod config;
mod context;
pub mod metrics;
pub mod network;
pub mod objects;
pub mod process;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize},
    },
};

pub use context::{Context, ContextError, Contexts};
use parking_lot::Mutex;
use tarpan_bundle::Part;
use tarpan_kit::CancellationToken;
use tokio::time::Instant;

use self::config::{Config, Phase, Rate, ScheduleBinding};
use crate::watch::{Source, Watch};

#[derive(Debug, thiserror::Error)]
#[error("there is no kind {0:?}; watch Job, Allocation, Node, Service, Variable, or a kind from crds/")]
pub struct UnwatchableKind(pub String);

pub struct Hook {
    pub part: Arc<Part>,
    /// From its module's folder.
    pub path: String,
    pub phases: BTreeMap<Phase, f64>,
    pub schedules: Vec<ScheduleBinding>,
    pub watches: Vec<Arc<Watch>>,
    /// Cancelled when its module is switched off. Its schedules and watches then fall silent.
    pub alive: CancellationToken,
    /// How many of its runs in a row have answered the add-ons' own writes with further changes.
    pub echoes: AtomicU32,
    /// With the time at which the token bucket will be full again.
    rate: Option<(Rate, Mutex<Instant>)>,
}

impl Hook {
    /// `find` gives the source of a kind's name, and `held` counts the bytes that all watches of the environment keep.
    pub fn new(
        part: Arc<Part>,
        path: String,
        config: Config,
        alive: CancellationToken,
        held: &Arc<AtomicUsize>,
        find: impl Fn(&str) -> Result<Source, UnwatchableKind>,
    ) -> Result<Self, UnwatchableKind> {
        let Config { phases, schedules, watches, rate } = config;
        let watches = watches.into_iter().enumerate().map(|(position, binding)| {
            let source = find(&binding.kind)?;
            Ok(Arc::new(Watch::new(binding, source, position, held.clone())))
        });
        let (watches, rate) =
            (watches.collect::<Result<_, UnwatchableKind>>()?, rate.map(|rate| (rate, Instant::now().into())));
        Ok(Self { part, path, phases, schedules, watches, alive, echoes: AtomicU32::new(0), rate })
    }

    /// Waits until its rate limit lets it run.
    pub async fn pace(&self) {
        let Some((Rate { interval, burst }, full_at)) = &self.rate else { return };
        let wait = {
            let (mut full_at, now) = (full_at.lock(), Instant::now());
            *full_at = (*full_at).max(now) + *interval;
            (*full_at - now).saturating_sub(interval.saturating_mul(*burst))
        };
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tarpan_bundle::Bundle;
    use tarpan_wire::addon::File;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn runs_are_paced_after_a_burst_and_a_rest_earns_one_burst_only() {
        let file = File { path: "modules/a/hooks/h".into(), executable: true, ..File::default() };
        let part = Bundle::read(tarpan_bundle::accept(vec![file]).unwrap()).unwrap().modules.remove(0);
        let written = "configVersion: v1\nonStartup: 1\nsettings: {executionMinInterval: 10s, executionBurst: 2}";
        let config = Config::read(written.as_bytes(), &part.owner).unwrap();
        let hook =
            Hook::new(part, "hooks/h".into(), config, CancellationToken::new(), &Arc::default(), |_| Ok(Source::Jobs))
                .unwrap();
        let (start, mut times) = (Instant::now(), Vec::new());
        for rest in [0, 0, 0, 0, 100, 0, 0] {
            tokio::time::advance(Duration::from_secs(rest)).await;
            hook.pace().await;
            times.push(start.elapsed().as_secs());
        }
        assert_eq!(times, [0, 0, 10, 20, 120, 120, 130]);
    }
}

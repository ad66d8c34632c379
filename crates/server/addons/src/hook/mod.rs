//! One hook: its bindings, the process that runs it, and the files that it writes.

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

pub use context::{BindingContext, BindingContexts, ContextError};
use parking_lot::Mutex;
use tarpan_bundle::Component;
use tarpan_kit::CancellationToken;
use tokio::time::Instant;

use self::config::{HookConfig, Phase, Rate, ScheduleBinding};
use crate::watch::{ObjectSource, ObjectWatch};

#[derive(Debug, thiserror::Error)]
#[error("there is no kind {0:?}; watch Job, Allocation, Node, Service, Variable, or a kind from crds/")]
pub struct UnwatchableKind(pub String);

pub struct Hook {
    pub component: Arc<Component>,
    /// Relative to its module's folder.
    pub path: String,
    pub phases: BTreeMap<Phase, f64>,
    pub schedules: Vec<ScheduleBinding>,
    pub watches: Vec<Arc<ObjectWatch>>,
    /// Cancelled when its module is disabled, which stops its schedules and watches.
    pub lifetime: CancellationToken,
    /// How many of its runs in a row were triggered by the add-ons' own writes and made further changes.
    pub self_triggered_runs: AtomicU32,
    /// With the time at which the token bucket will be full again.
    rate: Option<(Rate, Mutex<Instant>)>,
}

impl Hook {
    /// `find` gives the source of a kind's name, and `watched_bytes` counts the bytes that all watches of the
    /// environment keep.
    pub fn new(
        component: Arc<Component>,
        path: String,
        config: HookConfig,
        lifetime: CancellationToken,
        watched_bytes: &Arc<AtomicUsize>,
        find: impl Fn(&str) -> Result<ObjectSource, UnwatchableKind>,
    ) -> Result<Self, UnwatchableKind> {
        let HookConfig { phases, schedules, watches, rate, .. } = config;
        let watches = watches.into_iter().enumerate().map(|(position, binding)| {
            let source = find(&binding.kind)?;
            Ok(Arc::new(ObjectWatch::new(binding, source, position, watched_bytes.clone())))
        });
        let (watches, rate) =
            (watches.collect::<Result<_, UnwatchableKind>>()?, rate.map(|rate| (rate, Instant::now().into())));
        Ok(Self { component, path, phases, schedules, watches, lifetime, self_triggered_runs: AtomicU32::new(0), rate })
    }

    /// Waits until its rate limit lets it run.
    pub async fn wait_for_rate_limit(&self) {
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
    async fn runs_are_rate_limited_after_a_burst_and_idling_earns_one_burst_only() {
        let file = File { path: "modules/a/hooks/h".into(), executable: true, ..File::default() };
        let component = Bundle::read(tarpan_bundle::files_from_upload(vec![file]).unwrap()).unwrap().modules.remove(0);
        let written = "configVersion: v1\nonStartup: 1\nsettings: {executionMinInterval: 10s, executionBurst: 2}";
        let config = HookConfig::read(written.as_bytes(), &component.owner).unwrap();
        let hook = Hook::new(component, "hooks/h".into(), config, CancellationToken::new(), &Arc::default(), |_| {
            Ok(ObjectSource::Jobs)
        })
        .unwrap();
        let (start, mut times) = (Instant::now(), Vec::new());
        for rest in [0, 0, 0, 0, 100, 0, 0] {
            tokio::time::advance(Duration::from_secs(rest)).await;
            hook.wait_for_rate_limit().await;
            times.push(start.elapsed().as_secs());
        }
        assert_eq!(times, [0, 0, 10, 20, 120, 120, 130]);
    }
}

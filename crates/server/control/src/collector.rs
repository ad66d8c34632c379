//! Sweeps away old records, a bounded piece at a time.

use std::{convert::Infallible, time::Duration};

use tarpan_model::{id::JobKey, time::Nanos};
use tarpan_state::{
    Topic,
    command::{CollectAclTokens, CollectEnvironment, CollectJobs, CollectNodes, Retention},
};
use tarpan_store::{Store, SubmitError};
use tokio::time::Instant;

const KEPT_WHEN_FULL: Nanos = Nanos::minutes(1);
const PAUSE: Duration = Duration::from_secs(3);

pub(crate) async fn sweep(store: &Store, retention: Retention) -> Result<(), SubmitError> {
    let mut next = Some(JobKey::default());
    while let Some(from) = next {
        next = store.submit(CollectJobs { from, retention }).await?.output;
    }
    while store.submit(CollectAclTokens(retention.tokens)).await?.output {}
    store.submit(CollectNodes(retention)).await.map(drop)
}

/// Collects early in the environments that are nearly full, so that a purge soon makes room, and so that what is never
/// refused, such as the replacement of a failed allocation, does not pile up. Finished jobs stay for their usual time.
pub(crate) async fn make_room(store: &Store, usual: Retention) -> Result<Infallible, SubmitError> {
    let [evals, batch_evals, deployments] =
        [usual.evals, usual.batch_evals, usual.deployments].map(|time| time.min(KEPT_WHEN_FULL));
    let retention = Retention { evals, batch_evals, deployments, ..usual };
    let watch = store.watch([Topic::NearlyFull]);
    loop {
        let names: Vec<_> = store.snapshot().nearly_full_environments().cloned().collect();
        if names.is_empty() {
            watch.changed().await;
            continue;
        }
        let began = Instant::now();
        for name in names {
            let mut next = Some(JobKey::new(name, ""));
            while let Some(from) = next {
                next = store.submit(CollectEnvironment(CollectJobs { from, retention })).await?.output;
            }
        }
        // It takes at most a tenth of the writer's time.
        tokio::time::sleep(PAUSE.max(began.elapsed() * 9)).await;
    }
}

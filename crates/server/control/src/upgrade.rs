//! Moves the cluster to this program's format.
//!
//! Invariant: the format rises only when no running server is left behind by it, and none has been for a while.

use std::sync::Arc;

use tarpan_kit::{CancellationToken, Exit, WorkerResult};
use tarpan_model::cluster::Format;
use tarpan_state::command::BeginEpoch;
use tarpan_store::{Store, SubmitError};
use tokio::time::timeout;

use crate::control::ControlState;

/// The format that a term can begin with. A single server and a new cluster have nobody to wait for.
pub(crate) fn format_at_once(store: &Store) -> Format {
    let view = store.snapshot();
    if store.cluster().is_none() || view.index() == 0 { store.common_format() } else { view.format() }
}

pub(crate) async fn run(control: Arc<ControlState>, cancel: CancellationToken) -> WorkerResult {
    let raised = cancel.run_until_cancelled(raise_when_all_are_new(&control)).await.transpose()?;
    Ok(raised.map_or(Exit::Stopped, |()| Exit::Finished))
}

async fn raise_when_all_are_new(control: &ControlState) -> Result<(), SubmitError> {
    if let Some(mut servers) = control.store.cluster() {
        let has_old =
            |cluster: &Arc<tarpan_store::ClusterStatus>| cluster.servers.iter().any(|it| it.format < Format::CURRENT);
        loop {
            servers.wait_for(|cluster| !has_old(cluster)).await.map_err(|_| SubmitError::Stopped)?;
            // An old server that is only being restarted holds no lease for a moment.
            if timeout(control.settings.failover_grace.to_std(), servers.wait_for(has_old)).await.is_err() {
                break;
            }
        }
    }
    control.store.submit(BeginEpoch { format: Format::CURRENT }).await?;
    control.create_expected_ca().await;
    tracing::info!(format = %Format::CURRENT, "all servers are upgraded, so the cluster has moved to their format");
    Ok(())
}

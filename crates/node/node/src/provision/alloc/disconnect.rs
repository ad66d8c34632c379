//! Stops an allocation whose node has reached no server for its `stop_on_client_after`.

use tarpan_model::time::Nanos;

use super::AllocProvision;
use crate::alloc::{AllocState, ShutdownCause};
use crate::provision::AllocCx;

#[derive(Default)]
pub(super) struct Disconnect;

impl AllocProvision for Disconnect {
    async fn follow(&self, cx: &AllocCx) {
        loop {
            let after = cx.cell.wait_for(limit).await;
            tokio::select! {
                // Cancel-safe: both arms only wait, and the time counts from the loss of the link.
                () = cx.cell.until(|state| limit(state) != Some(after)) => {}
                () = cx.until_disconnected_for(after.to_std()) => break,
            }
        }
        cx.cell.update(|state| {
            state.progress.shutdown_cause.get_or_insert(ShutdownCause::Disconnected);
        });
    }
}

fn limit(state: &AllocState) -> Option<Nanos> {
    state.assignment.group().disconnect.as_ref()?.stop_on_client_after.filter(|after| *after > Nanos::ZERO)
}

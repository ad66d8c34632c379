//! Puts a task into its allocation's network, and behind the firewall.

use super::{Additions, TaskProvision};
use crate::provision::alloc::network;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct Network;

impl TaskProvision for Network {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), out: &mut Additions) -> Result<(), Failure> {
        out.network = network::create(cx).await?;
        let address = out.network.as_ref().map(|network| network.ip);
        if address != cx.state().progress.address {
            // The network has been recreated after a reboot.
            cx.cell.update(|state| state.progress.address = address);
        }
        Ok(())
    }

    async fn resume(&self, cx: &TaskCx<'_>, (): &mut (), _: &mut Additions) -> Result<(), Failure> {
        isolate(cx).await;
        Ok(())
    }
}

/// For a task that an earlier agent started, perhaps with no firewall. The task keeps running even if this fails.
pub(crate) async fn isolate(cx: &TaskCx<'_>) {
    let (id, environment) = (cx.state().run_id(cx.number), &cx.assignment().job.namespace);
    let isolated = async {
        cx.drivers.networks().isolate(&cx.cell.id.to_string(), environment).await?;
        cx.drivers.get(cx.task().driver).isolate(&id, environment).await
    };
    if let Err(error) = isolated.await {
        tracing::warn!(task = %id, %error, "cannot isolate a task that an earlier agent started");
    }
}

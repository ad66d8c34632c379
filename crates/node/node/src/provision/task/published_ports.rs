//! Opens the allocation's ports in the firewall before a task starts, when the address of its network is final.

use super::{Additions, TaskProvision};
use crate::provision::alloc::published_ports::host_ports;
use crate::provision::{Failure, TaskCx};

#[derive(Default)]
pub(super) struct PublishedPorts;

impl TaskProvision for PublishedPorts {
    type State = ();

    async fn prepare(&self, cx: &TaskCx<'_>, (): &mut (), _: &mut Additions) -> Result<(), Failure> {
        cx.drivers.firewall().publish(&cx.cell.id.to_string(), host_ports(&cx.state())).await;
        Ok(())
    }
}

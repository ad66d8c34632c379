//! The allocation's own network namespace, for `bridge` and `none` mode.

use std::time::Duration;

use tarpan_driver_api::{AllocNetwork, DriverError, NetworkSpec};
use tarpan_driver_spec::Networking;
use tarpan_kit::Backoff;
use tarpan_model::job::NetworkMode;
use tokio::time::sleep;

use super::{AllocAdditions, AllocProvision};
use crate::env;
use crate::provision::{AllocCx, Failure};

/// How often a failed removal is tried before the allocation is released all the same.
const RELEASE_TRIES: u32 = 5;

#[derive(Default)]
pub(super) struct Network;

impl AllocProvision for Network {
    fn wanted(&self, cx: &AllocCx) -> bool {
        cx.state().assignment.own_network().is_some()
    }

    async fn prepare(&self, cx: &AllocCx, out: &mut AllocAdditions) -> Result<(), Failure> {
        let network = create(cx).await.map_err(Failure::cannot("make the allocation's network"))?;
        out.address = network.map(|network| network.ip);
        Ok(())
    }

    async fn release(&self, cx: &AllocCx) -> Result<(), Failure> {
        let (assignment, id) = (cx.state().assignment.clone(), cx.cell.id.to_string());
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut tries = 1;
        while let Err(error) = cx.drivers.networks().destroy(&id).await {
            // If a driver is down, the network is swept when it returns.
            if tries == RELEASE_TRIES
                || assignment.tasks().any(|task| cx.machine.conditions.is_driver_down(task.driver))
            {
                return Err(Failure::cannot("remove an allocation's network")(error));
            }
            tries += 1;
            sleep(backoff.next_delay()).await;
        }
        Ok(())
    }
}

/// Makes the network, or finds it again. `None` if the allocation uses the host's.
pub(in crate::provision) async fn create(cx: &AllocCx) -> Result<Option<AllocNetwork>, DriverError> {
    let state = cx.state();
    let assignment = &state.assignment;
    let Some(network) = assignment.own_network() else { return Ok(None) };
    let env = env::of_group(&cx.machine, &state).map_err(|error| DriverError::Refused(error.to_string()))?;
    let spec = NetworkSpec {
        alloc_id: assignment.id.to_string(),
        environment: assignment.job.namespace.to_string(),
        hostname: Some(env.expand(&network.hostname)).filter(|name| !name.is_empty()),
        ports: assignment.ports(),
        dns: assignment.dns(&env),
        with_containers: assignment.tasks().any(|task| task.driver.spec().networking == Networking::Container),
        isolated: network.mode == NetworkMode::None,
    };
    cx.drivers.networks().create(&spec).await.map(Some)
}

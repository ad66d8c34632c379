//! The allocation's own network namespace, for `bridge` and `none` mode.

use std::time::Duration;

use tarpan_driver_api::{AllocNetwork, DriverError, NetworkSpec};
use tarpan_kit::Backoff;
use tarpan_model::driver::Networking;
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
        cx.state().plan.own_network().is_some()
    }

    async fn prepare(&self, cx: &AllocCx, out: &mut AllocAdditions) -> Result<(), Failure> {
        let network = create(cx).await.map_err(Failure::cannot("make the allocation's network"))?;
        out.address = network.map(|network| network.ip);
        Ok(())
    }

    async fn release(&self, cx: &AllocCx) -> Result<(), Failure> {
        let (plan, id) = (cx.state().plan.clone(), cx.cell.id.to_string());
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut tries = 1;
        while let Err(error) = cx.drivers.networks().destroy(&id).await {
            // If a driver is down, the network is swept when it returns.
            if tries == RELEASE_TRIES || plan.tasks().any(|task| cx.machine.fitness.is_driver_down(task.driver)) {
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
    let plan = &state.plan;
    let Some(network) = plan.own_network() else { return Ok(None) };
    let env = env::of_group(&cx.machine, &state).map_err(|error| DriverError::Refused(error.to_string()))?;
    let spec = NetworkSpec {
        alloc_id: plan.id.to_string(),
        environment: plan.job.namespace.to_string(),
        hostname: Some(env.expand(&network.hostname)).filter(|name| !name.is_empty()),
        ports: plan.ports(),
        dns: plan.dns(&env),
        with_containers: plan.tasks().any(|task| task.driver.spec().networking == Networking::Container),
        isolated: network.mode == NetworkMode::None,
    };
    cx.drivers.networks().create(&spec).await.map(Some)
}

//! Keeps the node's description of its drivers up to date.
//!
//! Invariant: when a driver first answers, or answers again, whatever it has that no allocation claims is destroyed
//! before it starts anything. So a task never runs beside a copy that was given up.

use tarpan_driver_api::{DriverError, Drivers, Fingerprint, Health, Networks};
use tarpan_driver_spec::DriverKind;
use tarpan_model::node::{DriverInfo, NodeInfo};
use tokio::sync::Semaphore;

use super::Machine;
use crate::allocations::Allocations;
use crate::health::ProblemSource;

/// Adds a permit to `known` for its first fingerprint.
pub(crate) async fn follow_driver(
    machine: &Machine,
    drivers: &dyn Drivers,
    allocations: &Allocations,
    kind: DriverKind,
    known: &Semaphore,
) {
    let (driver, conditions) = (drivers.get(kind), &machine.conditions);
    let (mut known, mut is_swept) = (Some(known), false);
    loop {
        let mut fingerprint = driver.fingerprint().await;
        if let Some(known) = known.take() {
            // The servers need not wait for the sweep, since tasks do.
            machine.change_info(|info| describe(info, kind, fingerprint.clone()));
            known.add_permits(1);
        }
        is_swept &= !conditions.is_driver_down(kind);
        if fingerprint.health == Health::Healthy && !is_swept {
            let unhealthy = async {
                loop {
                    driver.wait_for_change(Health::Healthy).await;
                    let now = driver.fingerprint().await;
                    if now.health != Health::Healthy {
                        return now;
                    }
                }
            };
            // Cancel-safe: a sweep that is cut short is made again.
            tokio::select! {
                swept = sweep(machine, drivers, allocations, kind) => match swept {
                    Ok(is_clean) => is_swept = is_clean,
                    Err(error) => {
                        fingerprint.health = Health::Unhealthy;
                        fingerprint.description = error.to_string();
                    }
                },
                now = unhealthy => fingerprint = now,
            }
        }
        let health = fingerprint.health;
        publish(machine, kind, fingerprint);
        // Cancel-safe: both arms only wait.
        tokio::select! {
            () = driver.wait_for_change(health) => {}
            () = conditions.until_driver_recheck(kind) => is_swept = false,
        }
    }
}

/// Call after a failure. Returns whether the driver is down.
pub(crate) async fn examine_driver(machine: &Machine, drivers: &dyn Drivers, kind: DriverKind) -> bool {
    let conditions = &machine.conditions;
    if !conditions.is_driver_down(kind) {
        let fingerprint = drivers.get(kind).fingerprint().await;
        if fingerprint.health != Health::Healthy {
            publish(machine, kind, fingerprint);
            conditions.recheck_driver(kind);
        }
    }
    conditions.is_driver_down(kind)
}

fn publish(machine: &Machine, kind: DriverKind, fingerprint: Fingerprint) {
    let health = fingerprint.health;
    let was_down = machine.conditions.is_driver_down(kind);
    let problem =
        (health != Health::Healthy).then(|| format!("driver {kind} is unhealthy: {}", fingerprint.description));
    match (was_down, health) {
        (false, Health::Unhealthy) => tracing::error!(%kind, error = fingerprint.description, "a driver is unhealthy"),
        (true, Health::Healthy) => tracing::info!(%kind, "a driver is healthy"),
        _ => {}
    }
    machine.change_info(|info| describe(info, kind, fingerprint));
    machine.config.health.set(ProblemSource::Driver(kind), problem.clone().filter(|_| health == Health::Unhealthy));
    machine.conditions.set_driver(kind, problem.as_deref());
}

fn describe(info: &mut NodeInfo, kind: DriverKind, Fingerprint { health, description, details }: Fingerprint) {
    let (own, below) = (format!("driver.{kind}"), format!("driver.{kind}."));
    info.attributes.retain(|name, _| *name != own && !name.starts_with(&below));
    let (detected, healthy) = (health != Health::Undetected, health == Health::Healthy);
    // A driver that answers keeps its details after a failed sweep, since running tasks need the bridge's address.
    if healthy || !details.is_empty() {
        info.attributes.extend(details.into_iter().map(|(name, value)| (format!("{below}{name}"), value)));
        info.attributes.insert(own, "1".to_owned());
    }
    info.drivers.insert(kind, DriverInfo { detected, healthy, description });
}

/// Destroys the runs that no allocation claims. False if one could not be destroyed, and an error if the driver cannot
/// list them.
pub(crate) async fn sweep(
    machine: &Machine,
    drivers: &dyn Drivers,
    allocations: &Allocations,
    kind: DriverKind,
) -> Result<bool, DriverError> {
    let driver = drivers.get(kind);
    driver.stop_orphans(&machine.config.alloc_dir, &allocations.lost.at_start()).await?;
    let mut found = driver.list().await?;
    // Checked after the listing, so that a task started meanwhile is claimed.
    allocations.drop_claimed(&mut found);
    let mut is_clean = true;
    for id in &found {
        tracing::info!(task = %id, "destroying a task that no allocation claims");
        if let Err(error) = driver.destroy(id).await {
            tracing::warn!(task = %id, %error, "cannot destroy a task that no allocation claims");
            is_clean = false;
        }
    }
    if !found.is_empty() {
        sweep_networks(drivers.networks(), allocations).await;
    }
    Ok(is_clean)
}

/// Adds a permit to `known` once it is known whether bridge mode works here.
pub(crate) async fn detect_bridge(
    machine: &Machine,
    networks: &dyn Networks,
    allocations: &Allocations,
    known: &Semaphore,
) {
    let attributes = networks.attributes().await;
    machine.change_info(|info| {
        info.bridge = networks.available();
        info.attributes.extend(attributes);
    });
    known.add_permits(1);
    sweep_networks(networks, allocations).await;
}

async fn sweep_networks(networks: &dyn Networks, allocations: &Allocations) {
    let is_over = |id| !allocations.lost.contains(id) && allocations.get(id).is_none_or(|it| it.state().is_released());
    for id in networks.list() {
        if id.parse().is_ok_and(is_over)
            && let Err(error) = networks.destroy(&id).await
        {
            tracing::warn!(alloc = id, %error, "cannot remove an orphaned network");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_outlast_a_failed_sweep_but_not_a_driver_that_stops_answering() {
        let (mut info, kind) = (NodeInfo::default(), DriverKind::Docker);
        let answered = Fingerprint::healthy([("bridge_ip", "172.17.0.1".to_owned())]);
        describe(&mut info, kind, Fingerprint { health: Health::Unhealthy, ..answered.clone() });
        assert!(!info.drivers[&kind].healthy);
        assert_eq!(info.attributes["driver.docker.bridge_ip"], "172.17.0.1");
        describe(&mut info, kind, Fingerprint { health: Health::Unhealthy, details: [].into(), ..answered });
        assert!(info.attributes.is_empty());
    }
}

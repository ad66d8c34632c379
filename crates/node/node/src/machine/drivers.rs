//! Keeps the node's description of its drivers true.
//!
//! Invariant: when a driver first answers, or answers again, whatever it has that no allocation claims is destroyed
//! before it starts anything. So a task never runs beside a copy that was given up.

use std::sync::Arc;

use tarpan_drivers::{DriverError, Fingerprint, Health};
use tarpan_model::driver::DriverKind;
use tarpan_model::node::{DriverInfo, NodeInfo};
use tokio::sync::Semaphore;

use crate::agent::Node;
use crate::health::Cause;

/// Adds a permit to `known` for its first fingerprint.
pub(crate) async fn follow_driver(node: Arc<Node>, kind: DriverKind, known: Arc<Semaphore>) {
    let (driver, fitness) = (node.drivers.get(kind), &node.machine.fitness);
    let (mut known, mut is_swept) = (Some(known), false);
    loop {
        let mut fingerprint = driver.fingerprint().await;
        if let Some(known) = known.take() {
            // The servers need not wait for the sweep, since tasks do.
            node.machine.change_info(|info| describe(info, kind, fingerprint.clone()));
            known.add_permits(1);
        }
        is_swept &= !fitness.is_driver_down(kind);
        if fingerprint.health == Health::Healthy && !is_swept {
            let ailing = async {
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
                swept = sweep(&node, kind) => match swept {
                    Ok(is_clean) => is_swept = is_clean,
                    Err(error) => (fingerprint.health, fingerprint.description) = (Health::Unhealthy, error.to_string()),
                },
                now = ailing => fingerprint = now,
            }
        }
        let health = fingerprint.health;
        publish(&node, kind, fingerprint);
        // Cancel-safe: both arms only wait.
        tokio::select! {
            () = driver.wait_for_change(health) => {}
            () = fitness.driver_suspected(kind) => is_swept = false,
        }
    }
}

/// For after a failure: whether the driver is to blame.
pub(crate) async fn examine_driver(node: &Node, kind: DriverKind) -> bool {
    let fitness = &node.machine.fitness;
    if !fitness.is_driver_down(kind) {
        let fingerprint = node.drivers.get(kind).fingerprint().await;
        if fingerprint.health != Health::Healthy {
            publish(node, kind, fingerprint);
            fitness.suspect_driver(kind);
        }
    }
    fitness.is_driver_down(kind)
}

fn publish(node: &Node, kind: DriverKind, fingerprint: Fingerprint) {
    let (machine, health) = (&node.machine, fingerprint.health);
    let was_down = machine.fitness.is_driver_down(kind);
    let trouble =
        (health != Health::Healthy).then(|| format!("driver {kind} is unhealthy: {}", fingerprint.description));
    match (was_down, health) {
        (false, Health::Unhealthy) => tracing::error!(%kind, error = fingerprint.description, "a driver is unhealthy"),
        (true, Health::Healthy) => tracing::info!(%kind, "a driver is healthy"),
        _ => {}
    }
    machine.change_info(|info| describe(info, kind, fingerprint));
    machine.config.health.set(Cause::Driver(kind), trouble.clone().filter(|_| health == Health::Unhealthy));
    machine.fitness.set_driver(kind, trouble.as_deref());
}

fn describe(info: &mut NodeInfo, kind: DriverKind, Fingerprint { health, description, attributes }: Fingerprint) {
    let (own, below) = (format!("driver.{kind}"), format!("driver.{kind}."));
    info.attributes.retain(|name, _| *name != own && !name.starts_with(&below));
    info.attributes.extend(attributes);
    let (detected, healthy) = (health != Health::Undetected, health == Health::Healthy);
    info.drivers.insert(kind, DriverInfo { detected, healthy, description });
}

/// False if something would not go. An error if the driver cannot tell what it has.
pub(crate) async fn sweep(node: &Node, kind: DriverKind) -> Result<bool, DriverError> {
    let driver = node.drivers.get(kind);
    driver.stop_orphans(&node.config().alloc_dir, &node.roster.mislaid.at_start()).await?;
    let mut found = driver.list().await?;
    // Asked after the listing, so that a task started meanwhile is claimed.
    node.roster.drop_claimed(&mut found);
    let mut is_clean = true;
    for id in &found {
        tracing::info!(task = %id, "destroying a task that no allocation claims");
        if let Err(error) = driver.destroy(id).await {
            tracing::warn!(task = %id, %error, "cannot destroy a task that no allocation claims");
            is_clean = false;
        }
    }
    if !found.is_empty() {
        sweep_networks(node).await;
    }
    Ok(is_clean)
}

/// Adds a permit to `known` once it is known whether bridge mode works here.
pub(crate) async fn learn_bridge(node: Arc<Node>, known: Arc<Semaphore>) {
    let networks = node.drivers.networks();
    let attributes = networks.attributes().await;
    node.machine.change_info(|info| {
        info.bridge = networks.available();
        info.attributes.extend(attributes);
    });
    known.add_permits(1);
    sweep_networks(&node).await;
}

async fn sweep_networks(node: &Node) {
    let networks = node.drivers.networks();
    let is_over =
        |id| !node.roster.mislaid.contains(id) && node.roster.get(id).is_none_or(|it| it.state().is_released());
    for id in networks.list() {
        if id.parse().is_ok_and(is_over)
            && let Err(error) = networks.destroy(&id).await
        {
            tracing::warn!(alloc = id, %error, "cannot remove a stray network");
        }
    }
}

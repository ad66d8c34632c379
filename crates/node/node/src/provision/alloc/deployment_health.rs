//! Gives a deployment or a migration its verdict on the allocation's health when that is due.

use super::AllocProvision;
use crate::alloc::health;
use crate::provision::AllocCx;

#[derive(Default)]
pub(super) struct DeploymentHealth;

impl AllocProvision for DeploymentHealth {
    async fn follow(&self, cx: &AllocCx) {
        health::track(&cx.cell).await;
    }
}

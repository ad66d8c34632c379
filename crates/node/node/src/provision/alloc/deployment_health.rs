//! Records the allocation's health verdict for a deployment or a migration when it is due.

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

//! The metrics of registry sync.

use prometheus_client::registry::Registry;

use super::series::Gauges;
use crate::RegistryStatus;

pub(super) fn register(registry: &mut Registry, status: &RegistryStatus) {
    let in_sync = Gauges::new(registry, "registry_in_sync", "1 if it agrees with the catalogue", ["registry"]);
    let failing = Gauges::new(registry, "registry_resync_failing", "1 if its last resync failed", ["registry"]);
    let labels = ["registry", "environment", "status"];
    let services = Gauges::new(registry, "registry_services", "The services that are synced to it", labels);
    for outside in status.0(&|_| true) {
        let name = outside.name.as_str();
        in_sync.add([name], outside.in_sync.into());
        failing.add([name], (!outside.error.is_empty()).into());
        for service in &outside.services {
            services.add([name, service.namespace.as_str(), "in_sync"], service.in_sync.into());
            services.add([name, service.namespace.as_str(), "behind"], (!service.in_sync).into());
        }
    }
}

//! How long the agent's certificates last.

use std::time::SystemTime;

use prometheus_client::registry::Registry;
use tarpan_tls::Validity;

use super::series::Gauges;

pub(super) fn register(registry: &mut Registry, certificates: &[Validity]) {
    if certificates.is_empty() {
        return;
    }
    let left =
        Gauges::new(registry, "certificate_remaining_seconds", "Until a certificate in use expires", ["setting"]);
    for certificate in certificates {
        left.add([certificate.setting], certificate.remaining(SystemTime::now()).as_secs());
    }
}

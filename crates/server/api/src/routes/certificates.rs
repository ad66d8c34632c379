//! What the ends of an agent's certificates mean for its health.

use std::time::SystemTime;

use tarpan_tls::{Standing, Validity};
use tarpan_wire::agent::Health;

/// One that is near its end is only named, so that a load balancer keeps an agent that still works.
pub(super) fn add_to(health: &mut Health, certificates: &[Validity], now: SystemTime) {
    for certificate in certificates.iter().filter(|it| it.standing(now) != Standing::Valid) {
        for role in health.server.iter_mut().chain(&mut health.client) {
            role.note(certificate.describe(now));
            role.ok &= certificate.standing(now) != Standing::Invalid;
        }
    }
}

//! Adds expired and expiring certificates to an agent's health.

use std::time::SystemTime;

use tarpan_tls::{Validity, ValidityStatus};
use tarpan_wire::agent::Health;

/// A certificate that expires soon is only mentioned, so that a load balancer keeps an agent that still works.
pub(super) fn add_to(health: &mut Health, certificates: &[Validity], now: SystemTime) {
    for certificate in certificates.iter().filter(|it| it.status(now) != ValidityStatus::Valid) {
        for role in health.server.iter_mut().chain(&mut health.client) {
            role.note(certificate.describe(now));
            role.ok &= certificate.status(now) != ValidityStatus::Invalid;
        }
    }
}

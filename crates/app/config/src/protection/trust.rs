//! Whether an agent uses the cluster's own CA, and for what.
//!
//! It does unless the agent is open, or the `tls` block says how the link is to be.

use tarpan_control::{AccessMode, TrustSettings};
use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_model::time::Nanos;

use crate::inert::Shape::Keys;
use crate::inert::Warnings;
use crate::value::{boolean, nanos};

const USUAL_TTL: Nanos = Nanos::hours(30 * 24);

/// Reads its share of the `tls` block. `is_reachable` if the agent listens beyond loopback.
pub(crate) fn read(
    tls: &mut Block,
    mode: AccessMode,
    is_reachable: bool,
    warnings: &mut Warnings,
) -> Result<Option<TrustSettings>, Error> {
    if !mode.is_guarded() || !tls.all("rpc", boolean)?.is_empty() {
        warnings.no_effect(tls, "the cluster's own CA is not in use", &[Keys("certificate_ttl")])?;
        return Ok(None);
    }
    Ok(Some(TrustSettings {
        on_api: tls.all("http", boolean)?.is_empty(),
        is_expected: is_reachable,
        certificate_ttl: tls.get("certificate_ttl", ttl)?.unwrap_or(USUAL_TTL),
    }))
}

fn ttl(text: &str) -> Result<Nanos, SettingError> {
    let within = Some(nanos(text)?).filter(|ttl| (Nanos::seconds(3)..=Nanos::hours(365 * 24)).contains(ttl));
    within.ok_or_else(|| SettingError::expected("from \"3s\" to \"8760h\"", text))
}

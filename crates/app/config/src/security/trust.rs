//! Whether an agent uses the cluster's own CA, and for what.
//!
//! It does unless access control is off, or the `tls` block sets `rpc`.

use tarpan_control::{AccessMode, TrustSettings};
use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_model::time::Nanos;

use crate::no_effect::Schema::Keys;
use crate::no_effect::Warnings;
use crate::value::{boolean, nanos};

const DEFAULT_TTL: Nanos = Nanos::hours(30 * 24);

/// Reads the settings of the `tls` block that concern the cluster's CA. `is_reachable` if the agent listens
/// beyond loopback.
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
        certificate_ttl: tls.get("certificate_ttl", ttl)?.unwrap_or(DEFAULT_TTL),
    }))
}

fn ttl(text: &str) -> Result<Nanos, SettingError> {
    let within = Some(nanos(text)?).filter(|ttl| tarpan_model::pool::CERTIFICATE_TTLS.contains(ttl));
    within.ok_or_else(|| SettingError::expected("from \"3s\" to \"8760h\"", text))
}

//! The `acl`, `tls` and `audit` blocks.
//!
//! Invariant: a protection that is asked for and could not take effect is an error.

pub(crate) mod trust;

use std::path::Path;
use std::time::Duration;

use tarpan_api::AuditSettings;
use tarpan_control::{AccessMode, AccessSettings};
use tarpan_hcl1::{Block, Error, SettingError};

use crate::TlsConfig;
use crate::agent::switch;
use crate::no_effect::Schema::{Keys, Labelled};
use crate::no_effect::Warnings;
use crate::value::{boolean, bytes, choice, duration, nanos, nonzero, path, set, unsigned};

/// Refuses the setting if it is set and `condition` is false.
fn require(condition: bool, block: &mut Block, name: &'static str, problem: &str) -> Result<(), Error> {
    match block.items(name).pop().filter(|_| !condition) {
        Some(item) => Err(block.error(item, problem)),
        None => Ok(()),
    }
}

pub(crate) fn read_acl(mut acl: Block, dev: bool, warnings: &mut Warnings) -> Result<AccessSettings, Error> {
    // A later file cannot turn off what an earlier one turned on.
    let mode = match acl.all("enabled", boolean)?.into_iter().max() {
        Some(true) => AccessMode::Policies,
        Some(false) => AccessMode::Open,
        None if dev => AccessMode::Personal,
        None => AccessMode::Closed,
    };
    let mut access = AccessSettings { mode, ..AccessSettings::default() };
    set(&mut access.token_min_ttl, nonzero(acl.all("token_min_expiration_ttl", nanos)?));
    set(&mut access.token_max_ttl, nonzero(acl.all("token_max_expiration_ttl", nanos)?));
    for name in ["token_min_expiration_ttl", "token_max_expiration_ttl"] {
        require(access.token_min_ttl <= access.token_max_ttl, &mut acl, name, "puts the minimum above the maximum")?;
    }
    warnings.no_effect(&mut acl, "a change to rights counts at once", &[Keys("token_ttl policy_ttl role_ttl")])?;
    warnings.no_effect(&mut acl, "there is one region", &[Keys("replication_token")])?;
    acl.finish().map(|()| access)
}

/// `server.client_introduction`.
pub(crate) fn read_joining(
    mut block: Block,
    access: &mut AccessSettings,
    warnings: &mut Warnings,
) -> Result<(), Error> {
    match block.get("enforcement", choice(&[("none", false), ("warn", false), ("strict", true)]))? {
        Some(true) => require(
            access.mode.is_guarded(),
            &mut block,
            "enforcement",
            "needs access control, which `acl.enabled` turns off",
        )?,
        _ => warnings.no_effect(
            &mut block,
            "new nodes prove themselves unless `acl.enabled` is false",
            &[Keys("enforcement")],
        )?,
    }
    set(&mut access.join_max_ttl, nonzero(block.all("max_identity_ttl", nanos)?));
    let default_ttl = nonzero(block.all("default_identity_ttl", nanos)?);
    access.join_default_ttl = default_ttl.unwrap_or(access.join_default_ttl.min(access.join_max_ttl));
    require(
        access.join_default_ttl <= access.join_max_ttl,
        &mut block,
        "default_identity_ttl",
        "is above `max_identity_ttl`",
    )?;
    block.finish()
}

pub(crate) fn read_tls(mut tls: Block, warnings: &mut Warnings) -> Result<Option<TlsConfig>, Error> {
    let (http, rpc) = (switch(&mut tls, "http")?, switch(&mut tls, "rpc")?);
    let (verify_https_client, verify_server_hostname) =
        (switch(&mut tls, "verify_https_client")?, switch(&mut tls, "verify_server_hostname")?);
    let (ca_file, own) = (tls.get("ca_file", path)?, tls.get("cert_file", path)?.zip(tls.get("key_file", path)?));
    let versions = [("tls10", false), ("tls11", false), ("tls12", false), ("tls13", true)];
    let only_tls13 = tls.get("tls_min_version", choice(&versions))?.unwrap_or(false);
    for (name, is_on, condition, problem) in [
        ("http", http, own.is_some(), "needs a `cert_file` and a `key_file`"),
        ("rpc", rpc, own.is_some() && ca_file.is_some(), "needs a `cert_file`, a `key_file` and a `ca_file`"),
        ("verify_https_client", verify_https_client, http && ca_file.is_some(), "needs `http = true` and a `ca_file`"),
        // The link's port takes API requests too, which client agents pass on.
        ("verify_https_client", verify_https_client, rpc, "needs `rpc = true`, or the API is open through `ports.rpc`"),
        ("verify_server_hostname", verify_server_hostname, rpc, "needs `rpc = true`"),
    ] {
        require(condition || !is_on, &mut tls, name, problem)?;
    }
    if !http && !rpc {
        warnings.no_effect(
            &mut tls,
            "neither `http` nor `rpc` is on",
            &[Keys("ca_file cert_file key_file tls_min_version")],
        )?;
    }
    warnings.fixed_switch(&mut tls, false, "the link takes either TLS or plain connections", "rpc_upgrade_mode")?;
    let fixed = "only AES-GCM and ChaCha20 with forward secrecy are offered";
    warnings.no_effect(&mut tls, fixed, &[Keys("tls_cipher_suites tls_prefer_server_cipher_suites")])?;
    tls.finish()?;
    Ok(own.filter(|_| http || rpc).map(|(cert_file, key_file)| TlsConfig {
        http,
        rpc,
        ca_file,
        cert_file,
        key_file,
        verify_https_client,
        verify_server_hostname,
        only_tls13,
    }))
}

pub(crate) fn read_audit(
    mut audit: Block,
    data_dir: &Path,
    warnings: &mut Warnings,
) -> Result<Option<AuditSettings>, Error> {
    let enabled = switch(&mut audit, "enabled")?;
    let mut settings = AuditSettings {
        path: data_dir.join("audit/audit.log"),
        mode: 0o600,
        enforced: true,
        rotate_bytes: 0,
        rotate_after: Duration::from_secs(24 * 3600),
        rotated_files: 0,
    };
    let sinks = audit.labelled("sink")?;
    if let Some((label, _)) = sinks.iter().find(|(label, _)| label.name != sinks[0].0.name) {
        return Err(label.location.error("the audit log has one `sink`"));
    }
    for (_, mut sink) in sinks {
        sink.get("type", choice(&[("file", ())]))?;
        sink.get("format", choice(&[("json", ())]))?;
        set(&mut settings.path, sink.get("path", path)?);
        set(&mut settings.mode, sink.get("mode", mode)?);
        set(
            &mut settings.enforced,
            sink.get("delivery_guarantee", choice(&[("enforced", true), ("best-effort", false)]))?,
        );
        set(&mut settings.rotate_bytes, sink.get("rotate_bytes", bytes)?);
        set(&mut settings.rotate_after, sink.get("rotate_duration", duration)?);
        set(&mut settings.rotated_files, sink.get("rotate_max_files", unsigned)?);
        sink.finish()?;
    }
    if !enabled {
        warnings.no_effect(&mut audit, "the audit log is off", &[Keys("sink")])?;
    }
    let filter = Labelled("filter", &[Keys("type endpoints stages operations")]);
    warnings.no_effect(&mut audit, "every change and every refusal is logged, and nothing else", &[filter])?;
    audit.finish().map(|()| enabled.then_some(settings))
}

fn mode(text: &str) -> Result<u32, SettingError> {
    let bits = u32::from_str_radix(text.trim(), 8).ok().filter(|bits| *bits <= 0o777);
    bits.ok_or_else(|| SettingError::expected("permissions in octal, such as \"0600\"", text))
}

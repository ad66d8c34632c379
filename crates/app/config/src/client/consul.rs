//! The `consul` block. Consul is used for one thing, the keys that templates read, and only if an address is given.

use tarpan_hcl1::{Block, Error, SettingError};
use tarpan_node::ConsulConfig;

use crate::no_effect::Schema::{Blocks, Keys};
use crate::no_effect::Warnings;
use crate::value::boolean;

pub(super) fn read(top: &mut Block, warnings: &mut Warnings) -> Result<Option<ConsulConfig>, Error> {
    let mut consul = top.block("consul")?;
    consul.all("name", |name| match name {
        "default" => Ok(()),
        _ => Err(SettingError::invalid("names a second Consul cluster, and Tarpan reads from one")),
    })?;
    let address = consul.get("address", |text| match text.split_once("://") {
        None | Some(("http" | "https", _)) => Ok(text.to_owned()),
        Some(_) => Err(SettingError::expected("host:port or an http or https URL", text)),
    })?;
    let (token, ssl) = (consul.text("token")?, consul.get("ssl", boolean)? == Some(true));
    if address.is_none() {
        warnings.no_effect(&mut consul, "no `consul.address` is set", &[Keys("token ssl")])?;
    }

    let catalogue = "services are in Tarpan's own catalogue";
    warnings.fixed_switch(&mut consul, false, catalogue, "auto_advertise checks_use_advertise")?;
    warnings.fixed_switch(
        &mut consul,
        false,
        "clients find their servers in `client.servers`",
        "server_auto_join client_auto_join",
    )?;
    warnings.no_effect(&mut consul, catalogue, &[
        Keys(
            "client_service_name client_http_check_name client_failures_before_critical client_failures_before_warning
            server_service_name server_http_check_name server_serf_check_name server_rpc_check_name
            server_failures_before_critical server_failures_before_warning tags grpc_address grpc_ca_file share_ssl
            allow_unauthenticated service_auth_method task_auth_method",
        ),
        Blocks("service_identity task_identity", &[Keys("aud env file ttl extra_claims")]),
    ])?;
    let plain = "Consul is asked with `token` alone, and its certificate is checked against the system's authorities";
    warnings.fixed_switch(&mut consul, true, plain, "verify_ssl")?;
    warnings.no_effect(&mut consul, plain, &[Keys("auth ca_file cert_file key_file namespace timeout")])?;
    consul.finish()?;

    let secured =
        |address: String| format!("https://{}", address.split_once("://").map_or(&*address, |(_, rest)| rest));
    Ok(address.map(|address| ConsulConfig { address: if ssl { secured(address) } else { address }, token }))
}

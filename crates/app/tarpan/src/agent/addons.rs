//! Configures a server's add-ons: where their files go, and how hooks reach the API.

mod own_addresses;

use tarpan_addons::{AddonSettings, Addons, HookNetwork};
use tarpan_config::{Config, ServerConfig};

use self::own_addresses::OwnAddresses;

pub(super) fn handle(config: &Config, server: &ServerConfig, url: &str, api: &tarpan_api::Settings) -> Addons {
    Addons::new(AddonSettings {
        folder: config.data_dir.join("addons"),
        address: url.to_owned(),
        ca_file: config.tls.as_ref().filter(|tls| tls.http).and_then(|tls| tls.ca_file.clone()),
        admission: api.admission.clone(),
        network: HookNetwork::new(&config.data_dir, OwnAddresses::of(config, server)),
        ..server.addons.clone()
    })
}

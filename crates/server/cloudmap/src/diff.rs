//! What an instance looks like in Cloud Map, and the next step towards that. No I/O.

use std::net::IpAddr;

use tarpan_discovery::registry::backend::Omitted;
use tarpan_discovery::registry::desired::{Health, Instance, RESERVED_PREFIX, Subset};
use tarpan_model::Labels;

use super::api::ServiceInfo;

/// Sets a new instance's initial health. It does not reflect the current health.
pub(super) const INITIAL_HEALTH: &str = "AWS_INIT_HEALTH_STATUS";
const MAX_CUSTOM: usize = 30;
/// The total length of all keys and values, less room for the initial health.
const MAX_TEXT: usize = 5000 - INITIAL_HEALTH.len() - "UNHEALTHY".len();

/// An instance as it is, or is wanted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct InstanceState {
    /// Without the initial health.
    pub(super) attributes: Labels,
    /// `None` if it is not known.
    pub(super) healthy: Option<bool>,
}

impl InstanceState {
    /// A placeholder for an instance that may or may not be there. It is in its subset and equals no wanted one, so it
    /// is written again or removed.
    pub(super) fn uncertain(subset: &Subset) -> Self {
        Self { attributes: subset.markers(), healthy: None }
    }

    /// `None` for an unready one in a service that cannot mark it so, and for one that the service would refuse.
    pub(super) fn wanted(
        subset: &Subset,
        instance: &Instance,
        service: &ServiceInfo,
        omitted: &mut Omitted,
    ) -> Option<Self> {
        if !service.records.can_hold(&instance.address) {
            omitted.addresses.insert(instance.address.clone());
            return None;
        }
        let (mut attributes, custom_health) = (subset.markers(), service.custom_health);
        let mut room = MAX_CUSTOM - attributes.len();
        let address_key = match instance.address.parse() {
            Ok(IpAddr::V4(_)) => "AWS_INSTANCE_IPV4",
            Ok(IpAddr::V6(_)) => "AWS_INSTANCE_IPV6",
            Err(_) => "AWS_INSTANCE_CNAME",
        };
        attributes.insert(address_key.to_owned(), instance.address.clone());
        attributes.insert("AWS_INSTANCE_PORT".to_owned(), instance.port.to_string());
        let mut text: usize = attributes.iter().map(|(key, value)| key.len() + value.len()).sum();
        for (key, value) in &instance.meta {
            if is_legal(key, value) && room > 0 && text + key.len() + value.len() <= MAX_TEXT {
                (room, text) = (room - 1, text + key.len() + value.len());
                attributes.insert(key.clone(), value.clone());
            } else {
                omitted.meta.insert(key.clone());
            }
        }
        let ready = instance.health != Health::Unready;
        (ready || custom_health).then_some(Self { attributes, healthy: custom_health.then_some(ready) })
    }
}

fn is_legal(key: &str, value: &str) -> bool {
    (1..=255).contains(&key.len())
        && key.bytes().all(|byte| byte.is_ascii_graphic())
        && !["AWS_", RESERVED_PREFIX].iter().any(|prefix| key.starts_with(prefix))
        && value.len() <= 1024
        && value.bytes().all(|byte| byte.is_ascii_graphic() || b" \t".contains(&byte))
        && !value.starts_with([' ', '\t'])
}

pub(super) fn is_service_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
            && label.trim_matches('-') == label
    };
    name.len() <= 127 && name.split('.').all(is_label)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum InstanceWrite {
    /// Registers it with these attributes, after which its state is `then`.
    Register {
        attributes: Labels,
        then: InstanceState,
    },
    SetHealth(bool),
    Deregister,
}

pub(super) fn next_write(wanted: Option<&InstanceState>, held: Option<&InstanceState>) -> Option<InstanceWrite> {
    match (wanted, held) {
        (None, None) => None,
        (None, Some(_)) => Some(InstanceWrite::Deregister),
        // An instance is first published when it is ready.
        (Some(InstanceState { healthy: Some(false), .. }), None) => None,
        (Some(wanted), Some(held)) if wanted.attributes == held.attributes => {
            wanted.healthy.filter(|_| held.healthy != wanted.healthy).map(InstanceWrite::SetHealth)
        }
        (Some(wanted), held) => {
            let mut attributes = wanted.attributes.clone();
            let initial = wanted.healthy.map(|healthy| if healthy { "HEALTHY" } else { "UNHEALTHY" });
            attributes.extend(initial.map(|status| (INITIAL_HEALTH.to_owned(), status.to_owned())));
            // Whether registering again applies the initial health is not documented, so only agreement is trusted.
            let healthy = wanted.healthy.filter(|_| held.is_none_or(|held| held.healthy == wanted.healthy));
            Some(InstanceWrite::Register { attributes, then: InstanceState { healthy, ..wanted.clone() } })
        }
    }
}

//! Picks the backend for each `registry` block of a server.

use std::sync::Arc;

use anyhow::{Context, Result};
use tarpan_discovery::registry::backend::Backend;
use tarpan_discovery::registry::consul::Consul;
use tarpan_discovery::registry::{Registries, RegistrySettings, Target};

/// Contacts nothing.
pub fn open(all: &[RegistrySettings]) -> Result<Registries> {
    let mut registries = Vec::new();
    for settings in all {
        let backend = backend(settings).with_context(|| format!("cannot set up registry {:?}", settings.name))?;
        registries.push((settings.clone(), backend));
    }
    Ok(Registries::new(registries))
}

fn backend(settings: &RegistrySettings) -> Result<Arc<dyn Backend>> {
    match &settings.target {
        #[cfg(feature = "cloudmap")]
        Target::CloudMap(target) => Ok(Arc::new(tarpan_cloudmap::CloudMap::through_sdk(target, settings.resync))),
        #[cfg(not(feature = "cloudmap"))]
        Target::CloudMap(_) => anyhow::bail!(
            "this build of Tarpan has no support for AWS Cloud Map; build it with the cargo feature `cloudmap`, \
             or remove the block"
        ),
        Target::Consul(target) => Ok(Arc::new(Consul::new(target)?)),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn cloud_map_is_refused_exactly_when_it_is_not_built_in() {
        let (target, resync) = (Target::CloudMap(Default::default()), Duration::from_secs(300));
        let settings = RegistrySettings { name: "aws".into(), target, environments: Vec::new(), agents: false, resync };
        let refusal = open(&[settings]).err().map(|error| format!("{error:#}"));
        assert_eq!(refusal.is_none(), cfg!(feature = "cloudmap"));
        assert!(refusal.is_none_or(|text| text.contains("registry \"aws\"") && text.contains("feature `cloudmap`")));
    }
}

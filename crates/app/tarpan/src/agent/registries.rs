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
        Target::CloudMap(target) => Ok(Arc::new(tarpan_cloudmap::CloudMap::through_sdk(target, settings.resync))),
        Target::Consul(target) => Ok(Arc::new(Consul::new(target)?)),
    }
}

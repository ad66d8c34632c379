//! The status of the sync to external registries.

use std::sync::Arc;

use tarpan_acl::{Access, Area};
use tarpan_model::id::Namespace;
use tarpan_wire::registry::Registry;

use crate::{error::Result, listing::NamespaceScope, reply::Reply, request::Request};

type Report = dyn Fn(&dyn Fn(&Namespace) -> bool) -> Vec<Registry> + Send + Sync;

/// Gives the server's registries, with the services of the environments that may be shown.
#[derive(Clone)]
pub struct RegistryStatus(pub Arc<Report>);

impl std::fmt::Debug for RegistryStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RegistryStatus")
    }
}

/// The status is not part of the state, so this is not a blocking query.
pub async fn list(request: Request) -> Result<Reply> {
    let (scope, status) = (NamespaceScope::of(&request), request.settings().registries.as_ref());
    let mut registries = status.map(|status| status.0(&|namespace| scope.contains(namespace))).unwrap_or_default();
    // A resync reads the whole registry, so its error may name any environment's services.
    if !request.acl().allows(Area::Operator, Access::Read) {
        for registry in registries.iter_mut().filter(|registry| !registry.error.is_empty()) {
            registry.error = "the last resync failed; a token with operator read access is told why".into();
        }
    }
    Reply::json(&registries)
}

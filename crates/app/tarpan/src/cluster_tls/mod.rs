//! An agent's side of TLS with the cluster's own CA.

mod files;
mod node;
mod server;

use std::sync::Arc;

pub use node::{CertificateError, CertificateRequester, NodeTls, ask};
use server::ServerTls;
use tarpan_config::Config;
use tarpan_control::{Control, TrustSettings};
use tarpan_tls::{AgentTls, Connector};

/// Adds the cluster's own CA to what the operator's files cover, if it is used.
pub fn for_server(files: AgentTls, config: &Config, control: &Control) -> AgentTls {
    let Some(trust) = config.trust else { return files };
    let own = ServerTls::new(control.clone(), server::hosts(config), trust.certificate_ttl.to_std());
    files.with_cluster_ca(Connector::managed(own.clone()), trust.on_api.then_some(own))
}

/// The same for a client agent.
pub fn for_node(files: AgentTls, trust: TrustSettings, own: &Arc<NodeTls>) -> AgentTls {
    files.with_cluster_ca(own.for_tunnels(), trust.on_api.then_some(own.clone()))
}

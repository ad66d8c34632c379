//! Which nodes may join.
//!
//! Invariant: with access control on, a node enters a pool only with a certificate or a join token for that pool. From
//! then on its own secret proves it.

use tarpan_model::{id::PoolName, node::NodeInfo, time::Nanos};
use tarpan_state::command::RegisterNode;

use super::jwt::{Claims, Purpose};
use crate::{Control, KeyError, control::Inner};

/// What is known of a node before it has said anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// It is in this process, or has shown a node's certificate.
    Trusted,
    Unproven,
}

impl Control {
    /// A token with which any number of nodes can join `pool` until `ttl` ends. A `name` limits it to nodes so named.
    pub fn sign_for_joining(&self, name: &str, pool: &PoolName, ttl: Nanos) -> Result<String, KeyError> {
        let subject = format!("node-introduction:{}:{pool}:{name}:default", self.0.settings.region);
        let purpose = Purpose::Join { nomad_node_name: name.to_owned(), nomad_node_pool: pool.clone() };
        let view = self.0.store.snapshot();
        self.0.sign(&view, &Claims::lasting(&view, ttl, subject, purpose))
    }
}

impl Inner {
    /// The error is for the node's operator.
    pub(crate) fn admit_node(&self, origin: Origin, node: &RegisterNode, token: Option<&str>) -> Result<(), String> {
        let (view, NodeInfo { id, name, pool, .. }) = (self.store.snapshot(), &*node.info);
        let is_known = view.node(*id).is_some_and(|it| it.secret_digest == node.secret_digest && it.info.pool == *pool);
        if !self.settings.access.mode.is_guarded() || origin == Origin::Trusted || is_known {
            return Ok(());
        }
        let problem = match token.map(|token| self.verify(&view, token)) {
            None => "access control is on, and the node has neither a client certificate nor a join token".into(),
            Some(Some(claims)) if claims.has_expired(view.clock().now()) => "its join token has expired".into(),
            Some(Some(Claims { purpose: Purpose::Join { nomad_node_name, nomad_node_pool }, .. })) => {
                if nomad_node_pool != *pool {
                    format!("its join token is for node pool {nomad_node_pool:?}, not {pool:?}")
                } else if !nomad_node_name.is_empty() && nomad_node_name != *name {
                    format!("its join token is for a node named {nomad_node_name:?}, not {name:?}")
                } else {
                    return Ok(());
                }
            }
            Some(_) => "its token is no join token of this cluster".into(),
        };
        Err(format!("{problem}; make a token with `tarpan node intro create`, and pass it as -client-intro-token"))
    }
}

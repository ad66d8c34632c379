//! A node's id and secret.
//!
//! Invariant: they are durable before any server hears them, and never change afterwards.

use std::io;

use bytes::Bytes;
use ring::rand::SecureRandom;
use tarpan_model::id::NodeId;

use crate::files::replace_durably;
use crate::uplink::MembershipFile;
use crate::{NodeConfig, NodeError};

const FILE: &str = "identity";

pub(crate) struct Identity {
    pub id: NodeId,
    pub secret: Bytes,
}

/// The id of the node that `config` describes. It is made on first use.
pub fn node_id(config: &NodeConfig) -> Result<NodeId, NodeError> {
    super::make_dir(&config.state_dir, 0o700)?;
    Ok(Identity::load(config)?.id)
}

impl Identity {
    pub(super) fn load(config: &NodeConfig) -> Result<Self, NodeError> {
        if let Some(identity) = Self::read(config)? {
            return Ok(identity);
        }
        let path = config.state_dir.join(FILE);
        MembershipFile::begin(&config.state_dir).map_err(NodeError::at(&config.state_dir))?;
        let identity = Self::random().map_err(NodeError::at(&path))?;
        let text = format!("{}\n{}\n", identity.id, hex::encode(&identity.secret));
        replace_durably(&path, text.as_bytes()).map_err(NodeError::at(&path))?;
        Ok(identity)
    }

    /// `None` for a node that has never run.
    pub(super) fn read(config: &NodeConfig) -> Result<Option<Self>, NodeError> {
        let path = config.state_dir.join(FILE);
        match std::fs::read_to_string(&path) {
            Ok(text) => Self::parse(&text).map(Some).ok_or(NodeError::DamagedIdentity { path }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(source) => Err(NodeError::File { path, source }),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        Some(Self { id: words.next()?.parse().ok()?, secret: hex::decode(words.next()?).ok()?.into() })
    }

    fn random() -> io::Result<Self> {
        let (mut id, mut secret) = ([0; 16], [0; 32]);
        let source = ring::rand::SystemRandom::new();
        source.fill(&mut id).and(source.fill(&mut secret)).map_err(|_| io::Error::other("no random numbers"))?;
        Ok(Self { id: NodeId::from_u128(u128::from_be_bytes(id)), secret: Bytes::copy_from_slice(&secret) })
    }
}

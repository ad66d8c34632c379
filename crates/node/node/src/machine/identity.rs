//! A node's id and secret.
//!
//! Invariant: they are durable before they are sent to any server, and never change afterwards. A backup is kept in the
//! directory of allocations, so that they survive the loss of the state directory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::Bytes;
use ring::rand::SecureRandom;
use tarpan_files::AtomicFile;
use tarpan_model::id::NodeId;

use crate::files::AllocDir;
use crate::uplink::MembershipFile;
use crate::{NodeConfig, NodeError};

pub(crate) struct Identity {
    pub id: NodeId,
    pub secret: Bytes,
}

/// The id of the node that `config` describes. It is made on first use.
pub fn node_id(config: &NodeConfig) -> Result<NodeId, NodeError> {
    Ok(config.identity()?.0)
}

impl NodeConfig {
    /// The node's id and its secret. They are made on first use.
    pub fn identity(&self) -> Result<(NodeId, Bytes), NodeError> {
        super::make_dir(&self.state_dir, 0o700)?;
        Identity::load(self).map(|Identity { id, secret }| (id, secret))
    }
}

fn path(config: &NodeConfig) -> PathBuf {
    config.state_dir.join("identity")
}

fn backup_path(config: &NodeConfig) -> PathBuf {
    config.alloc_dir.join(".identity")
}

impl Identity {
    pub(super) fn load(config: &NodeConfig) -> Result<Self, NodeError> {
        if let Some(identity) = Self::read(config)? {
            return Ok(identity);
        }
        let (path, backup) = (path(config), Self::backup(config));
        if backup.is_none() {
            MembershipFile::begin(&config.state_dir).map_err(NodeError::at(&config.state_dir))?;
        }
        let identity = backup.map_or_else(Self::random, Ok).map_err(NodeError::at(&path))?;
        identity.write(&path).map_err(NodeError::at(&path))?;
        Ok(identity)
    }

    /// `None` for a node that has never run.
    pub(super) fn read(config: &NodeConfig) -> Result<Option<Self>, NodeError> {
        let path = path(config);
        match fs::read_to_string(&path) {
            Ok(text) => Self::parse(&text).map(Some).ok_or(NodeError::DamagedIdentity { path }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(source) => Err(NodeError::File { path, source }),
        }
    }

    /// The backup is used only if there are allocations, which may still run. Without any, a node that has lost its
    /// state is a new node.
    fn backup(config: &NodeConfig) -> Option<Self> {
        AllocDir::list(&config.alloc_dir).next()?;
        let backup = Self::parse(&fs::read_to_string(backup_path(config)).ok()?)?;
        tracing::warn!(node = %backup.id, "the node's state is lost; it takes its id from beside its allocations");
        Some(backup)
    }

    pub(super) fn write_backup(&self, config: &NodeConfig) {
        let (path, text) = (backup_path(config), self.text());
        if fs::read_to_string(&path).ok().as_ref() != Some(&text)
            && let Err(error) = self.write(&path)
        {
            tracing::warn!(file = %path.display(), %error, "cannot keep a copy of the node's id");
        }
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        AtomicFile::new(path).temporary_path(path.with_extension("new")).write(self.text())
    }

    fn text(&self) -> String {
        format!("{}\n{}\n", self.id, hex::encode(&self.secret))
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

//! Node meta that is set through the API. It overrides the config's, and survives a restart of the agent.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use tarpan_files::AtomicFile;
use tarpan_model::Labels;

use super::Machine;
use crate::{NodeConfig, NodeError};

/// `None` hides a key of the config.
pub(crate) type DynamicMeta = BTreeMap<String, Option<String>>;

/// Keeps a node's hello within the size that a server accepts before authentication.
const MAX_BYTES: usize = 256 << 10;

fn path(config: &NodeConfig) -> PathBuf {
    config.state_dir.join("meta.json")
}

pub(super) fn load(config: &NodeConfig) -> Result<DynamicMeta, NodeError> {
    let path = path(config);
    match std::fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(DynamicMeta::new()),
        read => read.and_then(|json| Ok(serde_json::from_slice(&json)?)).map_err(NodeError::at(&path)),
    }
}

pub(super) fn effective(from_config: &Labels, dynamic: &DynamicMeta) -> Labels {
    let kept = from_config.iter().filter(|(key, _)| !dynamic.contains_key(*key));
    let set = dynamic.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    kept.chain(set).map(|(key, value)| (key.clone(), value.clone())).collect()
}

impl Machine {
    /// Sets or unsets keys, and returns all that has been set this way. Blocks on the disk.
    pub fn set_meta(&self, changes: DynamicMeta) -> io::Result<DynamicMeta> {
        let mut meta = self.meta.lock();
        let mut next = meta.clone();
        next.extend(changes);
        next.retain(|key, value| value.is_some() || self.config.meta.contains_key(key));
        if next != *meta {
            let json = serde_json::to_vec(&next)?;
            if json.len() > MAX_BYTES {
                let message = format!("a node's meta may hold at most {} KiB", MAX_BYTES >> 10);
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            let path = path(&self.config);
            AtomicFile::new(&path).temporary_path(path.with_extension("new")).write(json)?;
            self.change_info(|info| info.meta = effective(&self.config.meta, &next));
            meta.clone_from(&next);
        }
        Ok(next)
    }
}

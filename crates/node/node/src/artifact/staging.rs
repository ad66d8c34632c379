//! The directories, out of every task's reach, in which artifacts are fetched and unpacked.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use tarpan_host::remove_tree_async;
use tarpan_model::id::AllocId;

use crate::NodeConfig;

pub(super) fn staging_root(config: &NodeConfig) -> PathBuf {
    config.alloc_dir.join(".staging")
}

fn list(config: &NodeConfig) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(staging_root(config)).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Starts removing the downloads that an earlier agent left.
pub(crate) fn clear_staging(config: &NodeConfig) {
    list(config).map(Staging).for_each(drop);
}

/// The directories of the downloads that are under way.
pub(crate) fn downloads(config: &NodeConfig) -> BTreeMap<AllocId, Vec<PathBuf>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for path in list(config) {
        if let Some(alloc) = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()) {
            found.entry(alloc).or_default().push(path);
        }
    }
    found
}

/// Removed when the last reference is dropped.
pub(super) struct Staging(pub PathBuf);

impl Staging {
    pub fn new(config: &NodeConfig, alloc: AllocId) -> io::Result<Arc<Self>> {
        let path = staging_root(config).join(format!("{alloc}.{:032x}", fastrand::u128(..)));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        Ok(Arc::new(Self(path)))
    }

    pub fn download(&self) -> PathBuf {
        self.0.join("download")
    }

    pub fn tree(&self) -> PathBuf {
        self.0.join("tree")
    }
}

impl Drop for Staging {
    /// If the agent stops first, the next one removes it.
    fn drop(&mut self) {
        let (Ok(runtime), path) = (tokio::runtime::Handle::try_current(), std::mem::take(&mut self.0)) else { return };
        runtime.spawn(async move {
            if let Err(error) = remove_tree_async(path).await {
                tracing::warn!(%error, "cannot remove a download");
            }
        });
    }
}

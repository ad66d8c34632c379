//! An agent's lock on its data directory.
//!
//! Invariant: at most one agent uses a directory. The lock ends with its process, so none is ever stale.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub const LOCK_FILE: &str = "agent.lock";

pub struct DataDir {
    path: PathBuf,
    throw_away: bool,
    _lock: File,
}

impl DataDir {
    /// An unused path in the temporary folder.
    pub fn fresh_path() -> PathBuf {
        let folder = std::env::temp_dir();
        folder.canonicalize().unwrap_or(folder).join(format!("tarpan-{:012x}", fastrand::u64(..1 << 48)))
    }

    /// A throw-away directory must be new, since it is removed on drop.
    pub fn open(path: &Path, throw_away: bool) -> Result<DataDir> {
        Self::create(path, throw_away)?;
        let lock = File::create(path.join(LOCK_FILE))
            .with_context(|| format!("cannot write in the data directory {path:?}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(DataDir { path: path.into(), throw_away, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "another agent is using the data directory {path:?}; stop it, or give this one a `data_dir` of its own"
            ),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock the data directory {path:?}"))
            }
        }
    }

    pub fn create(path: &Path, must_be_new: bool) -> Result<()> {
        // Tasks of other users must get through to their own directories.
        let created = DirBuilder::new().mode(0o711).recursive(!must_be_new).create(path);
        created.with_context(|| format!("cannot create the data directory {path:?}"))
    }

    pub fn is_in_use(path: &Path) -> bool {
        File::open(path.join(LOCK_FILE)).is_ok_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock)))
    }

    fn remove(&self) -> Result<()> {
        // Removing through a bind mount would delete the files at its source.
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        if String::from_utf8_lossy(&fs::read("/proc/self/mounts")?).contains(&format!("/{name}/")) {
            bail!("something is still mounted in it");
        }
        Ok(tarpan_host::remove_tree(&self.path)?)
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        if self.throw_away
            && let Err(error) = self.remove()
        {
            tracing::error!("cannot remove the throw-away directory {:?}: {error}", self.path);
        }
    }
}

//! Which cluster the node belongs to, and the last position in its history that the node has seen.
//!
//! Invariant: a position is in the file before the node acts on the message that carried it, and a new cluster or epoch
//! is synced first. The file is one sector that is written in place, which is cheap and works on a full disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tarpan_files::{AtomicFile, run_blocking, sync_directory};
use tarpan_model::cluster::{Membership, Position};

const FILE: &str = "cluster";
const SECTOR_BYTES: usize = 512;

pub(crate) struct MembershipFile {
    path: PathBuf,
    known: Mutex<Membership>,
}

impl MembershipFile {
    /// Marks a node whose identity is being created as one that has never joined a cluster.
    pub fn begin(state_dir: &Path) -> io::Result<()> {
        let path = state_dir.join(FILE);
        if path.exists() {
            return Ok(());
        }
        AtomicFile::new(&path).temporary_path(path.with_extension("new")).write(encode(Membership::New)?)
    }

    /// Without a readable file, the node accepts only a server that knows it.
    pub fn open(state_dir: &Path) -> Self {
        let path = state_dir.join(FILE);
        let known = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, known: Mutex::new(known.unwrap_or(Membership::Unrecorded)) }
    }

    pub fn get(&self) -> Membership {
        *self.known.lock()
    }

    /// Records the position that a server has sent. A server of format 1 sends none.
    pub async fn record_position(&self, position: Option<Position>) {
        let before = self.get();
        let (now, is_same_epoch) = match (before, position) {
            // Messages of one connection are built concurrently, and may arrive out of order.
            (Membership::Saw(old), Some(new)) if (old.cluster, old.epoch) == (new.cluster, new.epoch) => {
                (Membership::Saw(Position { index: old.index.max(new.index), ..new }), true)
            }
            (_, Some(new)) => (Membership::Saw(new), false),
            (Membership::New, None) => (Membership::Unrecorded, false),
            (_, None) => return,
        };
        if now == before {
            return;
        }
        *self.known.lock() = now;
        let saved = match self.write(now) {
            Ok(file) if !is_same_epoch => {
                let folder = self.path.with_file_name("");
                run_blocking(move || file.sync_all().and_then(|()| sync_directory(&folder))).await.flatten()
            }
            written => written.map(drop),
        };
        if let Err(error) = saved {
            tracing::warn!(
                path = %self.path.display(), %error,
                "cannot save how far the node has followed its cluster"
            );
        }
    }

    fn write(&self, membership: Membership) -> io::Result<File> {
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path)?;
        file.write_all_at(&encode(membership)?, 0)?;
        Ok(file)
    }
}

fn encode(membership: Membership) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(&membership)?;
    bytes.resize(SECTOR_BYTES - 1, b' ');
    bytes.push(b'\n');
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use tarpan_model::cluster::Epoch;
    use tarpan_model::id::{ClusterId, EpochId};

    use super::*;

    #[tokio::test]
    async fn the_next_agent_finds_the_furthest_point() {
        let dir = tempfile::tempdir().unwrap();
        let reopened = || MembershipFile::open(dir.path()).get();
        assert_eq!(reopened(), Membership::Unrecorded);
        MembershipFile::begin(dir.path()).unwrap();
        assert_eq!(reopened(), Membership::New);

        let file = MembershipFile::open(dir.path());
        file.record_position(None).await;
        assert_eq!(reopened(), Membership::Unrecorded);
        let at =
            |first, index| Position { cluster: ClusterId::MAX, epoch: Some(Epoch { id: EpochId::MAX, first }), index };
        for (seen, kept) in
            [(at(u64::MAX, u64::MAX), None), (at(1, 9), None), (at(1, 7), Some(at(1, 9))), (at(5, 6), None)]
        {
            file.record_position(Some(seen)).await;
            assert_eq!(reopened(), Membership::Saw(kept.unwrap_or(seen)));
        }
    }
}

//! The highest index that has been acknowledged, which distinguishes a log that has lost its end from one that a crash
//! cut short.
//!
//! Invariant: it is written only after the log's own sync, so it is never ahead of what is durable. It is not synced
//! itself, and costs a commit no second wait: after a power cut it may be behind or unreadable, and then proves less.

use std::{
    fs::File,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use tarpan_files::record::Found;
use tarpan_model::Index;

use super::FRAMING;

pub(super) const FILE: &str = "LAST-INDEX";

/// Without a file if the disk had no room for one, which must not stop a server.
pub(super) struct HighWaterMark(Option<File>);

impl HighWaterMark {
    pub(super) fn open(directory: &Path, index: Index) -> Self {
        let opened = File::options().write(true).create(true).truncate(false).mode(0o600).open(directory.join(FILE));
        let mark = Self(opened.ok());
        mark.raise(index);
        mark
    }

    /// A failure leaves it behind, which is safe.
    pub(super) fn raise(&self, index: Index) {
        let mut bytes = Vec::new();
        if let (Some(file), Ok(())) = (&self.0, FRAMING.encode(&index, &mut bytes)) {
            let _ = file.write_all_at(&bytes, 0);
        }
    }

    pub(super) fn read(directory: &Path) -> Option<Index> {
        let mut body = Vec::new();
        let found = FRAMING.read(&mut File::open(directory.join(FILE)).ok()?, &mut body).ok()?;
        rmp_serde::from_slice(&body).ok().filter(|_| found == Found::Record)
    }
}

//! Why the store could not be opened, or a write did not happen.

use std::{
    io,
    num::ParseIntError,
    path::{Path, PathBuf},
    sync::Arc,
};

use tarpan_model::Index;
use tarpan_state::{MissingJob, Refusal};

use crate::{DatabaseSize, EtcdError};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is damaged: {problem}. Nothing was changed; restore the data directory from a backup", path.display())]
    Damaged { path: PathBuf, problem: Damage },
    #[error(
        "{} has format {found}, and this version of Tarpan reads up to {supported}. Nothing was changed; use a newer \
         version",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error(
        "{} has lost its end: it stops at index {found}, and writes up to {acknowledged} were acknowledged. Nothing \
         was changed; put the whole log back or restore a snapshot. To go on without those writes, remove {}",
        path.display(), mark.display()
    )]
    LostEnd { path: PathBuf, found: Index, acknowledged: Index, mark: PathBuf },
    #[error("cannot encode a change")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("it was built on an earlier write that failed")]
    EarlierWriteFailed,
    #[error("another agent is using {}; stop it, or give this one a directory of its own", .0.display())]
    InUse(PathBuf),
    #[error(transparent)]
    Etcd(EtcdError),
    #[error("etcd cannot be used: it did not renew this server's lease in time")]
    LeaseNotRenewed,
    #[error(
        "{0}, so new jobs, variables and resources are refused, while running jobs are still looked after: compact it, \
         or raise its --quota-backend-bytes"
    )]
    EtcdNearlyFull(DatabaseSize),
    #[error("etcd's key {key} is damaged: {problem}. Nothing was changed; restore a snapshot under another prefix")]
    DamagedInEtcd { key: String, problem: Damage },
    #[error(
        "etcd's log ends at index {found}, and this server has seen index {seen}: etcd has been emptied or restored. \
         Restore a snapshot, or start the server again and accept its nodes with `tarpan operator recovery accept`"
    )]
    WentBack { found: Index, seen: Index },
    #[error("this server does not lead")]
    NotLeader,
    /// After this failure and the next, and no other, the write may have been stored all the same.
    #[error("the leader lost its lease or its way to etcd")]
    Unconfirmed(#[source] Option<EtcdError>),
    #[error("the disk failed both the write and its removal")]
    RollbackFailed(#[source] Box<StoreError>),
}

impl StoreError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    pub(crate) fn damaged(path: &Path, problem: Damage) -> Self {
        Self::Damaged { path: path.to_owned(), problem }
    }
}

/// What is wrong with stored data. It is shown in the middle of its [`StoreError`]'s message, so it is not that error's
/// source.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("it is missing")]
    Missing,
    #[error("it is missing, or the saved state before it is")]
    MissingSegment,
    #[error("it is missing, though the folder holds data")]
    MissingFormat,
    #[error("it names no format version")]
    NoFormatVersion,
    #[error("its name does not end in an index")]
    NoIndexInName,
    #[error("it does not match its checksum")]
    Checksum,
    #[error("a record does not match its checksum")]
    RecordChecksum,
    #[error("a record is missing or does not match its checksum")]
    MissingRecord,
    #[error("entry {index} follows entry {previous}")]
    Gap { index: Index, previous: Index },
    #[error("at byte {offset}, {damage}")]
    At { offset: u64, damage: Box<Damage> },
    #[error(transparent)]
    NotAnIndex(#[from] ParseIntError),
    #[error(transparent)]
    Decode(#[from] rmp_serde::decode::Error),
    #[error(transparent)]
    MissingJob(#[from] MissingJob),
    /// The thread that read it panicked.
    #[error(transparent)]
    Panic(io::Error),
}

impl Damage {
    pub(crate) fn at(self, offset: u64) -> Self {
        Self::At { offset, damage: Box::new(self) }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum SubmitError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the write could not be stored, and did not happen")]
    Storage(#[source] Arc<StoreError>),
    #[error("the server is shutting down")]
    Stopped,
    #[error("this server no longer leads, so the request did not happen; try again")]
    NotLeader,
    #[error("the write may or may not have been stored; read before you write again")]
    Unconfirmed(#[source] Arc<StoreError>),
}

impl From<Arc<StoreError>> for SubmitError {
    fn from(error: Arc<StoreError>) -> Self {
        match *error {
            StoreError::NotLeader => Self::NotLeader,
            StoreError::Unconfirmed(_) | StoreError::RollbackFailed(_) => Self::Unconfirmed(error),
            _ => Self::Storage(error),
        }
    }
}

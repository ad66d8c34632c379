//! The keys under the prefix, and how bytes of any length are kept in them. All of it is part of the stored format.
//!
//! | Key | Value |
//! |---|---|
//! | `chunk/KIND/INDEX/TERM/N` | A piece of a large batch or state |
//! | `format` | As in the embedded log's `FORMAT` file |
//! | `handover` | Nothing. While it exists, no server claims `leader` for itself |
//! | `head` | The index of the last entry |
//! | `leader`, `server/ID` | A [`crate::ServerInfo`], for as long as its lease lasts |
//! | `log/INDEX` | A [`Blob`] with the batch that begins at that index |
//! | `state/INDEX` | A [`Blob`] with every row at that index |

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tarpan_model::Index;

use super::messages::Range;

/// The most that a [`Blob`] holds itself, which bounds the size of a page of the log.
pub(super) const INLINE_BYTES: usize = 64 << 10;
/// Well under etcd's default limit of 1.5 MiB for a request.
pub(super) const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlobKind {
    Log,
    State,
}

impl BlobKind {
    fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::State => "state",
        }
    }
}

/// Bytes, or the mark that commits the chunks that hold them. Chunks that no blob counts are never read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Blob {
    /// Of the leader that wrote it.
    pub term: i64,
    pub chunks: usize,
    pub bytes: Bytes,
}

/// Holds the prefix, with its last slash.
pub(super) struct Keys(String);

impl Keys {
    pub fn new(prefix: &str) -> Self {
        Self(format!("{}/", prefix.trim_end_matches('/')))
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.0)
    }

    fn range(&self, from: &str, until: &str) -> Range {
        Range { key: self.key(from), end: self.key(until), ..Range::default() }
    }

    pub fn format(&self) -> String {
        self.key("format")
    }

    pub fn handover(&self) -> String {
        self.key("handover")
    }

    pub fn head(&self) -> String {
        self.key("head")
    }

    pub fn leader(&self) -> String {
        self.key("leader")
    }

    pub fn server(&self, id: &str) -> String {
        self.key(&format!("server/{id}"))
    }

    pub fn servers(&self) -> Range {
        self.range("server/", "server0")
    }

    /// All but the chunks.
    pub fn watched(&self) -> Range {
        self.range("format", "state0")
    }

    pub fn blob(&self, kind: BlobKind, index: Index) -> String {
        self.key(&format!("{}/{index:020}", kind.name()))
    }

    pub fn blobs_from(&self, kind: BlobKind, first: Index) -> Range {
        Range { key: self.blob(kind, first), end: self.blob(kind, Index::MAX), ..Range::default() }
    }

    pub fn chunk(&self, kind: BlobKind, index: Index, term: i64, number: usize) -> String {
        self.key(&format!("chunk/{}/{index:020}/{term}/{number}", kind.name()))
    }

    /// The chunks from an index on.
    pub fn chunks_from(&self, kind: BlobKind, first: Index) -> Range {
        let name = kind.name();
        self.range(&format!("chunk/{name}/{first:020}"), &format!("chunk/{name}0"))
    }

    /// The blobs below an index and all chunks below it, also those of writes that were never committed.
    pub fn before(&self, kind: BlobKind, index: Index) -> [Range; 2] {
        let name = kind.name();
        ["", "chunk/"].map(|it| self.range(&format!("{it}{name}/"), &format!("{it}{name}/{index:020}")))
    }
}

/// Of a blob's key.
pub(super) fn index_of(key: &str) -> Option<Index> {
    key.rsplit('/').next()?.parse().ok()
}

//! The keys that variables are encrypted with.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Index, id::KeyId, time::Timestamp};

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RootKey {
    pub id: KeyId,
    pub material: Bytes,
    /// The material is itself encrypted, with the operator's key file.
    pub wrapped: bool,
    pub create_index: Index,
    pub create_time: Timestamp,
}

impl std::fmt::Debug for RootKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RootKey").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Encrypted bytes, with the key that opens them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sealed {
    pub key_id: KeyId,
    /// The nonce, then the ciphertext with its tag.
    pub data: Bytes,
}

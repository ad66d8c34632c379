//! The files and logs of an allocation.

use serde::{Deserialize, Serialize};

use crate::{Base64, Time};

/// `GET /v1/client/fs/stat/:id`, and an item of `ls`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FileInfo {
    pub name: String,
    pub is_dir: bool,
    pub size: u64,
    /// As `ls -l` shows it.
    pub file_mode: String,
    pub mod_time: Time,
    /// Not in a listing.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub content_type: String,
}

/// A piece of a log or a followed file. Frames follow each other with no separator, and `{}` is a heartbeat.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Frame {
    #[serde(skip_serializing_if = "crate::is_default")]
    pub data: Base64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub file: String,
    /// The position in `file` after `data`.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub offset: u64,
    /// `file deleted` or `file truncated`.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub file_event: String,
}

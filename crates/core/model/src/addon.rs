//! The add-ons of an environment: the files that describe them, their configuration, and what each module has put in.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{JobId, ModuleName},
    keyring::Sealed,
};

/// A folder of modules and global hooks, as it was uploaded.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bundle {
    pub files: BundleFiles,
    pub removal: Removal,
    /// When the files last changed.
    pub files_index: Index,
    pub modify_index: Index,
}

/// By path from the bundle's root, with `/` between its parts.
pub type BundleFiles = BTreeMap<String, BundleFile>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BundleFile {
    pub content: Bytes,
    pub executable: bool,
}

words!(
    /// Whether a bundle is on its way out. A forced removal runs no hooks.
    Removal { None = "none", Asked = "asked", Forced = "forced" }
);

/// The settings that operators and hooks have stored: one JSON object, encrypted since it holds passwords.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AddonConfig {
    pub sealed: Sealed,
    pub modify_index: Index,
}

/// What a module has put into its environment. It exists from before the module's first hook until after its last.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    pub module: ModuleName,
    /// Its templates have been applied, and not taken out again.
    pub installed: bool,
    pub jobs: BTreeMap<JobId, OwnedJob>,
}

impl Release {
    /// The key in a job's `meta` that names the module that rendered it.
    pub const META: &str = "tarpan_module";
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnedJob {
    /// Of the job as it was rendered.
    pub checksum: String,
    /// It finishes by itself and is then collected, so its absence is no fault.
    pub finishes: bool,
    /// It was rendered as stopped.
    pub stopped: bool,
}

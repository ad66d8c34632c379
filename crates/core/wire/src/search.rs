//! Searches by the start of an id, or by any part of a name.
//!
//! The contexts are `jobs`, `allocs`, `nodes`, `evals`, `deployment`, `namespaces`, `node_pools`, `scaling_policy`,
//! `vars` and `all`. A fuzzy search of jobs also answers under `groups`, `tasks`, `services`, `images` and `commands`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// `PUT /v1/search`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SearchRequest {
    pub prefix: String,
    pub context: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SearchResults {
    pub matches: BTreeMap<String, Vec<String>>,
    /// The contexts that had more matches than are given.
    pub truncations: BTreeMap<String, bool>,
}

/// `PUT /v1/search/fuzzy`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FuzzyRequest {
    pub text: String,
    pub context: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FuzzyResults {
    pub matches: BTreeMap<String, Vec<FuzzyMatch>>,
    pub truncations: BTreeMap<String, bool>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct FuzzyMatch {
    /// The name that matched.
    #[serde(rename = "ID")]
    pub id: String,
    /// The records that contain it, outermost first.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub scope: Vec<String>,
}

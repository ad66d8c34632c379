//! Add-ons: their bundle, the state of their modules, their queues and logs, and the kinds of custom resources.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index,
    custom::ResourceKind,
    id::{JobId, KindName, ModuleName},
    time::Timestamp,
};

use crate::Base64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Upload {
    pub files: Vec<File>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct File {
    pub path: String,
    pub content: Base64,
    pub executable: bool,
}

/// The state of an environment's add-ons as a whole.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// There is no bundle.
    #[default]
    None,
    /// There is one, and this server runs no hooks.
    Off,
    Converging,
    Ready,
    /// Nothing is left to do but retry what has failed.
    Failing,
    Removing,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Status {
    pub state: State,
    /// The first converge since the bundle was loaded has ended.
    pub converged: bool,
    pub converge_tasks: usize,
    /// A failure that belongs to no module, such as a global hook's.
    pub error: String,
    /// In the order in which they run.
    pub modules: Vec<Module>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ModuleState {
    /// It has not been run yet.
    #[default]
    Waiting,
    Disabled,
    Running,
    Ready,
    Failing,
    Deleting,
}

impl ModuleState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Disabled => "disabled",
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Failing => "failing",
            Self::Deleting => "deleting",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Module {
    pub name: ModuleName,
    pub order: u32,
    pub enabled: bool,
    pub state: ModuleState,
    /// Why it is disabled or waits.
    pub reason: String,
    pub error: String,
    pub failures: u32,
    pub retry_time: Option<Timestamp>,
    pub hooks: Vec<String>,
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Queue {
    pub name: String,
    pub length: usize,
    /// The first hundred.
    pub tasks: Vec<Task>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Task {
    #[serde(rename = "Type")]
    pub kind: String,
    pub module: String,
    pub hook: String,
    /// How many binding contexts it carries.
    pub contexts: usize,
    /// `queued`, `running` or `waiting`.
    pub state: String,
    pub failures: u32,
    pub error: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Drained {
    pub removed: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct LogLine {
    /// Rises from line to line.
    pub number: Index,
    pub time: Timestamp,
    /// Empty for global hooks and the converge itself.
    pub module: String,
    pub hook: String,
    pub text: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Kind {
    pub kind: KindName,
    pub plural: String,
    #[serde(rename = "APIVersions")]
    pub api_versions: Vec<String>,
    pub module: ModuleName,
}

impl From<&ResourceKind> for Kind {
    fn from(kind: &ResourceKind) -> Self {
        Self {
            kind: kind.kind.clone(),
            plural: kind.plural.clone(),
            api_versions: kind.versions.keys().map(|version| kind.api_version(version)).collect(),
            module: kind.module.clone(),
        }
    }
}

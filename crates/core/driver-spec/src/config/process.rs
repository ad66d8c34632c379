//! What the two runtimes for processes start. The fields are the keys of `raw_exec` and `exec`.

use crate::Capabilities;
use crate::reader::{Expected, Reader};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RawExecConfig {
    pub command: String,
    pub args: Vec<String>,
    pub work_dir: Option<String>,
    pub oom_score_adj: Option<i64>,
}

impl RawExecConfig {
    pub(crate) fn read(fields: &mut Reader) -> Self {
        for key in ["cgroup_v1_override", "cgroup_v2_override"] {
            fields.unsupported(key, "every task runs in a cgroup of its own");
        }
        Self {
            command: fields.required("command"),
            args: fields.list("args"),
            work_dir: fields.parsed("work_dir", absolute),
            oom_score_adj: fields.integer("oom_score_adj", 0, 1000),
        }
    }
}

/// Whether a task gets a namespace of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NamespaceMode {
    #[default]
    Private,
    Host,
}

impl NamespaceMode {
    pub(crate) fn parse(text: &str) -> Result<Self, Expected> {
        match text {
            "private" => Ok(Self::Private),
            "host" => Ok(Self::Host),
            _ => Err(Expected::new("private or host")),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExecConfig {
    pub command: String,
    pub args: Vec<String>,
    pub work_dir: Option<String>,
    pub pid_mode: Option<NamespaceMode>,
    pub ipc_mode: Option<NamespaceMode>,
    pub cap_add: Capabilities,
    pub cap_drop: Capabilities,
}

impl ExecConfig {
    pub(crate) fn read(fields: &mut Reader) -> Self {
        Self {
            command: fields.required("command"),
            args: fields.list("args"),
            work_dir: fields.parsed("work_dir", absolute),
            pid_mode: fields.parsed("pid_mode", NamespaceMode::parse),
            ipc_mode: fields.parsed("ipc_mode", NamespaceMode::parse),
            cap_add: Capabilities::read(fields, "cap_add").unwrap_or_default(),
            cap_drop: Capabilities::read(fields, "cap_drop").unwrap_or_default(),
        }
    }
}

fn absolute(text: &str) -> Result<String, Expected> {
    if text.starts_with('/') { Ok(text.to_owned()) } else { Err(Expected::new("an absolute path")) }
}

//! The messages of an exec session: one JSON object in each websocket frame.

use serde::{Deserialize, Serialize};

use crate::Base64;

/// From the caller. `{}` is a heartbeat.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecInput {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Chunk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tty_size: Option<TerminalSize>,
}

/// From the task. The last one has `exited`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecOutput {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<Chunk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stderr: Option<Chunk>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub exited: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<ExecResult>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chunk {
    #[serde(skip_serializing_if = "crate::is_default")]
    pub data: Base64,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub close: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TerminalSize {
    pub height: u16,
    pub width: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecResult {
    #[serde(skip_serializing_if = "crate::is_default")]
    pub exit_code: i32,
}

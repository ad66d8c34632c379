//! What may be asked of a node's agent as a whole, rather than of its allocations. From format 2 on.

use std::{fmt, pin::Pin, sync::Arc};

use serde::{Deserialize, Serialize};
use tarpan_model::time::Nanos;

use crate::{CallError, StreamSender};

/// Each streams its answer as [`crate::Piece::Stdout`]s.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentCall {
    /// The lines that the agent logs from now on.
    Monitor(MonitorOptions),
    /// The lines that journald has of a systemd unit.
    Journal {
        unit: String,
        since: Nanos,
        follow: bool,
    },
    /// JSON that describes the machine.
    Host,
    /// The agent's arguments, separated by NULs.
    CommandLine,
    /// JSON that describes the node's identity.
    Identity,
    RenewIdentity,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct MonitorOptions {
    pub level: LogLevel,
    pub json: bool,
    pub include_location: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

type Answering = Pin<Box<dyn Future<Output = Result<(), CallError>> + Send>>;

/// The part of an agent that answers these calls for its node. It sends [`crate::Reply::Done`] itself, and may be
/// dropped at any time.
#[derive(Clone)]
pub struct AgentCallHandler(pub Arc<dyn Fn(AgentCall, StreamSender) -> Answering + Send + Sync>);

impl fmt::Debug for AgentCallHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AgentCallHandler")
    }
}

//! Messages between server and node.
//!
//! A node dials a server and keeps that one connection. It carries [`Up`] and [`Down`] messages, in order, and any
//! number of [`Stream`]s, each serving one [`Call`] with flow control of its own, so that a stalled log reader holds up
//! nothing else. Knows nothing of scheduling or of running tasks.

mod agent_call;
mod call;
mod caps;
mod connection;
mod dial;
mod directory;
mod encoded_jobs;
pub mod enrol;
mod error;
mod message;
mod outgoing;
mod query;
mod size;
mod stats;
mod stream;

pub use agent_call::{AgentCall, AgentCallHandler, LogLevel, MonitorOptions};
pub use call::*;
pub use caps::{Cap, Charge, Ledger, OverCap};
pub use connection::{Encoded, FrameWriter, Inbox, Incoming, Outbox, Transport, accept, connect};
pub use dial::{Dialer, Dialers, InProcess, ServerList, in_process};
pub use directory::*;
pub use encoded_jobs::EncodedJobs;
pub use error::LinkError;
pub use message::*;
pub use query::*;
pub use size::{PART_BYTES, encoded_size, in_parts, shorten_texts};
pub use stats::*;
pub use stream::{Stream, StreamReceiver, StreamSender};

//! A command run inside a task, for `alloc exec` and script checks.
//!
//! Invariant: a session that is dropped leaves no work behind in the agent.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{DriverError, ExitStatus};

#[derive(Debug, Clone, Default)]
pub struct ExecRequest {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The task's environment. It may hold secrets, so drivers keep no copy of it.
    pub env: BTreeMap<String, String>,
    /// With a terminal, all output arrives as `Stdout`.
    pub terminal: Option<TerminalSize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecInput {
    Stdin(Bytes),
    CloseStdin,
    Resize(TerminalSize),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecOutput {
    Stdout(Bytes),
    Stderr(Bytes),
    /// Always the last.
    Exited(ExitStatus),
}

/// Dropping the session kills the command.
#[derive(Debug)]
pub struct ExecSession {
    pub input: mpsc::Sender<ExecInput>,
    output: mpsc::Receiver<ExecOutput>,
    _pump: AbortOnDropHandle<()>,
}

/// What a command printed, and how it ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    /// Both streams, in the order that they arrived.
    pub output: Vec<u8>,
    pub status: ExitStatus,
}

impl ExecSession {
    /// Runs `pump`, which carries the command's input and output and gives its exit.
    pub fn run<F>(pump: impl FnOnce(mpsc::Receiver<ExecInput>, mpsc::Sender<ExecOutput>) -> F) -> Self
    where
        F: Future<Output = ExitStatus> + Send + 'static,
    {
        let (input, from_caller) = mpsc::channel(16);
        let (to_caller, output) = mpsc::channel(16);
        let pump = pump(from_caller, to_caller.clone());
        let pump = tokio::spawn(async move {
            let _ = to_caller.send(ExecOutput::Exited(pump.await)).await;
        });
        Self { input, output, _pump: AbortOnDropHandle::new(pump) }
    }

    /// Cancel-safe. `None` after `Exited`.
    pub async fn next(&mut self) -> Option<ExecOutput> {
        self.output.recv().await
    }

    /// Gives the command no input and waits for its end, keeping the first `limit` bytes that it prints.
    pub async fn capture(mut self, limit: usize) -> Captured {
        let _ = self.input.send(ExecInput::CloseStdin).await;
        // A pause follows each such amount, so that a command that prints without end costs little.
        const READ_AT_ONCE: usize = 1 << 20;
        let (mut output, mut printed) = (Vec::new(), 0_usize);
        loop {
            match self.next().await {
                Some(ExecOutput::Stdout(bytes) | ExecOutput::Stderr(bytes)) => {
                    output.extend(bytes.iter().take(limit - output.len()));
                    let before = printed / READ_AT_ONCE;
                    printed = printed.saturating_add(bytes.len());
                    if printed / READ_AT_ONCE > before {
                        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
                    }
                }
                Some(ExecOutput::Exited(status)) => return Captured { output, status },
                None => return Captured { output, status: ExitStatus::Unknown },
            }
        }
    }
}

impl ExecRequest {
    pub fn split(&self) -> Result<(&String, &[String]), DriverError> {
        self.command.split_first().ok_or_else(|| DriverError::Refused("no command was given to run".to_owned()))
    }
}

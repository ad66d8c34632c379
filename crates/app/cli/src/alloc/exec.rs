//! `alloc exec` and `action`: a command in a running task, joined to our own input and output.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tarpan_client::{Client, ExecReceiver, ExecSender, Request};
use tarpan_wire::Base64;
use tarpan_wire::exec::{Chunk, ExecInput, ExecOutput};
use tarpan_wire::job::JobAction;
use tokio::signal::unix::{SignalKind, signal};

use super::AllocSelector;
use super::terminal::{self, Escape, RawMode};
use crate::progress::FAILED;
use crate::{lookup, output};

/// Keeps proxies from closing a quiet session.
const HEARTBEAT: Duration = Duration::from_secs(10);

/// Run a command in a task
///
/// Exits with the command's exit code. Options go before the allocation: all that follows it is the command.
#[derive(clap::Args)]
pub(crate) struct Exec {
    /// The task. Needed only if there are several
    #[arg(long)]
    task: Option<String>,
    #[command(flatten)]
    session: ExecOptions,
    #[command(flatten)]
    selector: AllocSelector,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let command = self.command.strip_prefix(&["--".to_owned()]).unwrap_or(&self.command);
        ensure!(
            command.first().is_some_and(|program| !program.starts_with('-')),
            "options go before the allocation, and a command after it"
        );
        let (client, alloc) = self.selector.find(client).await?;
        let task = super::task_of(&client, &alloc, self.task).await?;
        self.session.run(client.exec(alloc.id, &task, command)).await
    }
}

/// Run one of the actions that a job defines
#[derive(clap::Args)]
pub(crate) struct Action {
    /// The job that defines it
    #[arg(long)]
    job: String,
    /// The allocation to run it in, in place of the newest
    #[arg(long, value_name = "allocation")]
    alloc: Option<String>,
    /// Its group. Needed only if several have an action of this name
    #[arg(long)]
    group: Option<String>,
    /// Its task. Needed only if several have an action of this name
    #[arg(long)]
    task: Option<String>,
    #[command(flatten)]
    session: ExecOptions,
    action: String,
}

impl Action {
    pub async fn run(self, client: &Client) -> Result<u8> {
        let (client, job) = lookup::job(client, &self.job).await?;
        let named = match &self.alloc {
            Some(prefix) => Some(lookup::allocation(&client, prefix).await?.1),
            None => None,
        };
        ensure!(
            named.as_ref().is_none_or(|alloc| alloc.job_id == job.id),
            "that allocation is not of job {:?}",
            job.id
        );
        let group = named.as_ref().map(|alloc| alloc.task_group.as_str()).or(self.group.as_deref());
        let all = JobAction::all_of(&job);
        let is_match = |it: &&JobAction| {
            let in_task = self.task.as_deref().is_none_or(|task| it.task_name == task);
            it.name == self.action && in_task && group.is_none_or(|group| it.task_group_name == group)
        };
        let known = || {
            output::listed(
                all.iter().map(|it| format!("{} (-group {} -task {})", it.name, it.task_group_name, it.task_name)),
            )
        };
        let action = match all.iter().filter(is_match).collect::<Vec<_>>()[..] {
            [only] => only,
            [] if all.is_empty() => bail!("job {:?} has no actions", job.id),
            [] => bail!("job {:?} has no such action; it has {}", job.id, known()),
            _ => bail!("several tasks have that action; choose among {}", known()),
        };
        let alloc = match named {
            Some(alloc) => alloc,
            None => lookup::allocation_of(&client, &job, Some(&action.task_group_name)).await?,
        };
        self.session.run(client.action(&alloc, &action.task_name, &action.name)).await
    }
}

#[derive(clap::Args)]
struct ExecOptions {
    /// Pass standard input on
    #[arg(long = "i", default_value_t = true)]
    input: bool,
    /// Give the command a terminal. It gets one by itself if standard input and output are terminals
    #[arg(long = "t", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    terminal: Option<bool>,
    /// In a terminal, this character and a dot at the start of a line leave the session. Or none
    #[arg(long = "e", value_name = "character", default_value = "~")]
    escape: String,
}

impl ExecOptions {
    async fn run(self, request: Request<ExecOutput>) -> Result<u8> {
        let at_terminal = self.input && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let tty = self.terminal.unwrap_or(at_terminal);
        ensure!(self.input || !tty, "-t needs -i");
        let escape = match self.escape.as_bytes() {
            b"none" => None,
            [character] => Some(Escape::new(*character)).filter(|_| tty),
            _ => bail!("-e takes one ASCII character, or none"),
        };
        let mut terminate = signal(SignalKind::terminate())?;
        let _raw_mode = tty.then(RawMode::enter).transpose()?;
        let (sender, receiver) = request.param("tty", tty).connect().await?;
        // Whichever ends first ends the session, so nothing is lost by dropping the others.
        tokio::select! {
            code = relay_output(receiver) => code,
            left = relay_input(sender, self.input, tty, escape) => {
                left.and(output::raw_stderr(b"\r\nConnection closed\r\n")).map(|()| FAILED)
            }
            _ = terminate.recv() => Err(anyhow!("terminated")),
        }
    }
}

async fn relay_output(mut receiver: ExecReceiver) -> Result<u8> {
    loop {
        let message = receiver.next().await?;
        output::raw(&message.stdout.unwrap_or_default().data.0)?;
        output::raw_stderr(&message.stderr.unwrap_or_default().data.0)?;
        if message.exited {
            return Ok(u8::try_from(message.result.unwrap_or_default().exit_code).unwrap_or(u8::MAX));
        }
    }
}

/// Returns when the user escapes.
async fn relay_input(mut sender: ExecSender, input: bool, tty: bool, mut escape: Option<Escape>) -> Result<()> {
    let stdin = |data, close| ExecInput { stdin: Some(Chunk { data: Base64(data), close }), tty_size: None };
    let size = || ExecInput { stdin: None, tty_size: terminal::size() };
    let mut resized = signal(SignalKind::window_change())?;
    // A channel without a sender is at end of input at once.
    let mut keys = if input { terminal::read_stdin() } else { tokio::sync::mpsc::channel(1).1 };
    let (mut message, mut is_open) = (if tty { size() } else { ExecInput::default() }, true);
    while sender.send(&message).await.is_ok() {
        // All three are cancel-safe.
        message = tokio::select! {
            typed = keys.recv(), if is_open => match (typed, &mut escape) {
                (Some(typed), None) => stdin(typed, false),
                (Some(typed), Some(escape)) => match escape.filter(&typed) {
                    Some(passed) => stdin(passed, false),
                    None => return Ok(()),
                },
                (None, _) => {
                    is_open = false;
                    stdin(Vec::new(), true)
                }
            },
            _ = resized.recv(), if tty => size(),
            () = tokio::time::sleep(HEARTBEAT) => ExecInput::default(),
        };
    }
    // The command may have ended without reading all of its input. The output side reports that.
    std::future::pending().await
}

//! `var lock`: runs a command while holding a variable's lock.
//!
//! Invariant: the command is signalled to end as soon as the lock may have expired, and is killed before anybody else
//! can take it. The lock is released only after the command has ended.

use std::io::IsTerminal;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal};
use tarpan_client::Client;
use tarpan_model::time::Nanos;
use tarpan_wire::Span;
use tarpan_wire::variable::{self, Variable};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::put::{namespaced_client, parse_arguments};
use crate::command::SUCCESS;
use crate::output;

const CONFLICT: u16 = 409;

/// Run a command while holding a lock
///
/// The arguments are a variable's path, a specification (@FILE), or both, and then the command. Waits for the lock,
/// runs the command, releases the lock, and exits with the command's exit code. If the lock is lost, the command is
/// ended.
#[derive(clap::Args)]
pub(crate) struct Lock {
    /// How long the lock lasts unless it is renewed
    #[arg(long, value_name = "duration", default_value = "15s")]
    ttl: Nanos,
    /// How long nobody may take a lock that has run out
    #[arg(long, value_name = "duration", default_value = "15s")]
    delay: Nanos,
    /// If somebody holds the lock, exit with 0 and run nothing
    #[arg(long)]
    early_return: bool,
    /// How often to try a lock that is held, in case it has run out. A release is seen at once. Default: the TTL
    #[arg(long, value_name = "duration")]
    backoff: Option<Nanos>,
    /// How many renewals in a row may fail before the lock counts as lost, if the TTL has not passed first
    #[arg(long, value_name = "count", default_value_t = 5)]
    max_retry: u32,
    /// Run the command with $SHELL -c
    #[arg(long, default_value_t = true)]
    shell: bool,
    /// Say what happens to the lock, on standard error
    #[arg(long)]
    verbose: bool,
    #[arg(required = true, trailing_var_arg = true)]
    argument: Vec<String>,
}

impl Lock {
    pub async fn run(self, client: &Client) -> Result<u8> {
        ensure!(
            self.ttl > Nanos::ZERO && self.backoff.is_none_or(|it| it > Nanos::ZERO),
            "-ttl and -backoff must be positive"
        );
        let (mut variable, words) = parse_arguments(&self.argument, None)?;
        let command = self.command(words.strip_prefix(&["--".to_owned()]).unwrap_or(words))?;
        let client = &namespaced_client(client, &mut variable);
        variable.lock = Some(variable::Lock { id: None, ttl: Span(self.ttl), lock_delay: Span(self.delay) });
        let Some((lock, since)) = self.acquire(client, &variable).await? else {
            output::print_note("Somebody else holds the lock; the command was not run");
            return Ok(SUCCESS);
        };
        self.note("Lock acquired");
        let held = Variable { namespace: variable.namespace, path: variable.path, lock, ..Variable::default() };
        let outcome = self.supervise(command, client, &held, since).await;
        match timeout(self.ttl.to_std(), client.put_variable(&held).param("lock-release", "").send()).await {
            Ok(Ok(_)) => self.note("Lock released"),
            _ if outcome.is_err() => {}
            _ => output::warn("the lock could not be released, and will run out by itself"),
        }
        outcome
    }

    fn note(&self, message: &str) {
        if self.verbose {
            output::print_note(message);
        }
    }

    fn command(&self, words: &[String]) -> Result<Command> {
        let (program, arguments) = words.split_first().context("give a command to run, after the path")?;
        let shell = std::env::var("SHELL").ok().filter(|shell| !shell.is_empty());
        let mut command = Command::new(if self.shell { shell.as_deref().unwrap_or("/bin/sh") } else { program });
        if self.shell {
            command.args(["-c", &words.join(" ")])
        } else {
            command.args(arguments)
        };
        // In a group of its own, all that it starts can be ended with it. But there it could not read a terminal.
        if !std::io::stdin().is_terminal() {
            command.process_group(0);
        }
        Ok(command)
    }

    /// The lock, and a time no later than the start of its TTL.
    async fn acquire(&self, client: &Client, wanted: &Variable) -> Result<Option<(Option<variable::Lock>, Instant)>> {
        let mut changes = client.variable(&wanted.path).watch();
        loop {
            let asked = Instant::now();
            match client.put_variable(wanted).param("lock-acquire", "").read().await {
                Ok(locked) => return Ok(Some((locked.lock, asked))),
                Err(error) if error.status() != Some(CONFLICT) => return Err(error.into()),
                Err(_) if self.early_return => return Ok(None),
                Err(_) => self.note("Waiting for the lock"),
            }
            // Expiry is not a write that a blocking query could wait for, hence the time limit.
            let pause = self.backoff.unwrap_or(self.ttl).to_std();
            if let Ok(Err(error)) = timeout(pause, changes.next()).await
                && !error.is_not_found()
            {
                sleep(pause).await;
            }
        }
    }

    async fn supervise(&self, mut command: Command, client: &Client, held: &Variable, since: Instant) -> Result<u8> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let mut child = command.spawn().context("cannot start the command")?;
        let mut renewal = std::pin::pin!(self.keep_renewed(client, held, since));
        let lost = loop {
            // All are cancel-safe: `keeping` is only borrowed.
            tokio::select! {
                status = child.wait() => {
                    let status = status?;
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX));
                }
                lost = &mut renewal => break lost,
                _ = interrupt.recv() => send(child.id(), Signal::INT),
                _ = terminate.recv() => send(child.id(), Signal::TERM),
                _ = hangup.recv() => send(child.id(), Signal::HUP),
            }
        };
        terminate_child(&mut child, self.delay.to_std() / 2).await;
        Err(lost.context("the lock was lost, so the command was ended"))
    }

    /// Renews the lock until that fails for good.
    async fn keep_renewed(&self, client: &Client, held: &Variable, mut renewed: Instant) -> anyhow::Error {
        let (ttl, mut failures) = (self.ttl.to_std(), 0);
        loop {
            sleep(if failures == 0 { ttl / 3 } else { ttl / 10 }).await;
            let asked = Instant::now();
            match timeout_at(renewed + ttl, client.put_variable(held).param("lock-renew", "").send()).await {
                Ok(Ok(_)) => (renewed, failures) = (asked, 0),
                Ok(Err(error)) if error.status().is_none_or(|status| status >= 500) && failures < self.max_retry => {
                    failures += 1
                }
                Ok(Err(error)) => return super::explain_conflict(error, None),
                Err(_) => return anyhow!("the agent did not answer within the TTL"),
            }
        }
    }
}

async fn terminate_child(child: &mut Child, grace: Duration) {
    let id = child.id();
    send(id, Signal::TERM);
    if timeout(grace, child.wait()).await.is_err() {
        send(id, Signal::KILL);
        child.wait().await.ok();
    }
}

/// To its group if it leads one, and otherwise to itself. It may have ended already.
fn send(child: Option<u32>, signal: Signal) {
    if let Some(pid) = child.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        rustix::process::kill_process_group(pid, signal).or_else(|_| rustix::process::kill_process(pid, signal)).ok();
    }
}

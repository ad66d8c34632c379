//! Runs a command inside a container.

use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures_util::StreamExt;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tarpan_driver_api::{DriverError, ExecInput, ExecOutput, ExecRequest, ExecSession, ExitStatus, TerminalSize};
use tarpan_kit::Backoff;
use tokio::io::AsyncWriteExt;

use super::container::variables;
use super::engine::cannot;

#[derive(Clone)]
struct Command {
    docker: Docker,
    id: String,
}

/// Kills the command when its session is dropped early.
struct KillOnDrop(Option<Command>);

pub async fn start(docker: Docker, container: &str, request: ExecRequest) -> Result<ExecSession, DriverError> {
    request.split()?;
    let tty = request.terminal.is_some();
    let config = ExecConfig {
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        tty: Some(tty),
        env: Some(variables(&request.env)),
        cmd: Some(request.command),
        ..Default::default()
    };
    let id = docker.create_exec(container, config).await.map_err(cannot("run a command in the container"))?.id;
    let command = Command { docker, id };
    let mut guard = KillOnDrop(Some(command.clone()));
    let started = command.docker.start_exec(&command.id, Some(StartExecOptions { tty, ..Default::default() })).await;
    let StartExecResults::Attached { output: mut printed, input: mut stdin } =
        started.map_err(cannot("run a command in the container"))?
    else {
        return Err(DriverError::Failed("the engine did not attach to the command".to_owned()));
    };
    if let Some(size) = request.terminal {
        command.resize(size).await;
    }
    Ok(ExecSession::run(move |mut input, output| async move {
        let feed = async {
            while let Some(message) = input.recv().await {
                // A command that has stopped reading is no reason to stop relaying what it prints.
                match message {
                    ExecInput::Stdin(bytes) => drop(stdin.write_all(&bytes).await),
                    ExecInput::CloseStdin if tty => drop(stdin.write_all(b"\x04").await),
                    ExecInput::CloseStdin => drop(stdin.shutdown().await),
                    ExecInput::Resize(size) => command.resize(size).await,
                }
            }
            std::future::pending().await
        };
        let relay = async {
            while let Some(Ok(message)) = printed.next().await {
                let wrap =
                    if matches!(message, LogOutput::StdErr { .. }) { ExecOutput::Stderr } else { ExecOutput::Stdout };
                let _ = output.send(wrap(message.into_bytes())).await;
            }
        };
        // Input is of no use once the output has ended, so `feed` may be dropped.
        tokio::select! { () = feed => {}, () = relay => {} }
        let status = command.status().await;
        guard.disarm();
        status
    }))
}

impl Command {
    async fn resize(&self, size: TerminalSize) {
        let _ =
            self.docker.resize_exec(&self.id, ResizeExecOptions { h: size.rows.into(), w: size.columns.into() }).await;
    }

    /// The engine can close the streams before it has recorded the exit.
    async fn status(&self) -> ExitStatus {
        let mut pauses = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
        while let Ok(state) = self.docker.inspect_exec(&self.id).await {
            if state.running != Some(true) {
                return state
                    .exit_code
                    .and_then(|code| code.try_into().ok())
                    .map_or(ExitStatus::Unknown, ExitStatus::Code);
            }
            tokio::time::sleep(pauses.next_delay()).await;
        }
        ExitStatus::Unknown
    }

    /// The engine has no call for this. Its pids may not be ours, so the process must be seen to be in the container.
    async fn kill(self) -> Option<()> {
        for _ in 0..50 {
            let state = self.docker.inspect_exec(&self.id).await.ok().filter(|state| state.running == Some(true))?;
            let Some(pid) = Pid::from_raw(state.pid?.try_into().ok()?) else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            if tokio::fs::read_to_string(format!("/proc/{pid}/cgroup")).await.ok()?.contains(&state.container_id?) {
                let _ = (kill_process_group(pid, Signal::KILL), kill_process(pid, Signal::KILL));
            }
            break;
        }
        Some(())
    }
}

impl KillOnDrop {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let (Some(command), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(command.kill());
        }
    }
}

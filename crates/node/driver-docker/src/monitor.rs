//! Follows one container until it has ended and its output is collected.
//!
//! Invariant: only the engine says how a task ended. While it is unreachable, the container's process says whether it
//! has.

use std::future::ready;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::models::ContainerInspectResponse;
use bollard::query_parameters::LogsOptions;
use futures_util::future::FusedFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tarpan_driver_api::{ExitStatus, TaskExit, TaskId, blocking};
use tarpan_host::procfs;
use tokio::time::{sleep, timeout};

use super::container::ContainerMetadata;
use super::engine::{self, Engine};
use super::engine_log::EngineLog;
use super::log_collector::{LogCollector, Request};
use super::main_process::MainProcess;
use super::terminal;

const RETRY: Duration = Duration::from_secs(1);
/// How many calls to the engine must fail before a container that this machine cannot see no longer counts as running.
const UNSEEN_TRIES: u32 = 30;
/// The engine sends each line by itself, so lines are gathered for a moment: a write for each cannot keep up with a burst.
const BATCH_WAIT: Duration = Duration::from_millis(5);
const BATCH_MESSAGES: usize = 256;

pub fn time(text: Option<&String>) -> SystemTime {
    let nanos = text.and_then(|text| text.parse::<jiff::Timestamp>().ok()?.as_nanosecond().try_into().ok());
    nanos.map_or_else(SystemTime::now, |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
}

/// What is known of a container's end.
#[derive(Clone, Copy)]
pub enum ObservedState {
    Running,
    /// The engine is unreachable, and the container has ended or cannot be seen.
    Gone(SystemTime),
    Ended(TaskExit),
}

/// `dir` is the task's own. `gone` is called while the engine is unreachable and the container no longer counts as
/// running.
pub async fn follow(
    engine: Arc<Engine>,
    id: TaskId,
    main_process: Option<MainProcess>,
    dir: PathBuf,
    gone: impl Fn(),
) -> TaskExit {
    let (mut collector, mut metadata) = (None, None);
    let (mut reported_code, mut unanswered) = (None, 0);
    loop {
        let (Ok(docker), Ok(found)) = (engine.client().await, engine.inspect_with_timeout(id.as_str()).await) else {
            if let Some(code) = reported_code {
                // The engine reported this code just before it shut down.
                return TaskExit { status: ExitStatus::Code(code), oom_killed: false, at: SystemTime::now() };
            }
            unanswered += 1;
            if main_process.as_ref().map_or(unanswered > UNSEEN_TRIES, |main_process| !main_process.is_alive()) {
                gone();
            }
            sleep(RETRY).await;
            continue;
        };
        unanswered = 0;
        let Some(container) = found else {
            return TaskExit { status: ExitStatus::Unknown, oom_killed: false, at: SystemTime::now() };
        };
        let metadata = metadata.get_or_insert_with(|| ContainerMetadata::of(&container));
        let source = EngineLog::of(&container);
        if let Some(target) = metadata.logs.take() {
            let bookmark = dir.join("bookmark");
            match blocking(move || LogCollector::open(&target, &bookmark, source)).await {
                Ok(Err(error)) => tracing::warn!("cannot collect the output of task {id}: {error}"),
                opened => collector = opened.ok().and_then(Result::ok),
            }
        }
        let has_terminal = container.config.as_ref().is_some_and(|config| config.tty == Some(true));
        let output = Output { engine: &engine, docker: &docker, id: &id, has_terminal, source };
        if !engine::is_running(&container) {
            // A stream that follows can end before the last lines, so read once more.
            copy(&output, collector, false, std::future::pending()).await;
            return exit(&container, &metadata.boot_id);
        }
        let ended = ending(&docker, &id, main_process.as_ref()).boxed().shared();
        collector = copy(&output, collector, true, ended.clone().map(drop)).await;
        reported_code = match collector {
            Some(_) => timeout(RETRY, ended).await.ok().flatten(),
            None => ended.await,
        };
    }
}

/// Returns when the container may have ended, with its exit code if the engine says that it has.
async fn ending(docker: &Docker, id: &TaskId, main_process: Option<&MainProcess>) -> Option<i32> {
    let reported = async {
        match docker.wait_container(id.as_str(), None).boxed().next().await {
            Some(Ok(answer)) if answer.error.is_none() => Some(answer.status_code),
            Some(Err(Error::DockerContainerWaitError { code, error })) if error.is_empty() => Some(code),
            _ => None,
        }
    };
    let process_ended = async {
        match main_process {
            Some(main_process) => main_process.ended().await,
            None => std::future::pending().await,
        }
        // A working engine reports the exit within this time.
        sleep(2 * RETRY).await;
    };
    // Cancel-safe: both arms only wait.
    let code = tokio::select! { code = reported => code, () = process_ended => None };
    if code.is_none() {
        // Keeps a failing engine from a busy loop.
        sleep(RETRY).await;
    }
    code.and_then(|code| code.try_into().ok()).filter(|code| *code >= 0 && main_process.is_none_or(|it| !it.is_alive()))
}

/// A container's output, as the engine keeps it.
struct Output<'a> {
    engine: &'a Engine,
    docker: &'a Docker,
    id: &'a TaskId,
    has_terminal: bool,
    source: EngineLog,
}

impl Output<'_> {
    fn read(&self, Request { since, tail }: Request, follow: bool) -> BoxStream<'_, Result<LogOutput, Error>> {
        let tail = tail.map_or("all".to_owned(), |count| count.to_string());
        let messages = if self.has_terminal {
            let query = format!("stdout=true&stderr=true&timestamps=true&since={since}&tail={tail}&follow={follow}");
            terminal::messages(self.engine.get(format!("/containers/{}/logs?{query}", self.id)), self.source).boxed()
        } else {
            let options = LogsOptions { follow, stdout: true, stderr: true, timestamps: true, since, until: 0, tail };
            self.docker.logs(self.id.as_str(), Some(options)).boxed()
        };
        messages.take_while(|message| ready(!message.as_ref().is_ok_and(|it| self.is_complaint(it)))).boxed()
    }

    /// An engine that cannot go on says why in the stream itself, and bollard passes that on like a terminal's output.
    fn is_complaint(&self, message: &LogOutput) -> bool {
        let LogOutput::Console { message } = message else { return false };
        !self.has_terminal || message.starts_with(b"Error grabbing logs: ")
    }
}

fn now_in_nanos() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(0)
}

/// Returns the collector, unless the container's logging driver cannot be read.
async fn copy(
    output: &Output<'_>,
    collector: Option<LogCollector>,
    follow: bool,
    until: impl Future<Output = ()> + Send,
) -> Option<LogCollector> {
    let (mut collector, mut until) = (collector?, pin!(until.fuse()));
    let (mut failing, mut reread) = (false, None);
    loop {
        let request = collector.rewind(reread.take(), now_in_nanos());
        let mut arriving = output.read(request, follow).take_until(until.as_mut()).fuse().boxed();
        while reread.is_none()
            && let Some(first) = arriving.next().await
        {
            let mut batch = vec![first];
            batch.extend(
                arriving.by_ref().take(BATCH_MESSAGES - 1).take_until(sleep(BATCH_WAIT)).collect::<Vec<_>>().await,
            );
            let refusal = batch.iter().find_map(|message| message.as_ref().err().map(engine::status));
            let messages: Vec<_> = batch.into_iter().map_while(Result::ok).collect();
            let written;
            ((reread, written), collector) =
                blocking(move || (collector.write(&messages, now_in_nanos()), collector)).await.ok()?;
            if let (Err(error), false) = (&written, failing) {
                tracing::warn!("dropping output of task {}: {error}", output.id);
            }
            failing = written.is_err();
            if let Some(status) = refusal {
                return (status != Some(501)).then_some(collector);
            }
        }
        drop(arriving);
        if reread.is_none() || until.is_terminated() {
            return Some(collector);
        }
    }
}

fn exit(container: &ContainerInspectResponse, started_in_boot: &str) -> TaskExit {
    let state = container.state.clone().unwrap_or_default();
    let status = match state.exit_code.and_then(|code| i32::try_from(code).ok()) {
        _ if started_in_boot != procfs::boot_id() => ExitStatus::Rebooted,
        code => code.map_or(ExitStatus::Unknown, ExitStatus::Code),
    };
    TaskExit {
        status,
        oom_killed: state.oom_killed == Some(true) && !status.success(),
        at: time(state.finished_at.as_ref()),
    }
}

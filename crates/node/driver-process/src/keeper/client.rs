//! The agent's connection to the keeper, which it starts when there is none.
//!
//! Invariant: every request is safe to repeat, so one whose connection is lost is sent again, to the next keeper.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tarpan_driver_api::{DriverError, TaskExit, TaskId};
use tarpan_host::procfs::Process;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::protocol::{Answer, Call, Message, Request, SANDBOX_LEVEL, VERSION, encode};
use super::recovery::{self, Watchdog};

/// A keeper that has tasks to watch, and has said nothing for this long, is pinged.
const PING_AFTER: Duration = Duration::from_secs(3);
/// How often, a tenth of a second apart, a keeper that was asked to make its socket anew is dialled.
const RESTORE_TRIES: u32 = 30;

pub struct KeeperClient {
    dir: PathBuf,
    watchdog: Arc<Watchdog>,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
}

/// What a keeper reports in its `Hello`.
#[derive(Clone, Copy)]
struct KeeperInfo {
    pid: u32,
    sandbox_level: u32,
}

struct Connection {
    keeper: KeeperInfo,
    outbox: mpsc::Sender<Vec<u8>>,
    /// `None` once the connection is lost, which wakes everyone who waited on it.
    waiting: Arc<Mutex<Option<Waiters>>>,
    called: Arc<Notify>,
    _pump: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Waiters {
    last_number: u64,
    calls: HashMap<u64, oneshot::Sender<Answer>>,
    /// Dropped to say that the task has ended.
    ends: HashMap<TaskId, watch::Sender<()>>,
}

struct Messages(Lines<BufReader<OwnedReadHalf>>);

impl Messages {
    async fn next(&mut self) -> io::Result<Message> {
        Ok(serde_json::from_str(&self.0.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?)?)
    }
}

impl KeeperClient {
    pub fn new(dir: PathBuf) -> Self {
        let watchdog = Arc::new(Watchdog { dir: dir.clone(), is_hung: watch::Sender::new(false) });
        Self { dir, watchdog, connection: tokio::sync::Mutex::new(None) }
    }

    pub fn is_hung(&self) -> watch::Receiver<bool> {
        self.watchdog.is_hung.subscribe()
    }

    /// Returns once the keeper, or its successor, answers.
    pub async fn ping(&self) -> Result<(), DriverError> {
        self.call(&ping()).await.map(drop)
    }

    /// Whether the keeper is too old to build this release's sandbox.
    pub async fn is_outdated(&self) -> Result<bool, DriverError> {
        Ok(self.connection().await?.keeper.sandbox_level < SANDBOX_LEVEL)
    }

    pub async fn call(&self, request: &Request) -> Result<Answer, DriverError> {
        for _ in 0..3 {
            let connection = self.connection().await?;
            if let Request::Start(launch) = request
                && launch.sandbox.is_some()
                && connection.keeper.sandbox_level < SANDBOX_LEVEL
            {
                if let Some(known @ Answer::Task(_)) = connection.call(&Request::Inspect(launch.id.clone())).await? {
                    return Ok(known);
                }
                self.replace_outdated(&connection).await?;
            } else if let Some(answer) = connection.call(request).await? {
                return Ok(answer);
            }
        }
        Err(self.unreachable("it keeps closing the connection"))
    }

    /// Ends the keeper of an earlier release, for when both of a node's are too old. Its tasks go on under the next.
    async fn replace_outdated(&self, connection: &Connection) -> Result<(), DriverError> {
        // Held so that no successor starts, and is killed in its place.
        let _current = self.connection.lock().await;
        if connection.waiting.lock().is_some() {
            recovery::replace(&self.dir, "is too old to build this release's sandbox").await?;
            let _ = tokio::time::timeout(PING_AFTER, connection.outbox.closed()).await;
        }
        Ok(())
    }

    /// Waits for a task's exit, and starts a new keeper if this one dies. `None` for an unknown task.
    pub async fn wait(&self, id: &TaskId) -> Option<TaskExit> {
        loop {
            let connection = match self.connection().await {
                Ok(connection) => connection,
                Err(error) => {
                    tracing::warn!("cannot watch task {id}: {error}");
                    sleep(Duration::from_secs(5)).await;
                    continue;
                }
            };
            let subscribe = |waiting: &mut Waiters| waiting.ends.entry(id.clone()).or_default().subscribe();
            let Some(mut end) = connection.waiting.lock().as_mut().map(subscribe) else { continue };
            let exit = match connection.call(&Request::Inspect(id.clone())).await {
                Ok(Some(Answer::Task(task))) if task.exit.is_some() => task.exit,
                Ok(Some(Answer::UnknownTask)) => None,
                _ => {
                    let _ = end.changed().await;
                    continue;
                }
            };
            connection.waiting.lock().as_mut().and_then(|waiting| waiting.ends.remove(id));
            return exit;
        }
    }

    /// Sends a request with three descriptors. The future gives its answer, and holds the connection until dropped.
    pub async fn call_with_streams(
        &self,
        request: &Request,
        streams: [OwnedFd; 3],
    ) -> Result<impl Future<Output = Option<Answer>> + use<>, DriverError> {
        let send = async {
            let (mut messages, mut socket, _) = self.dial().await?;
            let line = encode(&Call { number: 1, request })?;
            let streams = streams.each_ref().map(AsFd::as_fd);
            let with_descriptors = || {
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&streams));
                Ok(sendmsg(socket.as_ref(), &[IoSlice::new(&line)], &mut control, SendFlags::NOSIGNAL)?)
            };
            let sent = socket.as_ref().async_io(Interest::WRITABLE, with_descriptors).await?;
            socket.write_all(&line[sent..]).await?;
            io::Result::Ok(async move {
                let _held_open = socket;
                loop {
                    if let Message::Answer { answer, .. } = messages.next().await.ok()? {
                        return Some(answer);
                    }
                }
            })
        };
        send.await.map_err(|error| self.unreachable(error))
    }

    /// Disconnects, and waits a moment for the keeper to exit, as it does if no task runs.
    pub async fn disconnect(&self) {
        let Some(pid) = self.connection.lock().await.take().map(|connection| connection.keeper.pid) else { return };
        for _ in 0..1000 {
            if Process::read(pid as i32).is_none_or(|keeper| keeper.zombie) {
                return;
            }
            sleep(Duration::from_millis(2)).await;
        }
    }

    fn unreachable(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> DriverError {
        DriverError::cannot(format_args!("reach the keeper of processes in {}", self.dir.display()), cause)
    }

    async fn connection(&self) -> Result<Arc<Connection>, DriverError> {
        let mut current = self.connection.lock().await;
        if let Some(connection) = current.as_ref().filter(|connection| connection.waiting.lock().is_some()) {
            return Ok(connection.clone());
        }
        let mut dialled = self.dial().await;
        let is_gone =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused);
        if dialled.as_ref().is_err_and(is_gone) && self.restore_socket().await? {
            dialled = self.dial().await;
        }
        // A keeper that is just exiting refuses the connection and still holds the lock, so try more than once.
        for pause in [0, 2, 10, 50, 250, 1000] {
            if dialled.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::Unsupported) {
                break;
            }
            if pause > 0 {
                sleep(Duration::from_millis(pause)).await;
            }
            self.start_keeper().await.map_err(|error| self.unreachable(error))?;
            dialled = self.dial().await;
        }
        let (messages, socket, keeper) =
            dialled.map_err(|error| self.unreachable(format!("{error}; see keeper.log there")))?;
        Ok(current.insert(Arc::new(Connection::new(messages, socket, keeper, self.watchdog.clone()))).clone())
    }

    /// Deals with a keeper that runs although its socket is lost, so that there are never two. True if it is back.
    async fn restore_socket(&self) -> Result<bool, DriverError> {
        for tries in 0..RESTORE_TRIES {
            let keepers = recovery::keepers_of(&self.dir).await;
            if keepers.is_empty() {
                return Ok(false);
            }
            if tries == 0 {
                keepers.iter().for_each(|keeper| keeper.signal(rustix::process::Signal::HUP));
            }
            sleep(Duration::from_millis(100)).await;
            if let Ok(socket) = self.connect().await {
                // An idle keeper exits when its last peer leaves, but then it has no task, and its records are written.
                drop(socket);
                return Ok(true);
            }
        }
        recovery::replace(&self.dir, recovery::UNRESPONSIVE).await.map(|()| false)
    }

    async fn start_keeper(&self) -> io::Result<()> {
        // This path still leads to the running program after its file has been replaced.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("tarpan").arg(super::ARGUMENT).arg(&self.dir);
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let output = child.wait_with_output().await?;
        match output.status.success() {
            true => Ok(()),
            false => {
                Err(io::Error::other(format!("it did not start: {}", String::from_utf8_lossy(&output.stderr).trim())))
            }
        }
    }

    async fn connect(&self) -> io::Result<UnixStream> {
        // A socket's path holds 108 bytes at most, and the directory's may be longer.
        let dir = std::fs::File::open(&self.dir)?;
        UnixStream::connect(format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), super::SOCKET)).await
    }

    async fn dial(&self) -> io::Result<(Messages, OwnedWriteHalf, KeeperInfo)> {
        let (reader, writer) = self.connect().await?.into_split();
        let mut messages = Messages(BufReader::new(reader).lines());
        let hello = tokio::select! {
            biased;
            hello = messages.next() => hello?,
            // Cancel-safe: each of its actions is complete by itself.
            never = self.watchdog.escalate() => match never {},
        };
        self.watchdog.mark_responsive();
        match hello {
            Message::Hello { version: VERSION, pid, sandbox_level } => {
                Ok((messages, writer, KeeperInfo { pid, sandbox_level }))
            }
            other => Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "it greets with {other:?}, not version {VERSION}; kill it, and a new keeper takes its tasks over"
                ),
            )),
        }
    }
}

/// A question that every version of the keeper answers at once.
fn ping() -> Request {
    Request::Inspect(TaskId::from_stored(String::new()))
}

impl Connection {
    fn new(mut messages: Messages, mut socket: OwnedWriteHalf, keeper: KeeperInfo, watchdog: Arc<Watchdog>) -> Self {
        let (outbox, mut to_send) = mpsc::channel::<Vec<u8>>(64);
        let waiting = Arc::new(Mutex::new(Some(Waiters::default())));
        let called = Arc::new(Notify::new());
        let (shared, any_call, pings) = (waiting.clone(), called.clone(), outbox.clone());
        let pump = tokio::spawn(async move {
            let write = async {
                while let Some(line) = to_send.recv().await
                    && socket.write_all(&line).await.is_ok()
                {}
            };
            let ping_when_idle = || async {
                while shared.lock().as_ref().is_none_or(|waiting| waiting.calls.is_empty() && waiting.ends.is_empty()) {
                    any_call.notified().await;
                }
                sleep(PING_AFTER).await;
                // With the queue full an answer is outstanding already.
                let _ = pings.try_send(encode(&Call { number: 0, request: ping() }).unwrap_or_default());
                watchdog.escalate().await
            };
            let read = async {
                // Cancel-safe: the second arm never ends, and is begun anew after each message.
                while let Ok(message) = tokio::select! {
                    biased;
                    message = messages.next() => message,
                    never = ping_when_idle() => match never {},
                } {
                    watchdog.mark_responsive();
                    if let Some(waiting) = shared.lock().as_mut() {
                        waiting.deliver(message);
                    }
                }
            };
            // Either end of the stream means the end of the connection, so the other arm may be dropped.
            tokio::select! { () = write => {}, () = read => {} }
            *shared.lock() = None;
        });
        Self { keeper, outbox, waiting, called, _pump: AbortOnDropHandle::new(pump) }
    }

    /// `None` if the connection was lost.
    async fn call(&self, request: &Request) -> Result<Option<Answer>, DriverError> {
        // The queue slot is reserved first, so that a call that is dropped either is answered or was never entered.
        let Ok(permit) = self.outbox.reserve().await else { return Ok(None) };
        let (sender, answer) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            let Some(waiting) = waiting.as_mut() else { return Ok(None) };
            waiting.last_number += 1;
            let number = waiting.last_number;
            permit.send(
                encode(&Call { number, request }).map_err(|error| DriverError::cannot("describe the task", error))?,
            );
            waiting.calls.insert(number, sender);
        }
        self.called.notify_one();
        Ok(answer.await.ok())
    }
}

impl Waiters {
    fn deliver(&mut self, message: Message) {
        match message {
            Message::Answer { number, answer } => drop(self.calls.remove(&number).map(|caller| caller.send(answer))),
            Message::Ended(id) => drop(self.ends.remove(&id)),
            Message::Hello { .. } => {}
        }
    }
}

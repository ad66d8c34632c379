//! The keeper's event loop: answers the agent, reaps children, and hands each event to its task.
//!
//! Invariant: it sleeps without a timeout unless a task is being cleaned up, and exits when no task runs, no agent is
//! connected, and it knows nothing that is not on disk.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group};
use serde::de::IgnoredAny;
use tarpan_driver_api::{ExitStatus, TaskId, signal_number};
use tarpan_host::procfs::{self, Process};
use tarpan_sandbox::Program;
use tarpan_sandbox::launch::{self, RunningTask};
use tarpan_sys::SingleThreaded;
use tarpan_text::error_chain;

use super::KeeperDir;
use super::peer::Peer;
use super::poll::{Key, Poll, Source, Watched};
use super::protocol::{Answer, Call, Launch, Message, Request, SANDBOX_LEVEL, VERSION};
use super::record::{self, TaskRecord};
use super::task::{Phase, Task};

/// How long a new keeper waits for the agent that started it.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const CLEAN_UP_INTERVAL: Duration = Duration::from_millis(5);

pub struct KeeperServer {
    single: SingleThreaded,
    dir: PathBuf,
    lock: File,
    boot_id: String,
    poll: Poll,
    listener: Watched<UnixListener>,
    child_signals: Watched<OwnedFd>,
    last_key: Key,
    peers: HashMap<Key, Peer>,
    tasks: HashMap<Key, Box<Task>>,
    keys: HashMap<TaskId, Key>,
    /// The task or peer that each of our children belongs to.
    children: HashMap<i32, Key>,
    cleaning_up: Vec<Key>,
    buffer: Vec<u8>,
}

impl KeeperServer {
    pub fn new(single: SingleThreaded, dir: &Path, lock: File, listener: UnixListener) -> io::Result<Self> {
        let poll = Poll::new()?;
        let mut server = Self {
            single,
            dir: dir.to_owned(),
            lock,
            boot_id: procfs::boot_id(),
            listener: poll.watch(listener, Source::Listener, 0)?,
            child_signals: poll.watch(single.take_over_signals()?, Source::Children, 0)?,
            poll,
            last_key: 0,
            peers: HashMap::new(),
            tasks: HashMap::new(),
            keys: HashMap::new(),
            children: HashMap::new(),
            cleaning_up: Vec::new(),
            buffer: vec![0; 1 << 16],
        };
        for (record, exit) in TaskRecord::load_all()? {
            let key = server.next_key();
            let task = Task::adopt(record, exit, &server.boot_id, &server.poll, key)?;
            server.cleaning_up.extend((!task.is_running()).then_some(key));
            server.insert(key, task);
        }
        Ok(server)
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut awaited_until = Some(Instant::now() + FIRST_CONNECTION_TIMEOUT);
        loop {
            self.clean_up();
            awaited_until = awaited_until.filter(|until| self.peers.is_empty() && Instant::now() < *until);
            let idle = || self.tasks.values().all(|task| matches!(task.phase, Phase::Ended(_)) && !task.is_unrecorded);
            if awaited_until.is_none() && self.peers.is_empty() && idle() {
                return Ok(());
            }
            let timeout = if self.cleaning_up.is_empty() {
                awaited_until.map(|_| FIRST_CONNECTION_TIMEOUT)
            } else {
                Some(CLEAN_UP_INTERVAL)
            };
            for (source, key) in self.poll.wait(timeout)? {
                self.handle(source, key);
            }
        }
    }

    fn next_key(&mut self) -> Key {
        self.last_key += 1;
        self.last_key
    }

    fn insert(&mut self, key: Key, task: Task) {
        self.keys.insert(task.record.id.clone(), key);
        self.tasks.insert(key, Box::new(task));
    }

    fn remove(&mut self, key: Key) {
        if let Some(task) = self.tasks.remove(&key) {
            self.keys.remove(&task.record.id);
            record::remove(&task.record.id);
            if let Some(cgroup) = &task.record.context.cgroup {
                cgroup.remove();
            }
        }
    }

    fn handle(&mut self, source: Source, key: Key) {
        match (source, self.tasks.get_mut(&key)) {
            (Source::Listener, _) => self.accept(),
            (Source::Children, _) => self.take_signals(),
            (Source::Peer, _) => self.serve(key),
            (Source::Stdout, Some(task)) => drop(task.drain(0, &mut self.buffer)),
            (Source::Stderr, Some(task)) => drop(task.drain(1, &mut self.buffer)),
            (Source::Launch, Some(task)) => {
                task.read_launch_result();
                if task.has_started() {
                    self.answer_start_waiters(key);
                }
            }
            (Source::Adopted, Some(task)) => {
                let status = task.exit_of_adopted();
                self.exited(key, status);
            }
            (Source::Stdout | Source::Stderr | Source::Launch | Source::Adopted, None) => {}
        }
    }

    fn accept(&mut self) {
        let key = self.next_key();
        let accepted = self.listener.fd.accept().and_then(|(socket, _)| {
            socket.set_nonblocking(true)?;
            self.poll.watch(socket, Source::Peer, key)
        });
        match accepted {
            Ok(socket) => self.peers.entry(key).or_insert(Peer::new(socket)).send(&Message::Hello {
                version: VERSION,
                pid: std::process::id(),
                sandbox_level: SANDBOX_LEVEL,
            }),
            // Out of descriptors, the connection stays queued and would wake the loop without pause.
            Err(_) => std::thread::sleep(CLEAN_UP_INTERVAL),
        }
    }

    fn serve(&mut self, key: Key) {
        let Some(peer) = self.peers.get_mut(&key) else { return };
        peer.flush();
        let Ok(lines) = peer.receive(&mut self.buffer) else {
            if let Some((command, _)) = self.peers.remove(&key).and_then(|peer| peer.command) {
                // The command may not have made its group yet.
                let _ = (kill_process(command, Signal::KILL), kill_process_group(command, Signal::KILL));
            }
            return;
        };
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            match serde_json::from_slice::<Call<Request>>(line) {
                Ok(call) => {
                    if let Some(answer) = self.request(key, call.number, call.request) {
                        self.answer(key, call.number, answer);
                    }
                }
                Err(error) => {
                    let number = serde_json::from_slice::<Call<IgnoredAny>>(line).map_or(0, |call| call.number);
                    let why = format!("the keeper is of an older version, and does not understand this: {error}");
                    self.answer(key, number, Answer::Failed(why));
                }
            }
        }
    }

    fn answer(&mut self, peer: Key, number: u64, answer: Answer) {
        if let Some(peer) = self.peers.get_mut(&peer) {
            peer.send(&Message::Answer { number, answer });
        }
    }

    /// `None` if the answer comes later.
    fn request(&mut self, peer: Key, number: u64, request: Request) -> Option<Answer> {
        let failed = |error: io::Error| Answer::Failed(error.to_string());
        let answer = match request {
            Request::Start(launch) => return self.start(&launch, (peer, number)),
            Request::Exec { id, program, terminal } => return self.exec(&id, &program, terminal, (peer, number)).err(),
            Request::List(driver) => {
                let tasks = self.tasks.values().filter(|task| task.record.driver == driver);
                Answer::Tasks(tasks.map(|task| task.record.id.clone()).collect())
            }
            Request::Inspect(id) => self.task(&id).map_or(Answer::UnknownTask, |task| Answer::Task(task.info())),
            Request::Signal { id, signal, stopping } => match self.task(&id) {
                None => Answer::UnknownTask,
                Some(task) if !task.is_running() => Answer::NotRunning,
                Some(task) => {
                    task.stopping |= stopping;
                    signal_number(signal)
                        .map_or(Ok(()), |signal| task.signal(signal))
                        .map_or_else(failed, |()| Answer::Done)
                }
            },
            Request::Forget(id) => match self.task(&id).map(|task| task.phase) {
                None => Answer::UnknownTask,
                Some(Phase::Running | Phase::CleaningUp { .. }) => Answer::Failed(format!("task {id} has not ended")),
                Some(Phase::Ended(_)) => {
                    self.remove(self.keys[&id]);
                    Answer::Done
                }
            },
        };
        Some(answer)
    }

    fn task(&mut self, id: &TaskId) -> Option<&mut Task> {
        self.tasks.get_mut(self.keys.get(id)?).map(Box::as_mut)
    }

    fn start(&mut self, launch: &Launch, caller: (Key, u64)) -> Option<Answer> {
        if self.task(&launch.id).is_none() {
            // The directory may have been removed under a running agent.
            if !Path::new(record::DIR).exists()
                && let Err(error) = self.restore_dir()
            {
                return Some(Answer::Failed(format!("cannot make the keeper's directory anew: {error}")));
            }
            let key = self.next_key();
            match Task::start(self.single, launch, &self.boot_id, &self.poll, key) {
                Ok(task) => {
                    self.children.insert(task.record.pid, key);
                    self.insert(key, task);
                }
                Err(why) => return Some(Answer::Failed(error_chain(&why))),
            }
        }
        let task = self.task(&launch.id)?;
        if task.has_started() {
            return Some(Answer::Task(task.info()));
        }
        task.start_waiters.push(caller);
        None
    }

    fn answer_start_waiters(&mut self, key: Key) {
        let Some(task) = self.tasks.get_mut(&key) else { return };
        let answer = if task.has_started() { Answer::Task(task.info()) } else { Answer::Failed(task.failure.clone()) };
        for (peer, number) in std::mem::take(&mut task.start_waiters) {
            self.answer(peer, number, answer.clone());
        }
    }

    fn exec(
        &mut self,
        id: &TaskId,
        program: &Program,
        terminal: bool,
        (key, number): (Key, u64),
    ) -> Result<(), Answer> {
        let task = self.keys.get(id).and_then(|key| self.tasks.get(key)).ok_or(Answer::UnknownTask)?;
        if !task.is_running() || !task.has_started() {
            return Err(Answer::NotRunning);
        }
        let peer = self.peers.get_mut(&key).ok_or(Answer::Done)?;
        let stdio = std::mem::take(&mut peer.descriptors).try_into();
        let stdio =
            stdio.map_err(|_| Answer::Failed("the command's standard streams did not reach the keeper".to_owned()))?;
        let TaskRecord { pid, sandboxed, ref context, .. } = task.record;
        let pid = launch::command(self.single, RunningTask { pid, sandboxed, context }, program, stdio, terminal)
            .map_err(|error| Answer::Failed(format!("cannot start a process in the task: {error}")))?;
        peer.command = Some((pid, number));
        self.children.insert(pid.as_raw_pid(), key);
        Ok(())
    }

    fn take_signals(&mut self) {
        let count = rustix::io::read(&self.child_signals.fd, &mut self.buffer[..]).unwrap_or(0);
        // Each is a `struct signalfd_siginfo`, which begins with the signal's number.
        let mut signals = self.buffer[..count].chunks(size_of::<libc::signalfd_siginfo>());
        if signals.any(|signal| signal.starts_with(&libc::SIGHUP.to_ne_bytes()))
            && let Err(error) = self.restore_dir()
        {
            let _ = writeln!(io::stderr(), "cannot make the keeper's directory anew: {error}");
        }
        self.reap();
    }

    /// An agent that finds this process but not its socket asks for this.
    fn restore_dir(&mut self) -> io::Result<()> {
        // The file may be the one that is still there.
        self.lock.unlock()?;
        let Some(KeeperDir { lock, listener, log }) = KeeperDir::enter(&self.dir)? else { return Ok(()) };
        (self.lock, self.listener) = (lock, self.poll.watch(listener, Source::Listener, 0)?);
        rustix::stdio::dup2_stderr(log)?;
        self.tasks.values().try_for_each(|task| task.restore_record())
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let by_signal = status.terminating_signal().map(ExitStatus::Signal);
            self.reaped(pid, status.exit_status().map(ExitStatus::Code).or(by_signal).unwrap_or(ExitStatus::Unknown));
        }
    }

    fn reaped(&mut self, pid: Pid, status: ExitStatus) {
        let Some(key) = self.children.remove(&pid.as_raw_pid()) else { return };
        match self.peers.get_mut(&key).and_then(|peer| peer.command.take()) {
            Some((_, number)) => self.answer(key, number, Answer::Exited(status)),
            None => self.exited(key, status),
        }
    }

    fn exited(&mut self, key: Key, status: ExitStatus) {
        if let Some(task) = self.tasks.get_mut(&key).filter(|task| task.is_running()) {
            // A connected agent hears of the exit at once and stores it, so only without one is a sync worth its wait.
            task.exited(status, true, self.peers.is_empty());
            self.cleaning_up.push(key);
        }
    }

    fn clean_up(&mut self) {
        let processes = OnceCell::new();
        for key in std::mem::take(&mut self.cleaning_up) {
            let Some(task) = self.tasks.get_mut(&key) else { continue };
            let others =
                || Process::all().filter(|process| !self.children.contains_key(&process.pid)).collect::<Vec<_>>();
            if !task.clean_up(|| processes.get_or_init(others).as_slice(), &mut self.buffer) {
                self.cleaning_up.push(key);
                continue;
            }
            let (ended, started) = (Message::Ended(task.record.id.clone()), task.has_started());
            self.answer_start_waiters(key);
            if !started {
                self.remove(key);
            }
            self.peers.values_mut().filter(|peer| peer.command.is_none()).for_each(|peer| peer.send(&ended));
        }
    }
}

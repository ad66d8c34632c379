//! One task in the keeper, from its fork or adoption to its end.
//!
//! Invariant: an exit is reported only after what the task left behind is killed and its output is in the log files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, kill_process, kill_process_group, pidfd_open, pidfd_send_signal,
};
use tarpan_driver_api::logs::{RotatingLog, STREAMS};
use tarpan_driver_api::{ExitStatus, TaskExit, TaskId};
use tarpan_host::procfs::Process;
use tarpan_sandbox::{LaunchResult, OrCannot, launch};
use tarpan_sys::SingleThreaded;
use tarpan_text::error_chain;

use super::poll::{Key, Poll, Source, Watched};
use super::protocol::{Launch, TASK_VARIABLE, TaskInfo};
use super::record::{self, TaskRecord};

/// How long an exit waits for processes that SIGKILL does not end, such as those stuck on a dead disk.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Task {
    pub record: TaskRecord,
    pub phase: Phase,
    /// Set until the program runs, or is known not to.
    launch: Option<Watched<UnixStream>>,
    /// Why the program did not run.
    pub failure: String,
    /// The connections and calls that wait for the start.
    pub start_waiters: Vec<(Key, u64)>,
    pub stopping: bool,
    /// Its exit could not be recorded.
    pub is_unrecorded: bool,
    outputs: [Option<Output>; 2],
    /// Set for a task that is not our child.
    adopted: Option<Watched<OwnedFd>>,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Running,
    /// The main process is gone. `fresh` if only just, so that its pid cannot be another's session yet.
    CleaningUp {
        exit: TaskExit,
        deadline: Instant,
        fresh: bool,
    },
    Ended(TaskExit),
}

struct Output {
    fifo: Watched<File>,
    log: RotatingLog,
    failing: bool,
}

/// Both ends are opened to read and write, so the keeper never sees an end of file and the task never a broken pipe.
fn open_fifo(id: &TaskId, stream: &str, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(record::path(id, stream), OFlags::RDWR | OFlags::CLOEXEC | flags, Mode::empty())?)
}

impl Output {
    fn watch(id: &TaskId, stream: usize, log: RotatingLog, poll: &Poll, key: Key) -> io::Result<Self> {
        let fifo = File::from(open_fifo(id, STREAMS[stream], OFlags::NONBLOCK)?);
        Ok(Self { fifo: poll.watch(fifo, [Source::Stdout, Source::Stderr][stream], key)?, log, failing: false })
    }
}

impl Task {
    fn new(record: TaskRecord, outputs: [Option<Output>; 2]) -> Self {
        let (failure, start_waiters) = (String::new(), Vec::new());
        Self {
            record,
            phase: Phase::Running,
            launch: None,
            failure,
            start_waiters,
            stopping: false,
            is_unrecorded: false,
            outputs,
            adopted: None,
        }
    }

    /// On an error nothing is left of the attempt.
    pub fn start(single: SingleThreaded, launch: &Launch, boot_id: &str, poll: &Poll, key: Key) -> LaunchResult<Self> {
        Self::try_start(single, launch, boot_id, poll, key).inspect_err(|_| {
            record::remove(&launch.id);
            if let Some(cgroup) = &launch.context.cgroup {
                cgroup.remove();
            }
        })
    }

    fn try_start(single: SingleThreaded, launch: &Launch, boot_id: &str, poll: &Poll, key: Key) -> LaunchResult<Self> {
        let null =
            || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from).or_cannot("open /dev/null");
        let stream = |stream: usize| {
            let Some(target) = &launch.logs else { return Ok((None, null()?)) };
            let log = RotatingLog::open(target, STREAMS[stream])
                .or_cannot(format_args!("open a log file in {:?}", target.dir))?;
            let path = record::path(&launch.id, STREAMS[stream]);
            let make = || {
                let _ = fs::remove_file(&path);
                rustix::fs::mknodat(CWD, &path, FileType::Fifo, Mode::from_raw_mode(0o600), 0)?;
                // So that the task can open /dev/stdout.
                std::os::unix::fs::chown(&path, launch.context.user.as_ref().map(|user| user.uid), None)?;
                let output = Output::watch(&launch.id, stream, log, poll, key)?;
                io::Result::Ok((Some(output), open_fifo(&launch.id, STREAMS[stream], OFlags::empty())?))
            };
            make().or_cannot("make a pipe for the task's output")
        };
        let ((out, stdout), (err, stderr)) = (stream(0)?, stream(1)?);
        if let Some(cgroup) = &launch.context.cgroup {
            cgroup.create(&launch.resources, launch.context.processes).or_cannot("set the task's limits")?;
        }
        let (pid, socket) =
            launch::task(single, &launch.program, &launch.context, launch.sandbox.as_ref(), [null()?, stdout, stderr])
                .or_cannot("start a process")?;
        let pid = pid.as_raw_pid();
        let record = TaskRecord {
            format: record::FORMAT,
            id: launch.id.clone(),
            driver: launch.driver,
            boot_id: boot_id.to_owned(),
            pid,
            start_time: Process::read(pid).map_or(0, |process| process.start_time),
            started_at: SystemTime::now(),
            sandboxed: launch.sandbox.is_some(),
            context: launch.context.clone(),
            logs: launch.logs.clone(),
        };
        let mut task = Self::new(record, [out, err]);
        let go = || {
            let mut socket = poll.watch(socket, Source::Launch, key)?;
            task.record.write()?;
            socket.fd.write_all(&[1]).map(|()| socket)
        };
        // Without the byte the child exits, and is cleaned up like any other.
        match go().or_cannot("record the task") {
            Ok(socket) => task.launch = Some(socket),
            Err(why) => task.failure = error_chain(&why),
        }
        Ok(task)
    }

    /// Adopts a task of an earlier keeper.
    pub fn adopt(record: TaskRecord, exit: Option<TaskExit>, boot_id: &str, poll: &Poll, key: Key) -> io::Result<Self> {
        let outputs = [0, 1].map(|stream| {
            let log = RotatingLog::unopened(record.logs.as_ref()?, STREAMS[stream]);
            // A FIFO that was lost with the directory is still open in the task.
            let (fifo, held) =
                (record::path(&record.id, STREAMS[stream]), format!("/proc/{}/fd/{}", record.pid, stream + 1));
            if fs::read_link(&held).is_ok_and(|to| to.to_string_lossy().contains(&*fifo.to_string_lossy())) {
                let _ = std::os::unix::fs::symlink(held, fifo);
            }
            Output::watch(&record.id, stream, log, poll, key).ok()
        });
        let mut task = Self::new(record, outputs);
        let same = |record: &TaskRecord| Process::read(record.pid).is_some_and(|p| p.start_time == record.start_time);
        if let Some(exit) = exit {
            task.begin_clean_up(exit, false);
        } else if task.record.boot_id != boot_id {
            task.exited(ExitStatus::Rebooted, false, false);
        } else {
            // Opened before the check, so that it is known to be of the process that was checked.
            match (Pid::from_raw(task.record.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())), same(&task.record)) {
                (Some(pidfd), true) => task.adopted = Some(poll.watch(pidfd?, Source::Adopted, key)?),
                _ => task.exited(ExitStatus::Unknown, false, false),
            }
        }
        Ok(task)
    }

    /// How a task ended that is not our child. Whoever inherited it may or may not have reaped it yet.
    pub fn exit_of_adopted(&self) -> ExitStatus {
        let reaped = || tarpan_sys::wait_status_of(self.adopted.as_ref()?.fd.as_fd());
        let status = Process::wait_status_of_zombie(self.record.pid, self.record.start_time).or_else(reaped);
        status.map_or(ExitStatus::Unknown, ExitStatus::of_wait_status)
    }

    /// Writes its record again, if that is gone.
    pub fn restore_record(&self) -> io::Result<()> {
        if record::path(&self.record.id, "record").exists() {
            return Ok(());
        }
        self.record.write()?;
        match self.phase {
            Phase::Running => Ok(()),
            Phase::CleaningUp { exit, .. } | Phase::Ended(exit) => self.record.write_exit(Path::new(""), &exit, false),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    /// Whether the program is known to have run.
    pub fn has_started(&self) -> bool {
        self.launch.is_none() && self.failure.is_empty()
    }

    pub fn info(&self) -> Box<TaskInfo> {
        let exit = match self.phase {
            Phase::Ended(exit) => Some(exit),
            Phase::Running | Phase::CleaningUp { .. } => None,
        };
        let TaskRecord { pid, started_at, .. } = self.record;
        Box::new(TaskInfo { pid, started_at, cgroup: self.record.context.cgroup.clone(), exit })
    }

    /// Reads the child's launch error, if it has written one.
    pub fn read_launch_result(&mut self) {
        let Some(socket) = &mut self.launch else { return };
        let mut message = Vec::new();
        let open = socket.fd.read_to_end(&mut message).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.failure.push_str(&String::from_utf8_lossy(&message));
        if !open {
            self.launch = None;
        }
    }

    /// Moves one read's worth of output to the log. False if there was none.
    pub fn drain(&mut self, stream: usize, buffer: &mut [u8]) -> bool {
        let Some(output) = &mut self.outputs[stream] else { return false };
        let Ok(count @ 1..) = output.fifo.fd.read(buffer) else { return false };
        // Output that cannot be stored is dropped: a full disk must not stall the task.
        let written = output.log.write(&buffer[..count]);
        if let (Err(error), false) = (&written, output.failing) {
            let _ = writeln!(io::stderr(), "dropping the {} of task {}: {error}", STREAMS[stream], self.record.id);
        }
        output.failing = written.is_err();
        true
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let sent = match (&self.adopted, Pid::from_raw(self.record.pid)) {
            (Some(pidfd), _) => pidfd_send_signal(&pidfd.fd, signal),
            (None, Some(pid)) => kill_process(pid, signal),
            (None, None) => Ok(()),
        };
        // An adopted process may have ended a moment ago.
        sent.or_else(|error| if error == rustix::io::Errno::SRCH { Ok(()) } else { Err(error.into()) })
    }

    /// The main process has ended.
    pub fn exited(&mut self, status: ExitStatus, fresh: bool, sync: bool) {
        self.read_launch_result();
        (self.launch, self.adopted) = (None, None);
        let failed = !status.success() && !self.stopping;
        let oom_killed = failed && self.record.context.cgroup.as_ref().is_some_and(|cgroup| cgroup.had_oom_kill());
        let exit = TaskExit { status, oom_killed, at: SystemTime::now() };
        if let Err(error) = self.record.write_exit(Path::new(""), &exit, sync) {
            self.is_unrecorded = true;
            let _ = writeln!(io::stderr(), "cannot record the exit of task {}: {error}", self.record.id);
        }
        self.begin_clean_up(exit, fresh);
    }

    fn begin_clean_up(&mut self, exit: TaskExit, fresh: bool) {
        self.phase = Phase::CleaningUp { exit, deadline: Instant::now() + CLEAN_UP_TIMEOUT, fresh };
    }

    /// Kills what the task left behind. True once it has ended. `others` gives the processes that are not tasks.
    pub fn clean_up<'a>(&mut self, others: impl FnOnce() -> &'a [Process], buffer: &mut [u8]) -> bool {
        let Phase::CleaningUp { exit, deadline, fresh } = self.phase else { return false };
        let clean = match &self.record.context.cgroup {
            Some(cgroup) => cgroup.remove() || (cgroup.kill() && cgroup.remove()),
            None => !fresh || self.kill_leftovers(others()),
        };
        if !clean && Instant::now() < deadline {
            return false;
        }
        for stream in 0..2 {
            // Bounded, in case a writer has escaped. A pipe holds a megabyte at most.
            (0..64).take_while(|_| self.drain(stream, buffer)).for_each(drop);
        }
        self.outputs = [None, None];
        self.phase = Phase::Ended(exit);
        true
    }

    /// Without a cgroup, a task's processes are those of its session, those orphans, handed to the keeper, that carry
    /// its variable, and all below either. True if it is certain that there was none.
    fn kill_leftovers(&self, processes: &[Process]) -> bool {
        let (keeper, mark) = (getpid().as_raw_pid(), format!("{TASK_VARIABLE}={}", self.record.id));
        // A signal to a group also reaches those that are being forked, which a list of processes would miss.
        if let Some(group) =
            Pid::from_raw(self.record.pid).filter(|_| processes.iter().any(|p| p.session == self.record.pid))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
        let (mut leftovers, mut children, mut is_clean) = (Vec::new(), HashMap::<_, Vec<_>>::new(), true);
        for process in processes {
            if process.session == self.record.pid {
                leftovers.push(process);
            } else if process.parent != keeper {
                children.entry(process.parent).or_default().push(process);
            } else {
                match process.has_variable(&mark) {
                    Some(true) => leftovers.push(process),
                    Some(false) => {}
                    // It may be the task's, and if it is dying the list may still show its children as its own.
                    None => is_clean = false,
                }
            }
        }
        while let Some(leftover) = leftovers.pop() {
            leftovers.extend(children.remove(&leftover.pid).unwrap_or_default());
            // A zombie that the keeper has yet to reap may have forked after the list was made.
            let may_have_more = !leftover.zombie || leftover.parent == keeper;
            if may_have_more && Pid::from_raw(leftover.pid).is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok()) {
                is_clean = false;
            }
        }
        is_clean
    }
}

//! Runs a short program for the server, such as an add-on's hook, in the sandbox that `exec` tasks have.
//!
//! Invariant: unlike a task, it never outlives its caller. Its parent is this program started again, which ends the
//! program and all that it began as soon as the pipe from the caller closes, even if the caller was killed. It
//! does the same at a deadline that the caller does not move in time, even if the caller is paused.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus};
use rustix::thread::UnshareFlags;
use rustix::time::{ClockId, Timespec, clock_gettime};
use serde::{Deserialize, Serialize};
use tarpan_host::{OPEN_FILES, User};
use tarpan_sys::{Forked, SingleThreaded};
use tarpan_text::error_chain;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::cgroup::Cgroup;
use crate::launch::{self, may_make_namespaces};
use crate::{
    HookLimits, LaunchError, LaunchResult, Mount, OrCannot, Privileges, ProcessContext, ProcessLimits, Program,
    Propagation, SYSTEM_DIRS, SandboxSpec, root,
};

const ARGUMENT: &str = "__confine";
const CANNOT_RUN: i32 = 127;

/// A program, and how to run it. Paths are as the program sees them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub program: String,
    pub args: Vec<String>,
    /// All of its environment.
    pub env: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    pub max_file_bytes: u64,
    /// Where no cgroup can be made, only the memory limit applies, and to each process separately.
    pub limits: HookLimits,
    /// Without a sandbox it runs as the caller does.
    pub sandbox: Option<HookSandbox>,
}

/// Process, mount and IPC namespaces of its own, and no privileges. It sees the host's programs and no other file.
#[derive(Debug, Serialize, Deserialize)]
pub struct HookSandbox {
    /// The host's directory that becomes its root.
    pub root: PathBuf,
    /// Further things that it may read: the host's path, and where it appears.
    pub shared: Vec<(PathBuf, PathBuf)>,
    /// The agent's own files and directories.
    pub hidden: Vec<PathBuf>,
    pub user: User,
}

/// A running program. Dropping it ends the program and its descendants.
pub struct Confined {
    child: Child,
    control_pipe: Option<ChildStdin>,
}

impl Confined {
    /// Returns the program with its two outputs. It is ended at `deadline`, unless that is [moved](Self::extend).
    pub async fn start(
        confinement: &Confinement,
        deadline: Option<Instant>,
    ) -> io::Result<(Self, ChildStdout, ChildStderr)> {
        if confinement.sandbox.is_some() && !may_make_namespaces() {
            return Err(io::Error::other(
                "the agent is root but lacks CAP_SYS_ADMIN, so it cannot make a sandbox; grant that, or run it as \
                 another user",
            ));
        }
        let mut command = Command::new("/proc/self/exe");
        command.as_std_mut().arg0("tarpan").arg(ARGUMENT).env_clear().process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(mut control_pipe), Some(out), Some(err)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the program has no pipes"));
        };
        control_pipe.write_all(&json_line(&(confinement, *OPEN_FILES, deadline.map(since_boot)))?).await?;
        Ok((Self { child, control_pipe: Some(control_pipe) }, out, err))
    }

    /// Moves its deadline. For a program that has ended this does nothing.
    pub async fn extend(&mut self, deadline: Instant) {
        if let (Some(control_pipe), Ok(line)) = (&mut self.control_pipe, json_line(&since_boot(deadline))) {
            let _ = control_pipe.write_all(&line).await;
        }
    }

    /// A program that a signal ended exits with 128 plus its number. Cancel-safe.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Ends it, and waits for that.
    pub async fn kill(&mut self) {
        self.control_pipe = None;
        let _ = self.child.wait().await;
    }
}

fn json_line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    Ok((serde_json::to_string(value)? + "\n").into_bytes())
}

/// The monotonic clock, in a form that another process can compare.
fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The clock is read first, so a pause in between makes the result earlier, never later.
fn since_boot(time: Instant) -> Duration {
    uptime() + time.saturating_duration_since(Instant::now())
}

/// `None` once the caller has closed the pipe.
fn read_deadline() -> Option<Duration> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}

/// Becomes the supervisor of a confined program, and never returns, if this process was started as one.
pub fn supervise_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|first| first == ARGUMENT) {
        std::process::exit(supervise().or_cannot("start the program").unwrap_or_else(report_failure));
    }
}

fn report_failure(error: LaunchError) -> i32 {
    eprintln!("{}", error_chain(&error));
    CANNOT_RUN
}

fn code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0))
}

fn supervise() -> io::Result<i32> {
    let single = SingleThreaded::check()?;
    single.close_inherited();
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let (confinement, open_files, mut deadline): (Confinement, Option<u64>, Option<Duration>) =
        serde_json::from_str(&line)?;
    if deadline.is_some_and(|deadline| deadline <= uptime()) {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let signals = single.take_over_signals()?;
    let namespaces = match confinement.sandbox {
        Some(_) => UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC,
        None => UnshareFlags::empty(),
    };
    let memory_mb = confinement.limits.memory_mb;
    let cgroup = Cgroup::for_hook(confinement.limits, uptime())?;
    let pid = single.fork(namespaces, None, |forked, _| {
        let limited = cgroup.as_ref().map_or(Ok(()), Cgroup::enter).or_cannot("enter its cgroup");
        limited.and_then(|()| enter(single, &forked, confinement, open_files)).unwrap_or_else(report_failure)
    })?;
    let status = loop {
        let mut fds =
            [PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::IN), PollFd::new(&signals, PollFlags::IN)];
        let left = deadline.and_then(|deadline| Timespec::try_from(deadline.saturating_sub(uptime())).ok());
        let must_end = match poll(&mut fds, left.as_ref()) {
            Ok(0) => true,
            Ok(_) if !fds[0].revents().is_empty() => {
                deadline = read_deadline();
                deadline.is_none()
            }
            Ok(_) => false,
            Err(error) => error != Errno::INTR,
        };
        if must_end {
            let _ = process::kill_process(pid, Signal::KILL);
            break process::waitpid(Some(pid), WaitOptions::empty())?;
        }
        let _ = rustix::io::read(signals.as_fd(), &mut [0; 128]);
        if let ended @ Some(_) = process::waitpid(Some(pid), WaitOptions::NOHANG)? {
            break ended;
        }
    };
    let _ = process::kill_process_group(pid, Signal::KILL);
    if let Some(cgroup) = cgroup {
        if cgroup.had_oom_kill() {
            eprintln!("it ran out of its {memory_mb} MB of memory, which `hook_memory_mb` sets");
        }
        cgroup.kill();
        cgroup.remove();
    }
    Ok(status.map_or(CANNOT_RUN, |(_, status)| code(status)))
}

fn enter(
    single: SingleThreaded,
    forked: &Forked,
    confinement: Confinement,
    open_files: Option<u64>,
) -> LaunchResult<i32> {
    let Confinement { program, args, env, work_dir, max_file_bytes, limits, sandbox } = confinement;
    let max_memory_bytes = limits.memory_mb.saturating_mul(1 << 20);
    process::setsid().or_cannot("start a session")?;
    process::set_parent_process_death_signal(Some(Signal::KILL)).or_cannot("follow the parent")?;
    std::fs::File::open("/dev/null")
        .and_then(|null| Ok(rustix::stdio::dup2_stdin(null)?))
        .or_cannot("close the input")?;
    forked.close_all_but(None);
    for (resource, most) in [(Resource::Fsize, max_file_bytes), (Resource::Data, max_memory_bytes)] {
        // Refused only if the limit in force is lower already.
        let _ = process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // A machine that is short of memory ends it before the server or any task.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let program = Program { command: program, args, env };
    let context = ProcessContext {
        task_dir: "/".into(),
        own_files: work_dir.clone(),
        work_dir,
        user: sandbox.as_ref().map(|sandbox| sandbox.user.clone()),
        privileges: sandbox.as_ref().map(|_| Privileges { bound: 0, ambient: 0, seccomp: true }),
        cgroup: None,
        network: None,
        open_files,
        oom_score_adj: None,
        processes: Some(ProcessLimits::of_machine()),
    };
    let Some(HookSandbox { root, shared, hidden, user }) = sandbox else {
        let Err(why) = launch::run(forked, &program, &context);
        return Err(why);
    };
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).or_cannot("hide from the program")?;
    // So that the program can open /dev/stdout and /dev/stderr.
    for stream in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let _ = std::os::unix::fs::fchown(stream, Some(user.uid), None);
    }
    let mount = |(host_path, task_path)| Mount {
        host_path,
        task_path,
        read_only: true,
        propagation: Propagation::Private,
        selinux_label: None,
    };
    root::enter(&SandboxSpec {
        root,
        system: SYSTEM_DIRS.map(PathBuf::from).into(),
        hidden,
        nobody: user.id_as_nobody(),
        mounts: shared.into_iter().map(mount).collect(),
        files: BTreeMap::new(),
        own_pids: true,
        own_ipc: true,
        hostname: None,
    })?;
    // This process stays as the namespace's first, whose end takes all others with it.
    let child = single.fork(UnshareFlags::empty(), None, |forked, _| {
        let Err(why) = launch::run(&forked, &program, &context);
        report_failure(why)
    });
    reap_until(child.or_cannot("start the program")?)
}

fn reap_until(child: Pid) -> LaunchResult<i32> {
    loop {
        match process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == child => return Ok(code(status)),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).or_cannot("wait for the program"),
        }
    }
}

//! Turns a forked child into a task, or into a command inside one.
//!
//! Invariant: the program runs only once every limit is in force and every privilege it should lack is gone.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Gid, Uid};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets, UnshareFlags};
use tarpan_sys::{Forked, SingleThreaded};
use tarpan_text::error_chain;

use crate::cgroup::Cgroup;
use crate::{LaunchError, LaunchResult, OrCannot, Privileges, ProcessContext, Program, SandboxSpec, root, seccomp};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn may_make_namespaces() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// Forks a task. It waits for a byte on the socket, then either writes why it failed or closes it by running.
pub fn task(
    single: SingleThreaded,
    program: &Program,
    context: &ProcessContext,
    sandbox: Option<&SandboxSpec>,
    stdio: [OwnedFd; 3],
) -> io::Result<(Pid, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut namespaces = UnshareFlags::empty();
    if let Some(sandbox) = sandbox {
        namespaces.insert(UnshareFlags::NEWNS);
        namespaces.set(UnshareFlags::NEWPID, sandbox.own_pids);
        namespaces.set(UnshareFlags::NEWIPC, sandbox.own_ipc);
        namespaces.set(UnshareFlags::NEWUTS, sandbox.hostname.is_some());
    }
    let cgroup = context.cgroup.as_ref().and_then(Cgroup::open_v2);
    let pid = single.fork(namespaces, cgroup.as_ref().map(File::as_fd), |forked, in_cgroup| {
        let become_task = || {
            detach(&stdio)?;
            forked.close_all_but(Some(theirs.as_fd()));
            (&theirs).read_exact(&mut [0]).or_cannot("hear from the keeper")?;
            join(context, in_cgroup)?;
            sandbox.map_or(Ok(()), root::enter)?;
            run(&forked, program, context)
        };
        let Err(why) = become_task();
        let _ = (&theirs).write_all(error_chain(&why).as_bytes());
        127
    })?;
    ours.set_nonblocking(true)?;
    Ok((pid, ours))
}

#[derive(Clone, Copy)]
pub struct RunningTask<'a> {
    pub pid: i32,
    pub sandboxed: bool,
    pub context: &'a ProcessContext,
}

/// Forks a command inside a running task. If it cannot run, it says why on its standard error and exits with 127.
pub fn command(
    single: SingleThreaded,
    task: RunningTask,
    program: &Program,
    stdio: [OwnedFd; 3],
    terminal: bool,
) -> io::Result<Pid> {
    let namespace = |kind: &str| PathBuf::from(format!("/proc/{}/ns/{kind}", task.pid));
    let cgroup = task.context.cgroup.as_ref().and_then(Cgroup::open_v2);
    // A process cannot change its pid namespace, only that of its next children.
    let own_pids = task.sandboxed.then(|| File::open("/proc/self/ns/pid")).transpose()?;
    if own_pids.is_some() {
        enter_namespace(&namespace("pid"))?;
    }
    let pid = single.fork(UnshareFlags::empty(), cgroup.as_ref().map(File::as_fd), |forked, in_cgroup| {
        let become_command = || {
            detach(&stdio)?;
            forked.close_all_but(None);
            if terminal {
                rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()).or_cannot("take the terminal")?;
            }
            if let Some(user) = &task.context.user {
                for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
                    let _ = std::os::unix::fs::fchown(stream, Some(user.uid), None);
                }
            }
            join(task.context, in_cgroup)?;
            for kind in ["uts", "ipc", "mnt"].into_iter().filter(|_| task.sandboxed) {
                enter_namespace(&namespace(kind)).or_cannot("enter the task")?;
            }
            run(&forked, program, task.context)
        };
        let Err(why) = become_command();
        let _ = writeln!(io::stderr(), "{}", error_chain(&why));
        127
    });
    if let Some(own) = own_pids {
        // Going on would start every later task inside this one. The next keeper adopts them all instead.
        thread::move_into_link_name_space(own.as_fd(), None).expect("a process may return to its own pid namespace");
    }
    pid
}

fn enter_namespace(path: &Path) -> io::Result<()> {
    Ok(thread::move_into_link_name_space(File::open(path)?.as_fd(), None)?)
}

/// Leaves the keeper's session and streams.
fn detach([stdin, stdout, stderr]: &[OwnedFd; 3]) -> LaunchResult {
    rustix::process::setsid().or_cannot("start a session")?;
    rustix::stdio::dup2_stdin(stdin)
        .and_then(|()| rustix::stdio::dup2_stdout(stdout))
        .and_then(|()| rustix::stdio::dup2_stderr(stderr))
        .or_cannot("set up the standard streams")
}

/// The steps that need the host's file system.
fn join(context: &ProcessContext, in_cgroup: bool) -> LaunchResult {
    if let Some(cgroup) = context.cgroup.as_ref().filter(|_| !in_cgroup) {
        cgroup.enter().or_cannot("enter the task's cgroup")?;
    }
    // An agent is often shielded from the out-of-memory killer, and its tasks must not inherit that.
    let adjusted = fs::write("/proc/self/oom_score_adj", context.oom_score_adj.unwrap_or(0).to_string());
    if context.oom_score_adj.is_some() {
        adjusted.or_cannot("set oom_score_adj")?;
    }
    context.network.as_deref().map_or(Ok(()), enter_namespace).or_cannot("enter the allocation's network")
}

pub(crate) fn run(forked: &Forked, program: &Program, context: &ProcessContext) -> LaunchResult<Infallible> {
    let command = &program.command;
    let path = find(program, context).ok_or_else(|| LaunchError::CommandNotFound(command.clone()))?;
    make_executable(&path, context);
    let work_dir = &context.work_dir;
    std::env::set_current_dir(work_dir).or_cannot(format_args!("enter the working directory {work_dir:?}"))?;
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: context.open_files, maximum });
    if let Some(limits) = context.processes {
        limit_user(limits.all);
    }
    drop_privileges(context)?;
    if context.privileges.is_some_and(|privileges| privileges.seccomp) {
        seccomp::apply().map_err(LaunchError::Seccomp)?;
    }

    let path = CString::new(path.as_os_str().as_bytes()).or_cannot("pass the command")?;
    let args = program.args.iter().map(|arg| CString::new(arg.as_str()));
    let args =
        [Ok(path.clone())].into_iter().chain(args).collect::<Result<Vec<_>, _>>().or_cannot("pass the arguments")?;
    let mut env = program.env.clone();
    if let Some(user) = &context.user {
        for (name, value) in [("HOME", &*user.home.to_string_lossy()), ("USER", &user.name), ("LOGNAME", &user.name)] {
            env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
    let env = env.iter().map(|(name, value)| {
        CString::new(format!("{name}={value}")).or_cannot(format_args!("pass the variable {name:?}"))
    });
    let env = env.collect::<LaunchResult<Vec<_>>>()?;
    let mut tries = 0;
    loop {
        let Err(error) = forked.execute(&path, &args, &env);
        match error.kind() {
            // A child of the agent can hold, for a moment, a file that the agent has just written.
            io::ErrorKind::ExecutableFileBusy if tries < 50 => std::thread::sleep(Duration::from_millis(10)),
            io::ErrorKind::NotFound => return Err(LaunchError::InterpreterNotFound(command.clone())),
            _ => return Err(error).or_cannot(format_args!("run {command:?}")),
        }
        tries += 1;
    }
}

/// `RLIMIT_NPROC` applies even without a cgroup, but counts all processes of the user, and does not apply to root.
fn limit_user(processes: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nproc);
    let [current, maximum] = [current, maximum].map(|limit| Some(limit.unwrap_or(u64::MAX).min(processes)));
    // Lowering a limit cannot fail.
    let _ = setrlimit(Resource::Nproc, Rlimit { current, maximum });
}

/// Looks in the task's `local` directory, then in its own, then where a shell would.
fn find(program: &Program, context: &ProcessContext) -> Option<PathBuf> {
    let command = Path::new(&program.command);
    let relative = command.strip_prefix("/").unwrap_or(command);
    let own = [context.task_dir.join("local").join(relative), context.task_dir.join(relative)];
    let path = program.env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    let usual: Vec<_> = match program.command.contains('/') {
        true => vec![context.work_dir.join(command)],
        false => path.split(':').map(|dir| context.work_dir.join(dir).join(command)).collect(),
    };
    own.into_iter().chain(usual).find(|file| file.is_file())
}

fn make_executable(path: &Path, context: &ProcessContext) {
    if let Ok(metadata) = path.metadata()
        && metadata.mode() & 0o111 == 0
        && let (Ok(real), Ok(own)) = (path.canonicalize(), context.own_files.canonicalize())
        && real.starts_with(own)
    {
        // Whoever may read it may run it.
        let _ = fs::set_permissions(real, Permissions::from_mode(metadata.mode() | (metadata.mode() & 0o444) >> 2));
    }
}

fn each(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..64).filter(move |bit| bits >> bit & 1 == 1).map(|bit| CapabilitySet::from_bits_retain(1 << bit))
}

fn drop_privileges(context: &ProcessContext) -> LaunchResult {
    if let Some(privileges) = context.privileges {
        for capability in each(!privileges.bound) {
            match thread::remove_capability_from_bounding_set(capability) {
                // The kernel has no capability of this number, or of a higher one.
                Err(rustix::io::Errno::INVAL) => break,
                result => result.or_cannot("drop capabilities")?,
            }
        }
        thread::set_keep_capabilities(true).and(thread::set_no_new_privs(true)).or_cannot("drop capabilities")?;
    }
    if let Some(user) = context.user.as_ref().filter(|_| tarpan_host::is_root()) {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        thread::set_thread_groups(&user.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
            .and_then(|()| thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| thread::set_thread_res_uid(uid, uid, uid))
            .or_cannot(format_args!("become the user {:?}", user.name))?;
    }
    context.privileges.map_or(Ok(()), keep_only).or_cannot("set capabilities")
}

fn keep_only(privileges: Privileges) -> io::Result<()> {
    let (wanted, ambient) =
        if tarpan_host::is_root() { (privileges.bound, 0) } else { (privileges.ambient, privileges.ambient) };
    let held = thread::capabilities(None)?.permitted;
    let [kept, inheritable] = [wanted, ambient].map(|bits| held & CapabilitySet::from_bits_retain(bits));
    thread::set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
    Ok(each(inheritable.bits())
        .try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?)
}

//! The keeper: one small process per node that is the parent of every process task.
//!
//! It is this same program, started again. It has one thread, so it can fork cheaply and set a child up in ordinary
//! code, and it wakes only when a task writes or ends or the agent asks for something.
//!
//! Invariant: whichever of the agent and the keeper dies, tasks go on, and the next keeper finds them.

mod client;
mod keepers;
mod peer;
mod poll;
pub mod protocol;
mod record;
pub mod recovery;
mod server;
mod task;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::process::{DumpableBehavior, getpid};
use tarpan_host::raise_open_file_limit;
use tarpan_sys::SingleThreaded;

pub use keepers::Keepers;

const ARGUMENT: &str = "__keeper";
const SOCKET: &str = "keeper.sock";

/// Becomes the keeper, and never returns, if this process was started as one. Call it first in `main`.
pub fn run_keeper_if_asked() {
    let mut args = std::env::args_os().skip(1);
    if let (Some(first), Some(dir)) = (args.next(), args.next())
        && first == ARGUMENT
    {
        let result = run(Path::new(&dir)).inspect_err(|error| eprintln!("{error}"));
        std::process::exit(result.is_err().into());
    }
}

/// The first process exits once the socket listens, which is how the agent knows that it does.
fn run(dir: &Path) -> io::Result<()> {
    let single = SingleThreaded::check()?;
    let _ = rustix::process::setsid();
    single.close_inherited();
    let Some(KeeperDir { lock, listener, log }) = KeeperDir::enter(dir)? else { return Ok(()) };
    rustix::thread::set_name(c"tarpan-keeper")?;
    single.continue_in_background()?;
    rustix::stdio::dup2_stderr(log)?;
    raise_open_file_limit();
    rustix::process::set_child_subreaper(Some(getpid()))?;
    if tarpan_host::is_root() {
        // A child is visible to its task before it has become the command, and must not lead to our files then.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    server::KeeperServer::new(single, dir, lock, listener)?.run()
}

/// The files that a keeper holds open in its directory.
struct KeeperDir {
    lock: File,
    listener: UnixListener,
    log: File,
}

impl KeeperDir {
    /// Makes the directory and works in it from here on. `None` if another keeper has it.
    fn enter(dir: &Path) -> io::Result<Option<Self>> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir.join(record::DIR))?;
        std::env::set_current_dir(dir)?;
        let lock = File::create("lock")?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let _ = std::fs::remove_file(SOCKET);
        let listener = UnixListener::bind(SOCKET)?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self { lock, listener, log: File::options().create(true).append(true).open("keeper.log")? }))
    }
}

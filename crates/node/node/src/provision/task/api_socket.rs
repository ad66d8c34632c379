//! Gives a task `secrets/api.sock`, and hands its connections to the agent's API.
//!
//! Invariant: the socket is served from the task's own runner, and closes with the run. It does not authenticate its
//! caller, who must send a token.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};
use tarpan_model::task_state::TaskEventType;
use tokio::net::UnixListener;

use super::{Additions, TaskProvision};
use crate::files::{Ownership, TaskPath, allow_missing};
use crate::provision::{Failure, TaskCx};

const PATH: &str = "secrets/api.sock";

#[derive(Default)]
pub(super) struct ApiSocket;

impl TaskProvision for ApiSocket {
    type State = Option<UnixListener>;

    fn wanted(&self, cx: &TaskCx<'_>) -> bool {
        cx.config().task_api.is_some()
    }

    async fn prepare(&self, cx: &TaskCx<'_>, listener: &mut Self::State, _: &mut Additions) -> Result<(), Failure> {
        *listener = open(cx).await;
        Ok(())
    }

    async fn resume(&self, cx: &TaskCx<'_>, listener: &mut Self::State, out: &mut Additions) -> Result<(), Failure> {
        self.prepare(cx, listener, out).await
    }

    /// Cancel-safe: at worst a connection is closed.
    async fn follow(&self, cx: &TaskCx<'_>, listener: &mut Self::State) -> Result<(), Failure> {
        let Some((listener, api)) = listener.as_ref().zip(cx.config().task_api.as_ref()) else { return Ok(()) };
        loop {
            match listener.accept().await {
                // This fails only while the agent stops.
                Ok((stream, _)) => drop(Box::pin(api.send((stream, cx.assignment().job.namespace.clone()))).await),
                // Most likely the agent is out of file descriptors for the moment.
                Err(_) => Box::pin(tokio::time::sleep(Duration::from_millis(100))).await,
            }
        }
    }
}

/// Few tasks use the socket, so a task runs even if it cannot be opened.
async fn open(cx: &TaskCx<'_>) -> Option<UnixListener> {
    let task_path = cx.task_path(PATH);
    let listener = cx.cell.disk.run(move || bind(&task_path?)).await.and_then(UnixListener::from_std);
    listener.map_err(|error| cx.note(TaskEventType::Driver, format!("The task has no {PATH}: {error}"))).ok()
}

/// Works on descriptors, since a running task can put links in the way, and a socket's path has at most 107 bytes.
fn bind(task_path: &TaskPath) -> io::Result<std::os::unix::net::UnixListener> {
    let (dir, name) = task_path.root()?.parent_of(&task_path.relative, Ownership::default())?;
    allow_missing(rustix::fs::unlinkat(&dir, name, AtFlags::empty()).map_err(Into::into))?;
    let listener =
        std::os::unix::net::UnixListener::bind(format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), name.display()))?;
    listener.set_nonblocking(true)?;
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let bound = std::fs::File::from(rustix::fs::openat(&dir, name, flags, Mode::empty())?);
    if !bound.metadata()?.file_type().is_socket() {
        return Err(io::Error::other("the task has put something else in its place"));
    }
    // An image's user is not known here. The directory keeps others out.
    std::fs::set_permissions(format!("/proc/self/fd/{}", bound.as_raw_fd()), PermissionsExt::from_mode(0o666))?;
    Ok(listener)
}

//! Gives a task `secrets/api.sock`, and hands its connections to the agent's API.
//!
//! Invariant: the socket is served from the task's own runner, and closes with the run. It proves nothing of its
//! caller, who must show a token.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};
use tarpan_model::job::Task;
use tarpan_model::task_state::TaskEventType;
use tokio::net::UnixListener;

use super::runner::Runner;
use crate::files::{Ownership, Place, allow_missing};

const PATH: &str = "secrets/api.sock";

impl Runner<'_> {
    /// The task's directory must be ready. Few tasks use the socket, so one that cannot have it runs all the same.
    pub(super) async fn open_api_socket(&self, task: &Task) -> Option<UnixListener> {
        self.node.config().task_api.as_ref()?;
        let place = self.cell.dir.place(&task.name, task.driver.isolates_files(), PATH);
        let listener = self.cell.disk.run(move || bind(&place?)).await.and_then(UnixListener::from_std);
        listener.map_err(|error| self.note(TaskEventType::Driver, format!("The task has no {PATH}: {error}"))).ok()
    }

    /// Cancel-safe: at worst a connection is closed.
    pub(super) async fn serve_api_socket(&self, listener: Option<UnixListener>) -> Infallible {
        let Some((listener, api)) = listener.zip(self.node.config().task_api.as_ref()) else { return pending().await };
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let environment = self.cell.state().plan.job.namespace.clone();
                    // This fails only while the agent stops.
                    let _ = Box::pin(api.send((stream, environment))).await;
                }
                // Most likely there are no file descriptors left, which passes.
                Err(_) => Box::pin(tokio::time::sleep(Duration::from_millis(100))).await,
            }
        }
    }
}

/// Works on descriptors, since a running task can put links in the way, and a socket's path has at most 107 bytes.
fn bind(place: &Place) -> io::Result<std::os::unix::net::UnixListener> {
    let (dir, name) = place.root()?.parent_of(&place.path, Ownership::default())?;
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

//! `DATA_DIR/api.sock`, through which a server's owner needs no token.
//!
//! Invariant: at no moment can another user connect to it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tarpan_kit::CancellationToken;
use tokio::net::UnixListener;

const NAME: &str = "api.sock";
const BACKLOG: i32 = 128;

pub struct OwnerSocket {
    listener: UnixListener,
    path: PathBuf,
}

/// As `-address` takes it.
pub fn address(data_dir: &Path) -> String {
    format!("unix://{}", data_dir.join(NAME).display())
}

impl OwnerSocket {
    /// The caller holds the directory's lock, so a socket that is there is a dead agent's.
    pub fn bind(data_dir: &Path) -> io::Result<OwnerSocket> {
        let path = data_dir.join(NAME);
        fs::remove_file(&path)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        // The file gets the mode that the socket has when it is bound.
        rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        // By a descriptor, since a socket's path has at most 107 bytes.
        let directory = File::open(data_dir)?;
        net::bind(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()))?)?;
        net::listen(&socket, BACKLOG)?;
        Ok(OwnerSocket { listener: UnixListener::from_std(socket.into())?, path })
    }

    pub async fn serve(self, api: tarpan_api::Context, cancel: CancellationToken) -> io::Result<()> {
        let served = tarpan_api::serve_owner(self.listener, api, cancel).await;
        // The next start replaces one that stays.
        let _ = fs::remove_file(self.path);
        served
    }
}

//! Keeps a network namespace alive, and findable, by mounting it on a file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::mount::mount_bind;

pub fn exists(path: &Path) -> bool {
    matches!((fs::metadata(path), fs::metadata("/proc/self/ns/net")), (Ok(file), Ok(own)) if file.dev() == own.dev())
}

/// Makes a new namespace, on a thread that then ends.
pub fn create(path: &Path) -> io::Result<()> {
    File::create(path)?;
    let enter_and_mount =
        || tarpan_sys::unshare_network().and_then(|()| Ok(mount_bind("/proc/thread-self/ns/net", path)?));
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, enter_and_mount)?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    })
}

/// Takes the namespace of a container's process.
pub fn take_from(pid: u32, container: &str, path: &Path) -> io::Result<()> {
    // The engine's pids are not ours if either of us is in a container, and then this would be an unrelated process's
    // network.
    if !fs::read_to_string(format!("/proc/{pid}/cgroup"))?.contains(container) {
        return Err(io::Error::other("the agent cannot see the engine's processes"));
    }
    File::create(path)?;
    Ok(mount_bind(format!("/proc/{pid}/ns/net"), path)?)
}

pub fn remove(path: &Path) -> io::Result<()> {
    tarpan_host::unmount_all(path)?;
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

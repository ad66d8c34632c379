//! Finds the deleted files that processes hold, which take space on a disk and are in none of its directories.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{StatVfsMountFlags, statvfs};

/// The time allowed for scanning one task. It is enough for about a million descriptors.
const SCAN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct ScanTarget {
    pub disk: u64,
    /// A container's root, if what is written there ends up on that disk.
    pub layer: Option<u64>,
    /// A task that sees the machine's programs as they are has mapped those that an upgrade has deleted.
    pub counts_mapped: bool,
}

pub struct DeletedFiles {
    pub bytes: u64,
    /// The processes hold files whose size cannot be seen, on this disk or another.
    pub hides_files: bool,
}

/// The deleted files that `pids` have open or mapped into memory.
pub fn held_by(pids: Vec<i32>, target: ScanTarget) -> DeletedFiles {
    held_until(pids, target, Instant::now() + SCAN_TIMEOUT)
}

fn held_until(pids: Vec<i32>, target: ScanTarget, deadline: Instant) -> DeletedFiles {
    let (mut sizes, mut hides_files) = (HashMap::new(), false);
    let threads = pids.into_iter().flat_map(threads_with_own_descriptors);
    let lists: &[_] = if target.counts_mapped { &["fd", "map_files"] } else { &["fd"] };
    let links = threads.flat_map(|thread| lists.iter().map(move |list| format!("/proc/{thread}/{list}")));
    for link in links.flat_map(entries) {
        if Instant::now() >= deadline {
            hides_files = true;
            break;
        }
        let Ok(file) = fs::metadata(&link) else { continue };
        if !file.is_file() || file.dev() != target.disk && Some(file.dev()) != target.layer {
            hides_files = hides_files || holds_files_indirectly(&link, &file);
        } else if (file.nlink() == 0 || file.dev() != target.disk && is_marked_deleted(&link)) && !is_read_only(&link) {
            sizes.insert((file.dev(), file.ino()), file.blocks() * 512);
        }
    }
    DeletedFiles { bytes: sizes.values().sum(), hides_files }
}

fn entries(dir: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A thread can unshare its descriptor table, and the main thread may have ended.
fn threads_with_own_descriptors(pid: i32) -> Vec<i32> {
    let (mut found, threads) = (vec![pid], entries(format!("/proc/{pid}/task")));
    for thread in threads.filter_map(|dir| dir.file_name()?.to_str()?.parse().ok()) {
        if [found[0], found[found.len() - 1]].iter().all(|other| tarpan_sys::have_separate_descriptors(*other, thread))
        {
            found.push(thread);
        }
    }
    found
}

/// A task cannot have written a file on a read-only mount.
fn is_read_only(link: &Path) -> bool {
    statvfs(link).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// fuse-overlayfs goes on counting a link to a deleted file. A path that is too long to be read counts as deleted.
fn is_marked_deleted(link: &Path) -> bool {
    fs::read_link(link).ok().is_none_or(|path| path.as_os_str().as_bytes().ends_with(b" (deleted)"))
}

/// Whether it is a socket with descriptors in flight, or an io_uring that has a deleted file.
fn holds_files_indirectly(link: &Path, file: &fs::Metadata) -> bool {
    let is_ring = || fs::read_link(link).is_ok_and(|name| name == Path::new("anon_inode:[io_uring]"));
    let details = || {
        let details = link.parent()?.with_file_name("fdinfo").join(link.file_name()?);
        Some(String::from_utf8_lossy(&fs::read(details).ok()?).into_owned())
    };
    let has_line = |wanted: fn(&str) -> bool| details().is_some_and(|details| details.lines().any(wanted));
    if file.file_type().is_socket() {
        has_line(|line| line.strip_prefix("scm_fds:").is_some_and(|count| count.trim() != "0"))
    } else {
        is_ring() && has_line(|line| line.ends_with("(deleted)") && !line.contains(": /memfd:"))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use tarpan_testkit::{ChildGuard, Scratch, needs, program, wait_until};

    use super::*;

    const MAKE: &str = "import ctypes, os, socket, threading, time
libc = ctypes.CDLL(None)
def make():
    file = os.open('data', os.O_CREAT | os.O_RDWR)
    os.posix_fallocate(file, 0, 3 << 20)
    os.unlink('data')
    return file
def rest():
    os.mkdir('ready')
    time.sleep(600)
";

    /// What is found of a deleted file of 3 MiB that `script` holds.
    fn found(script: &str, timeout: Duration) -> (u64, bool) {
        let (scratch, mut python) = (Scratch::new(), Command::new(program("python3")));
        let owner = ChildGuard::spawn(python.args(["-c", &format!("{MAKE}{script}")]).current_dir(scratch.path()));
        wait_until("the file is held", || scratch.join("ready").exists());
        let target = ScanTarget { disk: scratch.path().metadata().unwrap().dev(), layer: None, counts_mapped: true };
        let storage = held_until(vec![owner.pid() as i32], target, Instant::now() + timeout);
        (storage.bytes >> 20, storage.hides_files)
    }

    #[test]
    fn a_deleted_file_is_found_however_it_is_held() {
        needs!(Root, Program("python3"));
        for script in [
            "os.dup(make()); pair = socket.socketpair(); rest()",
            "file = make(); libc.mmap(None, 4096, 1, 1, file, ctypes.c_long(0)); os.close(file); rest()",
            // CLONE_FILES
            "threading.Thread(target=lambda: (libc.unshare(0x400), make(), rest())).start()",
        ] {
            assert_eq!(found(script, Duration::from_secs(600)), (3, false), "{script}");
        }
    }

    #[test]
    fn what_cannot_be_measured_is_noticed() {
        needs!(Root, Program("python3"));
        let send =
            "file = make(); a, b = socket.socketpair(); socket.send_fds(a, [b'x'], [file]); os.close(file); rest()";
        assert_eq!(found(send, Duration::from_secs(600)), (0, true));
        assert_eq!(found("make(); rest()", Duration::ZERO), (0, true));
    }
}

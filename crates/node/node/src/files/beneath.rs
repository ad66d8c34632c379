//! File access that cannot leave a directory, whatever links or renames a task makes in it meanwhile.
//!
//! The kernel resolves every path (`openat2` with `RESOLVE_BENEATH`), and all that follows is done on descriptors.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const PLAIN_NAME: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS);

/// Who a new file belongs to. `None` leaves it the agent's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Ownership {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Ownership {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }
}

pub(crate) struct Root(OwnedFd);

impl Root {
    /// No task may be able to change any part of `path`.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        let mut tries = 0;
        loop {
            return match rustix::fs::openat2(&self.0, path, flags | OFlags::CLOEXEC, Mode::empty(), rules) {
                Ok(found) => Ok(found.into()),
                // A concurrent rename or mount anywhere on the machine makes the kernel ask for a retry of a path with
                // `..`.
                Err(Errno::AGAIN) if tries < 32 => {
                    tries += 1;
                    continue;
                }
                Err(Errno::XDEV) => {
                    Err(io::Error::new(io::ErrorKind::PermissionDenied, "the path leads out of its directory"))
                }
                Err(Errno::NOSYS) => Err(io::Error::other("this needs openat2, which Linux has since 5.6")),
                Err(error) => Err(error.into()),
            };
        }
    }

    /// Finds something without opening it: a task may have put a pipe or a device there. See [`reopen`].
    pub fn locate(&self, path: &Path) -> io::Result<File> {
        self.resolve(path, OFlags::PATH)
    }

    /// The whole of a regular file that is no larger than `limit`.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        reopen(&self.locate(path)?)?.take(limit.saturating_add(1)).read_to_end(&mut content)?;
        if content.len() as u64 > limit {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is larger than {limit} bytes")));
        }
        Ok(content)
    }

    /// Opens a directory, making it and its parents where they are missing.
    pub fn make_dirs(&self, path: &Path, owner: Ownership) -> io::Result<File> {
        let directory = OFlags::RDONLY | OFlags::DIRECTORY;
        match self.resolve(path, directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => return found,
        }
        let (mut reached, mut dir) = (PathBuf::new(), self.resolve(Path::new(""), directory)?);
        for name in path {
            reached.push(name);
            // Resolve from the root only if it may be a link, so that the cost is linear in the path's length.
            let below = || rustix::fs::openat2(&dir, name, directory | OFlags::CLOEXEC, Mode::empty(), PLAIN_NAME);
            let found = match below() {
                Ok(found) => Ok(found.into()),
                Err(Errno::NOENT) => Err(Errno::NOENT.into()),
                Err(_) => self.resolve(&reached, directory),
            };
            dir = match found {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    match rustix::fs::mkdirat(&dir, name, Mode::RWXU) {
                        Ok(()) | Err(Errno::EXIST) => {}
                        Err(error) => return Err(error.into()),
                    }
                    let made = File::from(below()?);
                    set_owner_and_mode(&made, 0o755, owner)?;
                    made
                }
                found => found?,
            };
        }
        Ok(dir)
    }

    /// The directory that `path` lies in, made if need be, and its last part.
    pub fn parent_of<'a>(&self, path: &'a Path, owner: Ownership) -> io::Result<(File, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        Ok((self.make_dirs(parent, owner)?, name))
    }

    /// Puts a new file at `path` in one step. A link that was there is replaced, not followed.
    pub fn write(&self, path: &Path, content: &mut dyn Read, mode: u32, owner: Ownership) -> io::Result<()> {
        let (dir, name) = self.parent_of(path, Ownership::default())?;
        let temporary = format!(".{:016x}.new", fastrand::u64(..));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::openat(&dir, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
        let written = (|| {
            io::copy(content, &mut file)?;
            file.flush()?;
            set_owner_and_mode(&file, mode, owner)?;
            Ok(rustix::fs::renameat(&dir, &temporary, &dir, name)?)
        })();
        if written.is_err() {
            let _ = rustix::fs::unlinkat(&dir, &temporary, AtFlags::empty());
        }
        written
    }

    /// Changes the content of the file at `path` and keeps the file, so that a mount of it shows the change. A reader
    /// may see a mixture of both texts. Where there is no such file, it is as [`Self::write`].
    pub fn overwrite(&self, path: &Path, mut content: &[u8], mode: u32, owner: Ownership) -> io::Result<()> {
        // A second name may be one that the job could not write to.
        let is_plain = |file: &File| file.metadata().is_ok_and(|it| it.is_file() && it.nlink() == 1);
        let Some(located) = self.resolve(path, OFlags::PATH | OFlags::NOFOLLOW).ok().filter(is_plain) else {
            return self.write(path, &mut content, mode, owner);
        };
        let open = || {
            rustix::fs::open(handle_path(&located), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        };
        let file = File::from(match open() {
            // An agent that is not root cannot write to its own read-only file.
            Err(Errno::ACCESS) => {
                rustix::fs::chmod(handle_path(&located), Mode::from_raw_mode(mode & 0o777) | Mode::WUSR)?;
                open()?
            }
            opened => opened?,
        });
        set_owner_and_mode(&file, mode, owner)?;
        // First, so that a full disk leaves the old text whole.
        match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, content.len().max(1) as u64) {
            Ok(()) | Err(Errno::OPNOTSUPP) => {}
            Err(error) => return Err(error.into()),
        }
        file.write_all_at(content, 0)?;
        file.set_len(content.len() as u64)
    }
}

fn set_owner_and_mode(file: &File, mode: u32, owner: Ownership) -> io::Result<()> {
    if owner.is_set() {
        std::os::unix::fs::fchown(file, owner.uid, owner.gid)?;
    }
    // Never set-user-id: the file may belong to root while its content comes from a job.
    Ok(rustix::fs::fchmod(file, Mode::from_raw_mode(mode & 0o777))?)
}

/// A path that names exactly what `located` does, for as long as that is open.
pub(super) fn handle_path(located: &File) -> PathBuf {
    format!("/proc/self/fd/{}", located.as_raw_fd()).into()
}

/// Where a located file really is.
pub(crate) fn real_path(located: &File) -> io::Result<PathBuf> {
    handle_path(located).read_link()
}

/// Opens a located file for reading, if it is a regular one.
pub(crate) fn reopen(located: &File) -> io::Result<File> {
    match located.metadata()?.file_type() {
        // Without `NONBLOCK`, a task that holds a lease on the file would block the call for 45 seconds.
        kind if kind.is_file() => {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok(rustix::fs::open(handle_path(located), flags, Mode::empty())?.into())
        }
        kind if kind.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn write(root: &Root, path: &str) -> io::Result<()> {
        root.write(Path::new(path), &mut &b"new"[..], 0o4640, Ownership::default())
    }

    #[test]
    fn no_link_leads_a_read_or_a_write_out() {
        let dir = tempfile::tempdir().unwrap();
        let (inside, outside) = (dir.path().join("in"), dir.path().join("out"));
        fs::create_dir(&inside).unwrap();
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "old").unwrap();
        symlink(&outside, inside.join("absolute")).unwrap();
        symlink("../out", inside.join("relative")).unwrap();
        symlink("../out/missing", inside.join("dangling")).unwrap();
        symlink("../out/file", inside.join("last")).unwrap();
        let root = Root::open(&inside).unwrap();

        for path in ["absolute/file", "relative/file", "../out/file", "relative/new/file", "dangling/file"] {
            assert!(root.read(Path::new(path), 100).is_err(), "{path}");
            assert!(write(&root, path).is_err(), "{path}");
        }
        assert!(root.read(Path::new("last"), 100).is_err());
        write(&root, "last").unwrap();
        assert_eq!(root.read(Path::new("last"), 100).unwrap(), b"new");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
        assert_eq!(fs::read(outside.join("file")).unwrap(), b"old");
    }

    #[test]
    fn writes_make_parents_and_follow_links_that_stay_inside() {
        let dir = tempfile::tempdir().unwrap();
        let root = Root::open(dir.path()).unwrap();
        write(&root, "a/b/file").unwrap();
        symlink("a/b", dir.path().join("link")).unwrap();
        write(&root, "link/c/file").unwrap();
        assert_eq!(fs::metadata(dir.path().join("a/b/c/file")).unwrap().permissions().mode() & 0o7777, 0o640);
        assert_eq!(root.read(Path::new("link/file"), 2).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }

    #[test]
    fn a_leased_file_is_refused_rather_than_waited_on() {
        tarpan_testkit::needs!(Program("perl"));
        let dir = tempfile::tempdir().unwrap();
        // 1024 is F_SETLEASE, and 1 is F_WRLCK.
        let script =
            r#"$| = 1; $SIG{IO} = "IGNORE"; open F, ">file"; fcntl F, 1024, 1 or die; print "held\n"; sleep 600"#;
        let mut perl = std::process::Command::new("perl");
        let mut holder = tarpan_testkit::ChildGuard::spawn(perl.args(["-e", script]).current_dir(dir.path()));
        holder.wait_for_output("held");
        let error = Root::open(dir.path()).unwrap().read(Path::new("file"), 10).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::WouldBlock);
    }

    #[test]
    fn a_pipe_is_refused_rather_than_waited_on() {
        let dir = tempfile::tempdir().unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, dir.path().join("pipe"), Mode::RWXU).unwrap();
        let error = Root::open(dir.path()).unwrap().read(Path::new("pipe"), 10).unwrap_err();
        assert_eq!(error.to_string(), "it is not a regular file");
    }

    #[test]
    fn only_a_plain_file_with_one_name_is_overwritten() {
        let scratch = tarpan_testkit::Scratch::new();
        let (plain, other) = (scratch.write("plain", "a longer text"), scratch.write("other", "old"));
        std::os::unix::fs::symlink("other", scratch.join("link")).unwrap();
        fs::hard_link(&other, scratch.join("second")).unwrap();
        let (root, held) = (Root::open(scratch.path()).unwrap(), File::open(plain).unwrap());
        for name in ["plain", "second", "link", "missing"] {
            root.overwrite(Path::new(name), b"new", 0o4440, Ownership::default()).unwrap();
            assert_eq!(fs::read(scratch.join(name)).unwrap(), b"new");
        }
        assert_eq!(held.metadata().unwrap().mode() & 0o7777, 0o440);
        assert_eq!(io::read_to_string(held).unwrap(), "new");
        assert_eq!(fs::read(other).unwrap(), b"old");
    }
}

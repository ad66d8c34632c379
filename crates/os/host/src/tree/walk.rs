//! Visits everything below a directory, depth first, one entry at a time.
//!
//! Invariant: it follows no link, enters no mount, and holds at most [`MAX_OPEN`] directories open below the root. Of
//! each one further up it keeps 32 bytes, and returns to it only if `..` is still that very directory. So whatever is
//! renamed meanwhile, it may miss entries, but it never climbs out of the tree.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags, SeekFrom};
use rustix::io::Errno;

pub(super) const MAX_OPEN: usize = 16;
const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Each name is that of an entry in [`TreeWalk::dir`], but for `Enter`, after which that is the entered directory.
#[derive(Debug)]
pub enum WalkEntry {
    Enter(CString),
    /// All in this directory has been visited.
    Leave(CString),
    /// Anything but a directory.
    File(CString, FileType),
}

/// An error is about one entry or directory, and the walk goes on after it.
pub struct TreeWalk {
    root: Level,
    closed: Vec<Bookmark>,
    /// The deepest directories. It is empty only in the root.
    open: VecDeque<Level>,
    /// Whether to give the owner full access to directories that deny it.
    fixes_permissions: bool,
}

struct Level {
    dir: Dir,
    /// Its device and inode.
    id: (u64, u64),
    /// Where the entry that was read last begins, and where the next one does.
    offsets: (u64, u64),
    /// The subdirectory that was entered last.
    child: CString,
    /// It has been opened again, and the subdirectory whose name has this hash is yet to be left.
    returning_from: Option<u64>,
}

struct Bookmark {
    id: (u64, u64),
    offset: u64,
    child: u64,
}

impl TreeWalk {
    /// No task may be able to change the path of the root's parent.
    pub fn new(root: &Path) -> io::Result<Self> {
        Self::begin(root, false)
    }

    pub(super) fn begin(root: &Path, fixes_permissions: bool) -> io::Result<Self> {
        let root = CString::new(root.as_os_str().as_bytes())?;
        let root = Level::enter(|flags| fs::openat(CWD, &root, flags | DIRECTORY, Mode::empty()), fixes_permissions)?;
        Ok(Self { root, closed: Vec::new(), open: VecDeque::new(), fixes_permissions })
    }

    /// The directory that the walk is in.
    pub fn dir(&self) -> io::Result<BorrowedFd<'_>> {
        Ok(self.open.back().unwrap_or(&self.root).dir.fd()?)
    }

    /// Zero in the root.
    pub fn depth(&self) -> usize {
        self.closed.len() + self.open.len()
    }

    fn level(&mut self) -> &mut Level {
        self.open.back_mut().unwrap_or(&mut self.root)
    }

    fn visit(&mut self, name: CString, mut kind: FileType) -> io::Result<WalkEntry> {
        let parent = self.dir()?;
        if kind == FileType::Unknown {
            kind = FileType::from_raw_mode(fs::statat(parent, &name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
        }
        if kind != FileType::Directory {
            return Ok(WalkEntry::File(name, kind));
        }
        let below = Level::enter(|flags| open_on_same_mount(parent, &name, flags), self.fixes_permissions)?;
        self.level().child = name.clone();
        self.open.push_back(below);
        if self.open.len() > MAX_OPEN
            && let Some(level) = self.open.pop_front()
        {
            self.closed.push(Bookmark { id: level.id, offset: level.offsets.0, child: hash(&level.child) });
        }
        Ok(WalkEntry::Enter(name))
    }

    /// Opens the parent of `left` again. If that has another parent by now, the walk goes on in the root.
    fn climb(&mut self, left: &Level, bookmark: &Bookmark) -> io::Result<()> {
        let reopen = || {
            let fd = open_on_same_mount(left.dir.fd()?, c"..", OFlags::RDONLY)?;
            fs::seek(&fd, SeekFrom::Start(bookmark.offset))?;
            match Level::of(fd, false)? {
                level if level.id == bookmark.id => Ok(level),
                _ => Err(io::Error::other("a directory was moved meanwhile")),
            }
        };
        let level = reopen().inspect_err(|_| self.closed.clear())?;
        self.open.push_back(Level { offsets: (0, bookmark.offset), returning_from: Some(bookmark.child), ..level });
        Ok(())
    }
}

impl Iterator for TreeWalk {
    type Item = io::Result<WalkEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let level = self.level();
            let entry = match level.dir.read() {
                Some(Ok(entry)) => entry,
                Some(Err(error)) => return Some(Err(error.into())),
                None => {
                    let left = self.open.pop_back()?;
                    let parent_is_open = !self.open.is_empty();
                    let Some(bookmark) = self.closed.pop_if(|_| !parent_is_open) else {
                        return Some(Ok(WalkEntry::Leave(std::mem::take(&mut self.level().child))));
                    };
                    match self.climb(&left, &bookmark) {
                        Ok(()) => continue,
                        Err(error) => return Some(Err(error)),
                    }
                }
            };
            level.offsets = (level.offsets.1, entry.offset().cast_unsigned());
            let name = entry.file_name();
            match level.returning_from {
                Some(child) if child == hash(name) => {
                    level.returning_from = None;
                    return Some(Ok(WalkEntry::Leave(name.to_owned())));
                }
                None if name != c"." && name != c".." => return Some(self.visit(name.to_owned(), entry.file_type())),
                Some(_) | None => {}
            }
        }
    }
}

impl Level {
    fn enter(open: impl Fn(OFlags) -> rustix::io::Result<OwnedFd>, fixes_permissions: bool) -> io::Result<Self> {
        let fd = match open(OFlags::RDONLY) {
            Err(Errno::ACCESS) if fixes_permissions => {
                // By its descriptor, since its name may be that of a link by now.
                let located = open(OFlags::PATH)?;
                fs::chmod(format!("/proc/self/fd/{}", located.as_raw_fd()), Mode::RWXU)?;
                open(OFlags::RDONLY)?
            }
            Err(Errno::XDEV) => {
                return Err(io::Error::new(io::ErrorKind::CrossesDevices, "something is mounted in it"));
            }
            opened => opened?,
        };
        Self::of(fd, fixes_permissions)
    }

    fn of(fd: OwnedFd, fixes_permissions: bool) -> io::Result<Self> {
        let stat = fs::fstat(&fd)?;
        if fixes_permissions && !Mode::from_raw_mode(stat.st_mode).contains(Mode::RWXU) {
            let _ = fs::fchmod(&fd, Mode::RWXU);
        }
        let id = (stat.st_dev, stat.st_ino);
        Ok(Self { dir: Dir::new(fd)?, id, offsets: (0, 0), child: CString::default(), returning_from: None })
    }
}

fn open_on_same_mount(parent: BorrowedFd, name: &CStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    match fs::openat2(parent, name, flags | DIRECTORY, Mode::empty(), ResolveFlags::NO_XDEV) {
        // Before Linux 5.6, or under a filter that does not know the call, only a mount of another file system can be
        // detected.
        Err(Errno::NOSYS | Errno::PERM) => {
            let fd = fs::openat(parent, name, flags | DIRECTORY, Mode::empty())?;
            if fs::fstat(&fd)?.st_dev == fs::fstat(parent)?.st_dev { Ok(fd) } else { Err(Errno::XDEV) }
        }
        opened => opened,
    }
}

fn hash(name: &CStr) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

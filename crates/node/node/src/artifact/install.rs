//! Moves what was fetched into a task's directory, over whatever is there.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Timespec};
use rustix::io::Errno;
use tarpan_host::{TreeWalk, WalkEntry};
use tarpan_kit::CancellationToken;

use super::archive::Attributes;
use super::{MAX_DEPTH, refuse};
use crate::files::{Ownership, Root, TaskPath, allow_missing};

/// Calls `each` with the relative path of everything below a directory that only the agent writes in. Links are not
/// followed.
pub(super) fn visit(
    dir: &Path,
    stop: &CancellationToken,
    mut each: impl FnMut(&Path, FileType) -> io::Result<()>,
) -> io::Result<()> {
    let (mut walk, mut path) = (TreeWalk::new(dir)?, PathBuf::new());
    while let Some(step) = walk.next() {
        match step? {
            _ if stop.is_cancelled() => return refuse("it is no longer wanted"),
            _ if walk.depth() > MAX_DEPTH => return too_deep(),
            WalkEntry::Enter(name) => {
                path.push(OsStr::from_bytes(name.as_bytes()));
                each(&path, FileType::Directory)?;
            }
            WalkEntry::Leave(_) => _ = path.pop(),
            WalkEntry::File(name, kind) => each(&path.join(OsStr::from_bytes(name.as_bytes())), kind)?,
        }
    }
    Ok(())
}

pub(super) fn too_deep<T>() -> io::Result<T> {
    refuse(format!("its directories are nested deeper than the limit of {MAX_DEPTH}"))
}

/// `dirs` has the attributes of the staged directories, by inode. One that the task has already keeps its own.
pub(super) fn tree(
    from: &Path,
    dirs: &HashMap<u64, Attributes>,
    task_path: &TaskPath,
    owner: Ownership,
    stop: &CancellationToken,
) -> io::Result<()> {
    let source = Root::open(from)?;
    // The agent would not follow such a link, but a container engine that is told to mount it would.
    visit(from, stop, |path, kind| {
        if kind.is_symlink() && source.locate(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            return refuse(format!("the link {} leads out of the artifact", path.display()));
        }
        Ok(())
    })?;
    let root = task_path.root()?;
    root.make_dirs(&task_path.relative, owner)?;
    // On some file systems a walk can miss entries while others are being moved out, so repeat until nothing moves.
    let (mut has_moved, mut dated) = (true, Vec::new());
    while std::mem::take(&mut has_moved) {
        visit(from, stop, |path, kind| {
            let (staged, target) = (from.join(path), task_path.relative.join(path));
            let moved = if kind.is_dir() {
                let attributes = dirs.get(&staged.symlink_metadata()?.ino()).copied().unwrap_or(Attributes::DIR);
                directory(&root, &target, attributes.mode, owner).map(|is_new| {
                    if let Some(times) = attributes.times().filter(|_| is_new) {
                        dated.push((target.clone(), times));
                    }
                })
            } else {
                has_moved = true;
                file(&staged, &root, &target, owner).and_then(|()| allow_missing(fs::remove_file(&staged)))
            };
            moved.or_else(|error| refuse(format!("cannot write {}: {error}", target.display())))
        })?;
    }
    dated.into_iter().try_for_each(|(dir, times)| Ok(rustix::fs::futimens(root.make_dirs(&dir, owner)?, &times)?))
}

/// Returns whether it had to be made.
fn directory(root: &Root, target: &Path, mode: u32, owner: Ownership) -> io::Result<bool> {
    let (parent, name) = root.parent_of(target, owner)?;
    match rustix::fs::mkdirat(&parent, name, Mode::RWXU) {
        Err(Errno::EXIST) => return root.make_dirs(target, owner).map(|_| false),
        made => made?,
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let made = rustix::fs::openat(&parent, name, flags, Mode::empty())?;
    if owner.is_set() {
        fchown(&made, owner.uid, owner.gid)?;
    }
    // An agent that is not root must still be able to write in it.
    let needed = if rustix::process::geteuid().is_root() { 0 } else { 0o700 };
    rustix::fs::fchmod(&made, Mode::from_raw_mode(mode & 0o1777 | needed))?;
    Ok(true)
}

/// The one directory that `subdir` matches. Its parts may have `*`, `?` and `[a-z]`.
pub(super) fn find(staged: &Path, subdir: Option<&str>) -> io::Result<PathBuf> {
    let (subdir, mut matching) = (subdir.unwrap_or_default(), vec![staged.to_owned()]);
    for part in subdir.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let pattern = glob::Pattern::new(&part.replace("[^", "[!")).ok();
        let is_meant =
            |name: &OsStr| name == part || pattern.as_ref().is_some_and(|it| it.matches(&name.to_string_lossy()));
        for dir in std::mem::take(&mut matching) {
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() && is_meant(&entry.file_name()) {
                    matching.push(entry.path());
                }
            }
        }
    }
    match &matching[..] {
        [] => refuse(format!("it has no subdirectory {subdir:?}")),
        [only] => Ok(only.clone()),
        several => refuse(format!("{subdir:?} matches {} of its subdirectories, and must match one", several.len())),
    }
}

/// Moves a file or a link. Onto another file system, such as that of the secrets, it is copied.
pub(super) fn file(staged: &Path, root: &Root, target: &Path, owner: Ownership) -> io::Result<()> {
    let (dir, name) = root.parent_of(target, owner)?;
    if owner.is_set() {
        lchown(staged, owner.uid, owner.gid)?;
    }
    match rustix::fs::renameat(CWD, staged, &dir, name) {
        Err(Errno::XDEV) => {}
        Err(Errno::ISDIR) => return refuse(format!("{} is a directory", target.display())),
        moved => return Ok(moved?),
    }
    let found = staged.symlink_metadata()?;
    if found.is_symlink() {
        let _ = rustix::fs::unlinkat(&dir, name, AtFlags::empty());
        rustix::fs::symlinkat(staged.read_link()?, &dir, name)?;
    } else {
        // Its mode may not let the agent read it. Another link to it may be copied next.
        fs::set_permissions(staged, Permissions::from_mode(0o400))?;
        let mut content = File::open(staged)?;
        content.set_permissions(found.permissions())?;
        root.write(target, &mut content, found.mode(), owner)?;
    }
    let time = Timespec { tv_sec: found.mtime(), tv_nsec: found.mtime_nsec() };
    let times = rustix::fs::Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(&dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

//! Moves what was fetched into a task's directory, over whatever is there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::Errno;
use tarpan_host::{TreeWalk, WalkEntry};
use tarpan_kit::CancellationToken;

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

pub(super) fn tree(
    staged: &Path,
    subdir: Option<&str>,
    task_path: &TaskPath,
    owner: Ownership,
    stop: &CancellationToken,
) -> io::Result<()> {
    let from = subdir.map_or_else(|| Ok(staged.to_owned()), |subdir| find(staged, subdir))?;
    let source = Root::open(&from)?;
    // The agent would not follow such a link, but a container engine that is told to mount it would.
    visit(&from, stop, |path, kind| {
        if kind.is_symlink() && source.locate(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            return refuse(format!("the link {} leads out of the artifact", path.display()));
        }
        Ok(())
    })?;
    let root = task_path.root()?;
    root.make_dirs(&task_path.relative, owner)?;
    // On some file systems a walk can miss entries while others are being moved out, so repeat until nothing moves.
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        visit(&from, stop, |path, kind| {
            let (staged, target) = (from.join(path), task_path.relative.join(path));
            let moved = if kind.is_dir() {
                root.make_dirs(&target, owner).map(drop)
            } else {
                has_moved = true;
                file(&staged, &root, &target, owner).and_then(|()| allow_missing(fs::remove_file(&staged)))
            };
            moved.or_else(|error| refuse(format!("cannot write {}: {error}", target.display())))
        })?;
    }
    Ok(())
}

/// A part of `subdir` may be `*`, for the only directory at that level.
fn find(staged: &Path, subdir: &str) -> io::Result<PathBuf> {
    let missing = || io::Error::other(format!("it has no subdirectory {subdir:?}"));
    let mut dir = staged.to_owned();
    for part in subdir.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let entries = fs::read_dir(&dir)?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let matching: Vec<_> = entries.filter(|entry| part == "*" || entry.file_name() == part).take(2).collect();
        let [only] = &matching[..] else { return Err(missing()) };
        dir = only.path();
    }
    Ok(dir)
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
        return Ok(rustix::fs::symlinkat(staged.read_link()?, &dir, name)?);
    }
    root.write(target, &mut File::open(staged)?, found.mode(), owner)
}

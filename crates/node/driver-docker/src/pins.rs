//! Holds a mount's source in place while the engine starts a container.
//!
//! Invariant: the engine mounts the very file that was checked. It follows links, and another task of the allocation
//! could put one into the path, so it is given a mount of that file in a directory of the agent's.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MoveMountFlags, OpenTreeFlags};
use tarpan_host::unmount_all;

pub struct Pin {
    /// With its links resolved.
    pub source: PathBuf,
    pub point: PathBuf,
    /// A source that is missing becomes a directory.
    pub may_make: bool,
}

impl Pin {
    pub fn set(&self) -> io::Result<()> {
        let source = locate(&self.source, self.may_make)?;
        self.point.parent().map_or(Ok(()), fs::create_dir_all)?;
        if source.metadata()?.is_dir() {
            fs::create_dir(&self.point)
        } else {
            File::create_new(&self.point).map(drop)
        }?;
        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let tree = mount::open_tree(&source, "", copy | OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE)?;
        mount::move_mount(&tree, "", CWD, &self.point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        // Or its removal would unmount what is mounted below the source, too.
        let alone = mount::MountPropagationFlags::PRIVATE | mount::MountPropagationFlags::REC;
        Ok(mount::mount_change(&self.point, alone)?)
    }

    /// For a container that has started. The link that is left serves `docker cp`.
    pub fn release(&self) -> io::Result<()> {
        remove(&self.point)?;
        symlink(&self.source, &self.point)
    }
}

/// Removes the pins in a directory, whatever their state.
pub fn clear(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir).into_iter().flatten().try_for_each(|entry| remove(&entry?.path()))
}

fn remove(point: &Path) -> io::Result<()> {
    unmount_all(point)?;
    fs::remove_file(point).or_else(|_| fs::remove_dir(point))
}

/// Opens an absolute path in which no part is a link.
pub fn open_without_links(path: &Path, flags: OFlags) -> rustix::io::Result<File> {
    rustix::fs::openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}

fn locate(path: &Path, may_make: bool) -> io::Result<File> {
    let is_missing = |dir: &&Path| may_make && matches!(open_without_links(dir, OFlags::PATH), Err(Errno::NOENT));
    let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
    for (parent, name) in missing.into_iter().rev().filter_map(|dir| dir.parent().zip(dir.file_name())) {
        let parent = open_without_links(parent, OFlags::PATH)?;
        match rustix::fs::mkdirat(parent, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(open_without_links(path, OFlags::PATH)?)
}

#[cfg(test)]
mod tests {
    use tarpan_testkit::{Scratch, mounts_under, needs};

    use super::*;

    #[test]
    fn a_link_put_in_a_sources_place_leads_nowhere() {
        needs!(Root);
        let scratch = Scratch::new();
        scratch.write("shared/own/file", "own");
        scratch.write("outside/file", "marker");
        let pin =
            |name| Pin { source: scratch.join("shared/own"), point: scratch.join("pins").join(name), may_make: true };
        let (early, late) = (pin("early"), pin("late"));
        early.set().unwrap();
        fs::rename(&early.source, scratch.join("shared/moved")).unwrap();
        symlink(scratch.join("outside"), &early.source).unwrap();
        assert_eq!(fs::read_to_string(early.point.join("file")).unwrap(), "own");
        assert!(late.set().is_err());
        clear(&scratch.join("pins")).unwrap();
        assert!(mounts_under(scratch.path()).is_empty() && scratch.join("shared/moved/file").exists());
    }
}

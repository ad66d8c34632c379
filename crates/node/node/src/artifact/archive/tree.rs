//! Writes an artifact's entries into its staging directory. A later entry replaces an earlier one of its name.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;

use super::budget::{Budget, Metered};
use super::memory::needs_larger_window;
use crate::artifact::refuse;
use crate::files::{Ownership, Root};

pub enum Item<'a> {
    Dir,
    File(&'a mut dyn Read),
    /// The content fills the regions in turn, and the rest of the file is holes.
    Sparse {
        content: &'a mut dyn Read,
        regions: Vec<Range<u64>>,
        size: u64,
    },
    Link(PathBuf),
    HardLink(PathBuf),
    /// A file elsewhere in the staging directory, which keeps its own attributes.
    Moved(&'a Path),
}

#[derive(Debug, Clone, Copy)]
pub struct Attributes {
    pub mode: u32,
    pub modified: Option<Timespec>,
}

impl Attributes {
    /// Those of a directory that nothing describes.
    pub const DIR: Self = Self { mode: 0o755, modified: None };

    pub fn times(self) -> Option<Timestamps> {
        self.modified.map(|time| Timestamps { last_access: time, last_modification: time })
    }
}

pub struct Tree {
    root: Root,
    pub(super) budget: Budget,
    /// By inode. They are not applied here, where they could keep the agent from moving the files out.
    dirs: HashMap<u64, Attributes>,
    entries: u64,
}

impl Tree {
    pub fn create(path: &Path, budget: Budget) -> io::Result<Self> {
        fs::create_dir(path)?;
        Ok(Self { root: Root::open(path)?, budget, dirs: HashMap::new(), entries: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.entries == 0
    }

    /// What the archive says of its directories, by their inodes.
    pub fn into_dirs(self) -> HashMap<u64, Attributes> {
        self.dirs
    }

    /// Adds a downloaded file, or without one a directory.
    pub fn adopt(&mut self, name: &Path, file: Option<&Path>) -> io::Result<()> {
        self.put(name, file.map_or(Item::Dir, Item::Moved), Attributes::DIR)
    }

    pub(super) fn put(&mut self, name: &Path, item: Item<'_>, attributes: Attributes) -> io::Result<()> {
        self.budget.spend(1, 0)?;
        self.entries += 1;
        let path = relative_path(name)?;
        self.budget.spend_on_parents(&self.root, &path)?;
        match self.write(&path, item, attributes) {
            Err(error) if !needs_larger_window(&error) => refuse(format!("cannot unpack {}: {error}", name.display())),
            done => done,
        }
    }

    fn write(&mut self, path: &Path, item: Item<'_>, attributes: Attributes) -> io::Result<()> {
        // The top directory stands for the destination, which keeps its own attributes.
        if path.as_os_str().is_empty() && matches!(item, Item::Dir) {
            return Ok(());
        }
        let (dir, name) = self.root.parent_of(path, Ownership::default())?;
        match item {
            Item::Dir => {
                if !stat(&dir, name)?.is_some_and(|found| is_dir(&found)) {
                    self.remove(&dir, name)?;
                }
                self.dirs.insert(self.root.make_dirs(path, Ownership::default())?.metadata()?.ino(), attributes);
                return Ok(());
            }
            Item::File(content) => {
                let mut file = self.create_file(&dir, name, attributes)?;
                io::copy(&mut Metered(content, &mut self.budget), &mut file)?;
            }
            Item::Sparse { content, regions, size } => {
                // Holes count, since a copy of the file may fill them.
                self.budget.spend(0, size)?;
                let mut file = self.create_file(&dir, name, attributes)?;
                for region in regions {
                    file.seek(SeekFrom::Start(region.start))?;
                    io::copy(&mut (&mut *content).take(region.end - region.start), &mut file)?;
                }
                file.set_len(size)?;
            }
            Item::Link(target) => {
                self.remove(&dir, name)?;
                rustix::fs::symlinkat(target, &dir, name)?;
            }
            Item::HardLink(target) => return self.link(&target, &dir, name),
            Item::Moved(file) => return Ok(rustix::fs::renameat(rustix::fs::CWD, file, &dir, name)?),
        }
        if let Some(times) = attributes.times() {
            rustix::fs::utimensat(&dir, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn create_file(&mut self, dir: &File, name: &OsStr, attributes: Attributes) -> io::Result<File> {
        self.remove(dir, name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(dir, name, flags, Mode::empty())?;
        // Never set-user-id or set-group-id: the file may belong to root while its content comes from a job.
        rustix::fs::fchmod(&file, Mode::from_raw_mode(attributes.mode & 0o777))?;
        Ok(file.into())
    }

    fn link(&mut self, target: &Path, dir: &File, name: &OsStr) -> io::Result<()> {
        let target = relative_path(target)?;
        self.budget.spend_on_parents(&self.root, &target)?;
        let (old_dir, old) = self.root.parent_of(&target, Ownership::default())?;
        // A file that was packed twice is a link to itself the second time.
        let inode = |dir, name| stat(dir, name).map(|found| found.map(|found| found.st_ino));
        match inode(&old_dir, old)? {
            None => refuse(format!("it is a link to {}, which the archive does not hold", target.display())),
            same if same == inode(dir, name)? => Ok(()),
            Some(_) => {
                self.remove(dir, name)?;
                Ok(rustix::fs::linkat(old_dir, old, dir, name, AtFlags::empty())?)
            }
        }
    }

    /// A directory must be empty.
    fn remove(&mut self, dir: &File, name: &OsStr) -> io::Result<()> {
        let Some(found) = stat(dir, name)? else { return Ok(()) };
        self.dirs.remove(&found.st_ino);
        Ok(rustix::fs::unlinkat(dir, name, if is_dir(&found) { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
    }
}

fn stat(dir: &File, name: &OsStr) -> io::Result<Option<rustix::fs::Stat>> {
    match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn is_dir(found: &rustix::fs::Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_dir()
}

/// A leading slash is dropped, as tar does.
fn relative_path(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return refuse(format!("the name {} leads out of the artifact", name.display()));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

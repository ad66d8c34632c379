//! A tree of files and folders, each as the programs see it and as it was last synced.
//!
//! Knows nothing of links, owners or modes. A file has one position, that of its latest opening for writing.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::trace::Syscall;

/// A position in [`Disk::inodes`]. The root's is 0.
type Id = usize;
/// Directory entries that are set to an inode or removed, atomically.
type EntryUpdate = Vec<(OsString, Option<Id>)>;

#[derive(Clone)]
enum Inode {
    File(File),
    Folder(Folder),
}

#[derive(Clone, Default)]
struct File {
    live: Vec<u8>,
    synced: Vec<u8>,
    /// `None` appends.
    position: Option<usize>,
}

#[derive(Clone, Default)]
struct Folder {
    live: BTreeMap<OsString, Id>,
    synced: BTreeMap<OsString, Id>,
    unsynced: Vec<EntryUpdate>,
}

#[derive(Clone)]
pub(super) struct Disk {
    root: PathBuf,
    inodes: Vec<Inode>,
}

fn change_entries(entries: &mut BTreeMap<OsString, Id>, change: &EntryUpdate) {
    for (name, id) in change {
        match id {
            Some(id) => entries.insert(name.clone(), *id),
            None => entries.remove(name),
        };
    }
}

impl Disk {
    pub fn read(root: &Path) -> Disk {
        let mut disk = Disk { root: root.into(), inodes: vec![Inode::Folder(Folder::default())] };
        disk.load(root);
        disk
    }

    fn load(&mut self, folder: &Path) {
        for entry in fs::read_dir(folder).expect("list a folder").flatten() {
            let (path, kind) = (entry.path(), entry.file_type().expect("tell a file's type"));
            if kind.is_dir() {
                self.apply(Syscall::MakeFolder(path.clone()));
                self.load(&path);
            } else if kind.is_file() {
                let bytes = fs::read(&path).expect("read a file");
                self.create(&path, Inode::File(File { live: bytes.clone(), synced: bytes, position: None }));
            }
        }
        self.apply(Syscall::Sync(folder.into()));
    }

    pub fn inside<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(&self.root).ok()
    }

    pub fn contents(&self, relative: &Path) -> Option<&[u8]> {
        let Inode::File(file) = &self.inodes[self.find(&self.root.join(relative))?] else { return None };
        Some(&file.live)
    }

    fn find(&self, path: &Path) -> Option<Id> {
        self.inside(path)?.iter().try_fold(0, |id, name| match &self.inodes[id] {
            Inode::Folder(folder) => folder.live.get(name).copied(),
            Inode::File(_) => None,
        })
    }

    fn inode(&mut self, path: &Path) -> Option<&mut Inode> {
        self.find(path).map(|id| &mut self.inodes[id])
    }

    fn file(&mut self, path: &Path) -> Option<&mut File> {
        let Inode::File(file) = self.inode(path)? else { return None };
        Some(file)
    }

    /// The paths must be in one folder.
    fn change(&mut self, entries: &[(&Path, Option<Id>)]) -> Option<()> {
        let Inode::Folder(folder) = self.inode(entries[0].0.parent()?)? else { return None };
        let change = entries.iter().map(|(path, id)| Some((path.file_name()?.into(), *id))).collect::<Option<_>>()?;
        change_entries(&mut folder.live, &change);
        folder.unsynced.push(change);
        Some(())
    }

    fn create(&mut self, path: &Path, inode: Inode) -> Option<()> {
        self.change(&[(path, Some(self.inodes.len()))])?;
        self.inodes.push(inode);
        Some(())
    }

    /// Returns `None` for a call about something outside the tree.
    pub fn apply(&mut self, call: Syscall) -> Option<()> {
        match call {
            Syscall::OpenToWrite { path, truncate, append } => {
                if self.find(&path).is_none() {
                    self.create(&path, Inode::File(File::default()))?;
                }
                let file = self.file(&path)?;
                file.position = (!append).then_some(0);
                if truncate {
                    file.live.clear();
                }
            }
            Syscall::Seek { path, to } => *self.file(&path)?.position.as_mut()? = to,
            Syscall::Write { path, at, bytes } => {
                let file = self.file(&path)?;
                let start = at.or(file.position).unwrap_or(file.live.len());
                let end = start + bytes.len();
                file.live.extend_from_slice(&vec![0; end.saturating_sub(file.live.len())]);
                file.live[start..end].copy_from_slice(&bytes);
                if at.is_none() {
                    file.position = file.position.map(|_| end);
                }
            }
            Syscall::Truncate { path, length } => self.file(&path)?.live.resize(length, 0),
            Syscall::Sync(path) => match self.inode(&path)? {
                Inode::File(file) => file.synced.clone_from(&file.live),
                Inode::Folder(folder) => (folder.synced, folder.unsynced) = (folder.live.clone(), Vec::new()),
            },
            Syscall::MakeFolder(path) => self.create(&path, Inode::Folder(Folder::default()))?,
            Syscall::Rename { from, to } if from.parent() == to.parent() => {
                self.change(&[(&from, None), (&to, self.find(&from))])?;
            }
            Syscall::Rename { from, to } => {
                self.change(&[(&to, self.find(&from))]);
                self.change(&[(&from, None)]);
            }
            Syscall::Remove(path) => self.change(&[(&path, None)])?,
        }
        Some(())
    }

    /// `surviving(n)` says how many of `n` unsynced bytes or changes reached the disk anyway.
    pub fn write(&self, folder: &Path, surviving: &mut dyn FnMut(usize) -> usize) {
        self.write_inode(0, folder, surviving);
    }

    fn write_inode(&self, id: Id, path: &Path, surviving: &mut dyn FnMut(usize) -> usize) {
        match &self.inodes[id] {
            Inode::File(File { live, synced, .. }) => {
                let bytes = match live.strip_prefix(&synced[..]) {
                    Some(added) => &live[..synced.len() + surviving(added.len())],
                    None => [synced, live][surviving(1)],
                };
                fs::write(path, bytes).expect("write a file");
            }
            Inode::Folder(folder) => {
                let mut entries = folder.synced.clone();
                folder.unsynced.iter().filter(|_| surviving(1) == 1).for_each(|it| change_entries(&mut entries, it));
                fs::create_dir_all(path).expect("make a folder");
                entries.iter().for_each(|(name, id)| self.write_inode(*id, &path.join(name), surviving));
            }
        }
    }
}

//! Removes a tree. A missing tree is no error, and what is mounted in it stays.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};

use super::{TreeWalk, WalkEntry, run_time_slice};

/// A walk can miss what is renamed meanwhile, so it is repeated while that helps. This ends a race with a writer.
const MAX_WALKS: u32 = 1000;

/// Blocks. No task may be able to change the path of the tree's parent.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    let mut removal = Removal::new(root.to_owned());
    loop {
        if let Some(outcome) = removal.step() {
            return outcome;
        }
    }
}

/// As [`remove_tree`], holding a thread only for short time slices. Dropping it stops the work.
pub async fn remove_tree_async(root: PathBuf) -> io::Result<()> {
    let mut removal = Removal::new(root);
    loop {
        match run_time_slice(removal, Removal::step).await? {
            (_, Some(outcome)) => return outcome,
            (unfinished, None) => removal = unfinished,
        }
    }
}

struct Removal {
    root: PathBuf,
    walk: Option<TreeWalk>,
    walks: u32,
    /// The present walk has removed something.
    has_progressed: bool,
    first_error: Option<io::Error>,
}

impl Removal {
    fn new(root: PathBuf) -> Self {
        Self { root, walk: None, walks: 0, has_progressed: false, first_error: None }
    }

    /// `None` while there is more to do.
    fn step(&mut self) -> Option<io::Result<()>> {
        let Some(walk) = &mut self.walk else { return self.begin_walk() };
        let (name, flags) = match walk.next() {
            Some(Ok(WalkEntry::Enter(_))) => return None,
            Some(Ok(WalkEntry::Leave(name))) => (name, AtFlags::REMOVEDIR),
            Some(Ok(WalkEntry::File(name, _))) => (name, AtFlags::empty()),
            Some(Err(error)) => {
                self.first_error.get_or_insert(error);
                return None;
            }
            None => return self.end_walk(),
        };
        match walk.dir().and_then(|dir| Ok(unlinkat(dir, &name, flags)?)) {
            Ok(()) => self.has_progressed = true,
            Err(error) => _ = self.first_error.get_or_insert(error),
        }
        None
    }

    fn begin_walk(&mut self) -> Option<io::Result<()>> {
        (self.walks, self.has_progressed, self.first_error) = (self.walks + 1, false, None);
        match TreeWalk::begin(&self.root, true) {
            Ok(walk) => self.walk = Some(walk),
            Err(error) if error.kind() == ErrorKind::NotFound => return Some(Ok(())),
            // A symbolic link gives this error too.
            Err(error) if error.kind() == ErrorKind::NotADirectory => return Some(fs::remove_file(&self.root)),
            Err(error) => return Some(Err(error)),
        }
        None
    }

    fn end_walk(&mut self) -> Option<io::Result<()>> {
        self.walk = None;
        match fs::remove_dir(&self.root) {
            Ok(()) => Some(Ok(())),
            Err(error) if error.kind() == ErrorKind::NotFound => Some(Ok(())),
            Err(_) if self.has_progressed && self.walks < MAX_WALKS => None,
            Err(error) => Some(Err(self.first_error.take().unwrap_or(error))),
        }
    }
}

//! Replaces a file in one step.
//!
//! Invariant: a reader sees the old content or all of the new, and a failed write leaves no temporary file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::sync_directory;

/// What a write promises after a power cut. Every level survives a crash of the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Nothing is synced, so the file may be old, new or empty.
    None,
    /// The content is synced before the rename, so the file is complete, but may be the old one.
    Content,
    /// The directory is synced too, so the file is the new one.
    Full,
}

/// A file that is written under a temporary name and then renamed.
///
/// The temporary name is fixed rather than random, so the next write removes what a crash left behind. Two writers
/// must therefore not use the same temporary name at once.
#[derive(Debug)]
#[must_use]
pub struct AtomicFile<'a> {
    path: &'a Path,
    temporary: Option<PathBuf>,
    mode: u32,
    durability: Durability,
}

impl<'a> AtomicFile<'a> {
    /// By default it has mode `0600` and [`Durability::Full`], and is written as `PATH.unfinished`.
    pub fn new(path: &'a Path) -> Self {
        Self { path, temporary: None, mode: 0o600, durability: Durability::Full }
    }

    /// Writes under this name, which must be on the same file system.
    pub fn temporary_path(self, temporary: impl Into<PathBuf>) -> Self {
        Self { temporary: Some(temporary.into()), ..self }
    }

    /// The umask applies to it.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    pub fn write(self, content: impl AsRef<[u8]>) -> io::Result<()> {
        self.write_with(|file| file.write_all(content.as_ref()))
    }

    /// Returns what `write` returns. After an error, the new file may be in place without being durable.
    pub fn write_with<T>(self, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let temporary = self.temporary.unwrap_or_else(|| self.path.with_added_extension("unfinished"));
        let temporary = TempPath::try_from_path(temporary)?;
        let mut file = create_new(&temporary, self.mode)?;
        let output = write(&mut file)?;
        match self.durability {
            Durability::None => {}
            Durability::Content => file.sync_data()?,
            Durability::Full => file.sync_all()?,
        }
        temporary.persist(self.path)?;
        if self.durability == Durability::Full {
            let parent = self.path.parent().filter(|parent| !parent.as_os_str().is_empty());
            sync_directory(parent.unwrap_or(Path::new(".")))?;
        }
        Ok(output)
    }
}

/// Never opens an existing file, which could be a link or have a wider mode.
fn create_new(path: &Path, mode: u32) -> io::Result<File> {
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| create()),
        created => created,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    fn names(directory: &Path) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn the_file_is_replaced_and_has_its_mode() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("key.pem");
        let mode = || fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        for durability in [Durability::None, Durability::Content, Durability::Full] {
            AtomicFile::new(&path).durability(durability).write(format!("{durability:?}")).unwrap();
            assert_eq!((fs::read_to_string(&path).unwrap(), mode()), (format!("{durability:?}"), 0o600));
        }
        AtomicFile::new(&path).mode(0o400).write("").unwrap();
        assert_eq!((names(directory.path()), mode()), (vec!["key.pem".to_owned()], 0o400));
    }

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        fs::write(&path, "old").unwrap();
        let failed = AtomicFile::new(&path).temporary_path(directory.path().join("next")).write_with(|file| {
            file.write_all(b"half")?;
            assert_eq!(names(directory.path()), ["next", "state"]);
            Err::<(), _>(ErrorKind::StorageFull.into())
        });
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::StorageFull);
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(names(directory.path()), ["state"]);
    }

    #[test]
    fn a_leftover_temporary_file_is_removed_and_not_followed() {
        let directory = tempfile::tempdir().unwrap();
        let [path, other] = ["state", "other"].map(|name| directory.path().join(name));
        fs::write(&other, "untouched").unwrap();
        symlink(&other, directory.path().join("state.unfinished")).unwrap();
        AtomicFile::new(&path).write("new").unwrap();
        assert_eq!([path, other].map(|path| fs::read_to_string(path).unwrap()), ["new", "untouched"]);
        assert_eq!(names(directory.path()), ["other", "state"]);
    }
}

//! The only access that a job file has to the machine that parses it.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// What `file`, `filebase64`, `fileexists`, `fileset`, `abspath` and `pathexpand` may see.
pub trait Files {
    /// The first `limit` bytes of a file.
    fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>>;

    /// Up to `limit` regular files under `folder` that match a glob pattern, as paths relative to `folder`.
    fn matching(&self, folder: &Path, pattern: &str, limit: usize) -> io::Result<Vec<PathBuf>>;

    /// The folder that relative paths start from.
    fn working_folder(&self) -> io::Result<PathBuf>;

    /// The folder that `~` stands for.
    fn home(&self) -> io::Result<PathBuf>;
}

/// This machine's files, as the current user and from the current folder.
pub struct LocalFiles;

impl Files for LocalFiles {
    fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn matching(&self, folder: &Path, pattern: &str, limit: usize) -> io::Result<Vec<PathBuf>> {
        let folder = match folder.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let files_too = if pattern.ends_with("**") { "/*" } else { "" };
        let pattern = format!("{}/{pattern}{files_too}", glob::Pattern::escape(&folder.to_string_lossy()));
        let found = glob::glob(&pattern).map_err(io::Error::other)?;
        found
            .filter(|path| path.as_ref().map_or(true, |path| path.is_file()))
            .take(limit)
            .map(|path| {
                let path = path.map_err(io::Error::other)?;
                Ok(path.strip_prefix(&folder).unwrap_or(&path).to_owned())
            })
            .collect()
    }

    fn working_folder(&self) -> io::Result<PathBuf> {
        std::env::current_dir()
    }

    fn home(&self) -> io::Result<PathBuf> {
        std::env::home_dir().ok_or_else(|| io::Error::other("this user has no home folder"))
    }
}

/// Refuses every access. For untrusted input.
pub struct NoFiles;

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::PermissionDenied, "file functions are turned off here; use a variable"))
}

impl Files for NoFiles {
    fn read(&self, _: &Path, _: u64) -> io::Result<Vec<u8>> {
        refuse()
    }

    fn matching(&self, _: &Path, _: &str, _: usize) -> io::Result<Vec<PathBuf>> {
        refuse()
    }

    fn working_folder(&self) -> io::Result<PathBuf> {
        refuse()
    }

    fn home(&self) -> io::Result<PathBuf> {
        refuse()
    }
}

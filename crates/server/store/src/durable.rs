//! Changes to files and folders that outlast a power cut.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

/// Makes a folder for its owner alone, unless it is there. Either way it and the way to it are synced, since whoever
/// made them may not have done that.
pub fn create_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    sync_directory(directory)?;
    for parent in directory.canonicalize()?.ancestors().skip(1) {
        match sync_directory(parent).map_err(|error| (error.kind(), error)) {
            // This process has made nothing in a folder that is closed to it, or on a medium that takes no syncs.
            Ok(())
            | Err((ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem, _)) => {}
            Err((_, error)) => return Err(error),
        }
    }
    Ok(())
}

/// Makes a file for its owner alone appear whole or not at all, and returns its size. It is written as `draft`, in the
/// same folder. After an error, the whole file may be there without being durable.
pub fn write_whole(path: &Path, draft: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<u64> {
    let attempt = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
        write(&mut file)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        path.parent().map_or(Ok(()), sync_directory)?;
        Ok(file.metadata()?.len())
    };
    // A draft takes room on a disk that may be full.
    attempt().inspect_err(|_| drop(fs::remove_file(draft)))
}

pub(crate) fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

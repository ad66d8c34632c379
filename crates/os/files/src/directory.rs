//! Changes to directories that survive a power cut.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Creates a directory with mode `0700`, unless it exists. Either way it and its ancestors are synced, since whoever
/// created them may not have done that.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    sync_directory(directory)?;
    for parent in directory.canonicalize()?.ancestors().skip(1) {
        match sync_directory(parent).map_err(|error| (error.kind(), error)) {
            // This process has created nothing in a directory that it cannot open, or on a medium that cannot sync.
            Ok(())
            | Err((ErrorKind::PermissionDenied | ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem, _)) => {}
            Err((_, error)) => return Err(error),
        }
    }
    Ok(())
}

/// Makes the creations, renames and removals in a directory durable.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_directory_is_private_and_may_already_exist() {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("a/b");
        for _ in 0..2 {
            create_private_directory(&directory).unwrap();
            assert_eq!(directory.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        }
    }
}

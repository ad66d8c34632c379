//! Puts everything that was configured in one list, in which later settings win.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tarpan_hcl1::{Item, parse_bytes};

use crate::{Flags, LoadError};

pub(crate) fn read_all(flags: &Flags) -> Result<Vec<Item>, LoadError> {
    let mut items = Vec::new();
    for path in &flags.config {
        for file in files(path)? {
            let bytes = fs::read(&file).map_err(|source| LoadError::Unreadable { path: file.clone(), source })?;
            items.extend(parse_bytes(&file.to_string_lossy(), &bytes)?);
        }
    }
    items.extend(flags.settings.iter().cloned());
    Ok(items)
}

/// A file itself, or those of a directory.
pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>, LoadError> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let files = files_in(path)?;
    if files.is_empty() {
        return Err(LoadError::EmptyDirectory(path.to_owned()));
    }
    Ok(files)
}

/// The `.hcl` and `.json` files of a directory, in the order of their names.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let list = || fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut files = list().map_err(|source| LoadError::Unreadable { path: path.to_owned(), source })?;
    files.retain(|file| {
        // Editors keep their lock and backup files under such names.
        let hidden = file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '#']));
        file.extension().is_some_and(|extension| extension == "hcl" || extension == "json") && !hidden && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

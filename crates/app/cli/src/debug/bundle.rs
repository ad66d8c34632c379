//! The folder that a capture is written to, and its archive. Only their owner may read them.

use std::cell::RefCell;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use tarpan_files::AtomicFile;

use crate::output;

pub(super) struct Bundle {
    folder: PathBuf,
    verbose: bool,
    files: RefCell<Vec<String>>,
}

impl Bundle {
    /// The folder must be new.
    pub fn create(folder: PathBuf, verbose: bool) -> Result<Self> {
        let parent = std::fs::create_dir_all(folder.parent().unwrap_or(Path::new("")));
        let created = parent.and_then(|()| DirBuilder::new().mode(0o700).create(&folder));
        created.with_context(|| format!("cannot create {folder:?}"))?;
        Ok(Self { folder, verbose, files: RefCell::default() })
    }

    pub fn file(&self, name: &str) -> Result<File> {
        if self.verbose {
            output::print_note(&format!("Writing {name}"));
        }
        self.files.borrow_mut().push(name.to_owned());
        let path = self.folder.join(name);
        let parent = std::fs::create_dir_all(path.parent().unwrap_or(&self.folder));
        parent.and_then(|()| File::create(&path)).with_context(|| format!("cannot write {path:?}"))
    }

    /// Adds the list of its files, and gives the folder.
    pub fn finish(self) -> Result<PathBuf> {
        let mut names = self.files.take();
        names.sort();
        serde_json::to_writer(self.file("index.json")?, &names).context("cannot write index.json")?;
        Ok(self.folder)
    }

    /// Replaces the folder with a gzipped tar beside it, and gives that.
    pub fn into_archive(self) -> Result<PathBuf> {
        let folder = self.finish()?;
        let path = folder.with_added_extension("tar.gz");
        let written = AtomicFile::new(&std::path::absolute(&path)?).mode(0o600).write_with(|file| {
            let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
            archive.append_dir_all(folder.file_name().unwrap_or_default(), &folder)?;
            archive.into_inner()?.finish().map(drop)
        });
        written.with_context(|| format!("cannot write {path:?}; the files are in {folder:?}"))?;
        tarpan_host::remove_tree(&std::path::absolute(&folder)?)
            .with_context(|| format!("cannot remove {folder:?}"))?;
        Ok(path)
    }
}

//! Reads a bundle's folder.
//!
//! Invariant: no link leads out of it, so nothing else on this machine is uploaded. Hidden entries are left out.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tarpan_bundle::{MAX_BYTES, MAX_FILES};
use tarpan_wire::Base64;
use tarpan_wire::addon::File;

const MAX_DEPTH: usize = 32;

pub(super) fn read(folder: &str) -> Result<Vec<File>> {
    let root = Path::new(folder).canonicalize().with_context(|| format!("cannot read {folder}"))?;
    ensure!(root.join("modules").is_dir(), "{folder} has no modules folder; `tarpan addon init {folder}` makes one");
    let mut walk = FolderWalk { root: &root, files: Vec::new(), bytes: 0 };
    for top in ["modules", "global-hooks"].into_iter().filter(|top| root.join(top).symlink_metadata().is_ok()) {
        walk.visit(top)?;
    }
    Ok(walk.files)
}

struct FolderWalk<'a> {
    root: &'a Path,
    files: Vec<File>,
    bytes: u64,
}

impl FolderWalk<'_> {
    fn visit(&mut self, path: &str) -> Result<()> {
        let unreadable = || format!("cannot read {path}");
        let real = self.root.join(path).canonicalize().with_context(unreadable)?;
        ensure!(real.starts_with(self.root), "{path}: this link leads out of the bundle's folder; copy the file in");
        ensure!(
            path.matches('/').count() < MAX_DEPTH,
            "{path}: folders nest too deep, or a link leads back to its own"
        );
        let metadata = real.metadata().with_context(unreadable)?;
        if metadata.is_dir() {
            let names = fs::read_dir(&real).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            let mut names: Vec<_> = names.with_context(unreadable)?;
            names.sort();
            for name in names.iter().filter(|name| !name.as_encoded_bytes().starts_with(b".")) {
                let name = name.to_str().with_context(|| format!("{path}: the name {name:?} is not UTF-8"))?;
                self.visit(&format!("{path}/{name}"))?;
            }
            return Ok(());
        }
        ensure!(metadata.is_file(), "{path}: it is neither a file nor a folder");
        self.bytes += metadata.len();
        let fits = self.bytes <= MAX_BYTES as u64 && self.files.len() < MAX_FILES;
        ensure!(fits, "{path}: with this file the bundle is over {} MiB or {MAX_FILES} files", MAX_BYTES >> 20);
        let content = Base64(fs::read(&real).with_context(unreadable)?);
        self.files.push(File {
            path: path.to_owned(),
            content,
            executable: metadata.permissions().mode() & 0o111 != 0,
        });
        Ok(())
    }
}

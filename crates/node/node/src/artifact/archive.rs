//! Unpacks archives and compressed files, within a budget of files and bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::AtFlags;
use tar::EntryType;
use tarpan_kit::CancellationToken;

use super::install::too_deep;
use super::memory::{IndexBudget, XZ_OVERHEAD_BYTES, check_zstd_window, needs_larger_window};
use super::{MAX_DEPTH, refuse};
use crate::ArtifactLimits;
use crate::files::{Ownership, Root};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Zip,
    Tar(Option<Compression>),
    Single(Compression),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Format {
    /// The format that a name's extension stands for, and the name without it.
    pub fn of_name(name: &str) -> Option<(Self, &str)> {
        use Compression::{Bzip2, Gzip, Xz, Zstd};
        let (stem, extension) = name.rsplit_once('.')?;
        let compression = match extension {
            "zip" => return Some((Self::Zip, stem)),
            "tar" => return Some((Self::Tar(None), stem)),
            "gz" | "tgz" => Gzip,
            "bz2" | "tbz2" => Bzip2,
            "xz" | "txz" => Xz,
            "zst" | "tzst" => Zstd,
            _ => return None,
        };
        match stem.strip_suffix(".tar").or(extension.starts_with('t').then_some(stem)) {
            Some(stem) => Some((Self::Tar(Some(compression)), stem)),
            None => Some((Self::Single(compression), stem)),
        }
    }

    pub fn holds_many(self) -> bool {
        !matches!(self, Self::Single(_))
    }
}

/// What one archive may still unpack to. A limit of zero means no limit.
pub(super) struct Budget {
    limits: ArtifactLimits,
    stop: CancellationToken,
    files: u64,
    bytes: u64,
    /// Parent directories that the archive does not list, and that are created for its entries.
    unlisted_dirs: u64,
}

impl Budget {
    pub fn new(limits: ArtifactLimits, stop: CancellationToken) -> Self {
        Self { limits, stop, files: 0, bytes: 0, unlisted_dirs: 0 }
    }

    /// Charges the missing parent directories of `path` to the budget.
    fn spend_on_parents(&mut self, root: &Root, path: &Path) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH + 1 {
            return too_deep();
        }
        let is_missing = |dir: &&Path| root.locate(dir).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        self.unlisted_dirs += path.ancestors().skip(1).take_while(is_missing).count() as u64;
        match self.limits.max_unpacked_files.saturating_mul(UNLISTED_DIRS_PER_FILE) {
            limit @ 1.. if self.unlisted_dirs > limit => refuse(format!(
                "it needs more than the node's limit of {limit} directories \
                 ({UNLISTED_DIRS_PER_FILE} times decompression_file_count_limit)"
            )),
            _ => Ok(()),
        }
    }

    fn spend(&mut self, files: u64, bytes: u64) -> io::Result<()> {
        (self.files, self.bytes) = (self.files.saturating_add(files), self.bytes.saturating_add(bytes));
        match self.limits {
            _ if self.stop.is_cancelled() => refuse("it is no longer wanted"),
            ArtifactLimits { max_unpacked_files: limit @ 1.., .. } if self.files > limit => {
                refuse(format!("it holds more than the node's limit of {limit} files (decompression_file_count_limit)"))
            }
            ArtifactLimits { max_unpacked_bytes: limit @ 1.., .. } if self.bytes > limit => {
                refuse(format!("it unpacks to more than the node's limit of {limit} bytes (decompression_size_limit)"))
            }
            _ => Ok(()),
        }
    }
}

/// Counts what is really read, since the sizes that an archive declares may lie.
struct Metered<'a, R>(R, &'a mut Budget);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.spend(0, count as u64).map(|()| count)
    }
}

/// Limits what the tar reader reads between two entries, since it buffers a long name or other header in full.
struct HeaderLimited<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for HeaderLimited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(
            self.1.get().checked_sub(count as u64).ok_or_else(|| io::Error::other("an entry's header is too large"))?,
        );
        Ok(count)
    }
}

const MAX_HEADER_BYTES: u64 = 1 << 20;
const UNLISTED_DIRS_PER_FILE: u64 = 4;
const MAX_LINK_BYTES: u64 = 4096;

enum Item<'a> {
    Dir,
    File(&'a mut dyn Read, u32),
    Link(PathBuf),
    HardLink(PathBuf),
}

/// A compressed single file is unpacked under the name `file`.
pub(super) fn unpack(
    format: Format,
    archive: &Path,
    into: &Root,
    mut budget: Budget,
    max_window: u64,
) -> io::Result<()> {
    let file = BufReader::new(File::open(archive)?);
    let index = IndexBudget::new(budget.limits.max_unpacked_files);
    let mut put = |name: &Path, item: Item<'_>| put(into, &mut budget, name, item);
    match format {
        Format::Single(compression) => {
            put(Path::new("file"), Item::File(&mut decoder(compression, file, max_window)?, 0o644))
        }
        Format::Tar(None) => untar(file, put),
        Format::Tar(Some(compression)) => untar(decoder(compression, file, max_window)?, put),
        Format::Zip => {
            let mut zip = index.open(file)?;
            for position in 0..zip.len() {
                let mut entry = zip.by_index(position)?;
                let (name, mode) = (PathBuf::from(entry.name()), entry.unix_mode().filter(|mode| mode & 0o777 != 0));
                if entry.is_symlink() {
                    put(&name, Item::Link(io::read_to_string(entry.take(MAX_LINK_BYTES))?.into()))?;
                } else {
                    put(&name, if entry.is_dir() { Item::Dir } else { Item::File(&mut entry, mode.unwrap_or(0o644)) })?;
                }
            }
            Ok(())
        }
    }
}

fn decoder(compression: Compression, mut file: BufReader<File>, max_window: u64) -> io::Result<Box<dyn Read>> {
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        Compression::Xz => {
            Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, ((max_window + XZ_OVERHEAD_BYTES) >> 10) as u32))
        }
        Compression::Zstd => {
            check_zstd_window(file.fill_buf()?, max_window)?;
            Box::new(ruzstd::decoding::StreamingDecoder::new(file).map_err(io::Error::other)?)
        }
    })
}

fn untar(stream: impl Read, mut put: impl FnMut(&Path, Item<'_>) -> io::Result<()>) -> io::Result<()> {
    let allowance = std::cell::Cell::new(MAX_HEADER_BYTES);
    for entry in tar::Archive::new(HeaderLimited(stream, &allowance)).entries()? {
        let mut entry = entry?;
        let (name, mode) = (entry.path()?.into_owned(), entry.header().mode()?);
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        allowance.set(u64::MAX);
        match entry.header().entry_type() {
            EntryType::Directory => put(&name, Item::Dir)?,
            EntryType::Symlink => put(&name, Item::Link(target))?,
            EntryType::Link => put(&name, Item::HardLink(target))?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                put(&name, Item::File(&mut entry, mode))?
            }
            // It counts against the budget as the archive's top directory.
            EntryType::XGlobalHeader => put(Path::new("."), Item::Dir)?,
            _ => return refuse(format!("{} in the archive is a device or a pipe", name.display())),
        }
        allowance.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

fn put(root: &Root, budget: &mut Budget, name: &Path, item: Item<'_>) -> io::Result<()> {
    budget.spend(1, 0)?;
    let (path, no_owner) = (relative_path(name)?, Ownership::default());
    budget.spend_on_parents(root, &path)?;
    let done = match item {
        Item::Dir => root.make_dirs(&path, no_owner).map(drop),
        // The agent must be able to read it again in order to move it.
        Item::File(content, mode) => root.write(&path, &mut Metered(content, budget), mode | 0o400, no_owner),
        Item::Link(target) => {
            root.parent_of(&path, no_owner).and_then(|(dir, name)| Ok(rustix::fs::symlinkat(target, dir, name)?))
        }
        Item::HardLink(target) => {
            let target = relative_path(&target)?;
            budget.spend_on_parents(root, &target)?;
            let ((old_dir, old), (dir, new)) = (root.parent_of(&target, no_owner)?, root.parent_of(&path, no_owner)?);
            rustix::fs::linkat(old_dir, old, dir, new, AtFlags::empty()).map_err(io::Error::from)
        }
    };
    match done {
        Err(error) if !needs_larger_window(&error) => refuse(format!("cannot unpack {}: {error}", name.display())),
        done => done,
    }
}

/// A leading slash is dropped, as tar does.
fn relative_path(name: &Path) -> io::Result<PathBuf> {
    if name.components().any(|part| part == Component::ParentDir) {
        return refuse(format!("{} in the archive leads out of it", name.display()));
    }
    Ok(name.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

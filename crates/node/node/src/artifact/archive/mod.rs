//! Unpacks archives and compressed files as `tar` and `unzip` do, within a budget of files and bytes.
//!
//! Invariant: every checksum in a file is verified, so a damaged one never passes in part.

mod budget;
mod compression;
pub mod memory;
mod tar;
mod tree;
mod zip;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use tarpan_artifact_spec::Format;

use self::budget::Metered;
pub use self::budget::{Budget, Stoppable};
pub use self::compression::decoder;
use self::tree::Item;
pub use self::tree::{Attributes, Tree};
use super::refuse;

/// What may follow a tar's last entry without counting against the budget.
const MAX_PADDING_BYTES: u64 = 1 << 20;

/// A compressed single file is unpacked under the name `file`.
pub fn unpack(format: Format, archive: &Path, tree: &mut Tree, max_window: u64) -> io::Result<()> {
    let file = File::open(archive)?;
    let stop = tree.budget.stop.clone();
    match format {
        Format::Single(compression) => {
            let mut content = decoder(compression, Stoppable(file, stop), max_window)?;
            tree.put(Path::new("file"), Item::File(&mut content), Attributes { mode: 0o644, modified: None })?;
        }
        Format::Tar(None) => tar::unpack(&mut BufReader::new(file), tree)?,
        Format::Tar(Some(compression)) => {
            let mut stream = decoder(compression, Stoppable(file, stop), max_window)?;
            tar::unpack(&mut stream, tree)?;
            // The compression's checksum comes after the end of the archive.
            if io::copy(&mut stream.by_ref().take(MAX_PADDING_BYTES), &mut io::sink())? == MAX_PADDING_BYTES {
                io::copy(&mut Metered(stream, &mut tree.budget), &mut io::sink())?;
            }
        }
        Format::Zip => zip::unpack(&file, tree)?,
    }
    if tree.is_empty() { refuse("the archive is empty") } else { Ok(()) }
}

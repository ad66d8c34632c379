//! Reads zip archives.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{FileType, Timespec};
use zip::ExtraField;
use zip::read::ZipFile;

use super::memory::IndexBudget;
use super::tree::{Attributes, Item, Tree};
use crate::artifact::refuse;

const MAX_LINK_BYTES: u64 = 4096;
const DOS_READ_ONLY: u32 = 1;

pub fn unpack(file: &File, tree: &mut Tree) -> io::Result<()> {
    let index = IndexBudget::new(tree.budget.limits.max_unpacked_files);
    let mut zip = index.open(BufReader::new(file))?;
    for position in 0..zip.len() {
        let mut entry = zip.by_index(position).or_else(|error| refuse(format!("cannot read the zip file: {error}")))?;
        let origin = Origin::read(file, entry.central_header_start())?;
        let (name, modified) = (origin.name(&entry), modified(&entry));
        let (item, usual_mode) = if name.ends_with(b"/") {
            (Item::Dir, 0o755)
        } else if FileType::from_raw_mode(origin.unix_mode()).is_symlink() {
            let mut target = Vec::new();
            entry.by_ref().take(MAX_LINK_BYTES).read_to_end(&mut target)?;
            (Item::Link(path(target)), 0o777)
        } else {
            (Item::File(&mut entry), if origin.attributes & DOS_READ_ONLY == 0 { 0o644 } else { 0o444 })
        };
        // As unzip does, drop the sticky bit too.
        let mode = Some(origin.unix_mode() & 0o777).filter(|mode| *mode != 0).unwrap_or(usual_mode);
        tree.put(&path(name), item, Attributes { mode, modified })?;
    }
    Ok(())
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

/// What the crate does not show of an entry's record in the index.
struct Origin {
    is_unix: bool,
    attributes: u32,
}

impl Origin {
    fn read(file: &File, record_start: u64) -> io::Result<Self> {
        const UNIX: u8 = 3;
        const MACOS: u8 = 19;
        let mut record = [0; 42];
        file.read_exact_at(&mut record, record_start)?;
        let [_, _, _, _, _, system, .., a, b, c, d] = record;
        Ok(Self { is_unix: matches!(system, UNIX | MACOS), attributes: u32::from_le_bytes([a, b, c, d]) })
    }

    fn unix_mode(&self) -> u32 {
        if self.is_unix { self.attributes >> 16 } else { 0 }
    }

    /// Many programs write UTF-8 without saying so, and some on Windows separate the parts with backslashes.
    fn name(&self, entry: &ZipFile<'_, impl Read>) -> Vec<u8> {
        if self.is_unix {
            return entry.name_raw().to_vec();
        }
        let name = str::from_utf8(entry.name_raw()).unwrap_or(entry.name());
        if name.contains('/') { name.into() } else { name.replace('\\', "/").into() }
    }
}

/// The time in UTC if the entry has one, or else that of DOS, which is local.
fn modified(entry: &ZipFile<'_, impl Read>) -> Option<Timespec> {
    let exact = entry.extra_data_fields().find_map(|field| match field {
        ExtraField::ExtendedTimestamp(times) => times.mod_time().map(i64::from),
        _ => None,
    });
    let local = || {
        let time = entry.last_modified()?;
        let [month, day, hour, minute, second] =
            [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(u8::cast_signed);
        let time = jiff::civil::DateTime::new(time.year().cast_signed(), month, day, hour, minute, second, 0).ok()?;
        Some(jiff::tz::TimeZone::system().to_timestamp(time).ok()?.as_second())
    };
    exact.or_else(local).map(|tv_sec| Timespec { tv_sec, tv_nsec: 0 })
}

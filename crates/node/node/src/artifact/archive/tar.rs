//! Reads tar archives in the V7, ustar, GNU and pax formats.
//!
//! The `tar` crate is not used: it unpacks a sparse file of pax as its map and data under a made-up name, and loses a
//! pax name that has a line break.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::Timespec;

use super::tree::{Attributes, Item, Tree};
use crate::artifact::refuse;

const BLOCK: u64 = 512;
/// For all that describes one entry, which is kept in memory: names, pax records and a sparse file's map.
const MAX_HEADER_BYTES: u64 = 1 << 20;

type Block = [u8; BLOCK as usize];

fn damaged() -> io::Error {
    io::Error::other("it is not a tar archive, or one of its headers is damaged")
}

fn cut_short() -> io::Error {
    io::Error::other("the tar archive is cut short")
}

pub fn unpack(stream: &mut dyn Read, tree: &mut Tree) -> io::Result<()> {
    let mut reader = Reader { stream, allowance: MAX_HEADER_BYTES };
    let (mut records, mut global_time) = (Records::default(), None);
    while let Some(header) = reader.header()? {
        match header.kind() {
            b'x' | b'X' => records.add_pax(&reader.extension(header.size()?)?).ok_or_else(damaged)?,
            b'L' => records.add(b"path", until_nul(&reader.extension(header.size()?)?)),
            b'K' => records.add(b"linkpath", until_nul(&reader.extension(header.size()?)?)),
            b'g' => {
                let mut global = Records::default();
                global.add_pax(&reader.extension(header.size()?)?).ok_or_else(damaged)?;
                global_time = global.time()?.or(global_time);
            }
            // The label of a volume.
            b'V' => drop(reader.extension(header.size()?)?),
            _ => {
                reader.entry(&header, &std::mem::take(&mut records), global_time, tree)?;
                reader.allowance = MAX_HEADER_BYTES;
            }
        }
    }
    Ok(())
}

struct Reader<'a> {
    stream: &'a mut dyn Read,
    /// What may still be read before the next entry's content.
    allowance: u64,
}

impl Reader<'_> {
    /// Up to `size` bytes.
    fn read(&mut self, size: u64) -> io::Result<Vec<u8>> {
        let too_large = || io::Error::other("an entry's header is too large");
        self.allowance = self.allowance.checked_sub(size).ok_or_else(too_large)?;
        let mut bytes = Vec::new();
        (&mut *self.stream).take(size).read_to_end(&mut bytes).map(|_| bytes)
    }

    fn block(&mut self) -> io::Result<Block> {
        self.read(BLOCK)?.try_into().map_err(|_| cut_short())
    }

    /// `None` at the end of the archive.
    fn header(&mut self) -> io::Result<Option<Header>> {
        let bytes = self.read(BLOCK)?;
        if bytes.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let header = Header(bytes.try_into().map_err(|_| cut_short())?);
        if header.has_right_sum() { Ok(Some(header)) } else { Err(damaged()) }
    }

    fn extension(&mut self, size: u64) -> io::Result<Vec<u8>> {
        let bytes = self.read(size)?;
        if (bytes.len() as u64) < size {
            return Err(cut_short());
        }
        self.skip(padding(size)).map(|()| bytes)
    }

    fn skip(&mut self, size: u64) -> io::Result<()> {
        let skipped = io::copy(&mut (&mut *self.stream).take(size), &mut io::sink())?;
        if skipped < size { Err(cut_short()) } else { Ok(()) }
    }

    fn entry(&mut self, header: &Header, records: &Records, time: Option<Timespec>, tree: &mut Tree) -> io::Result<()> {
        let own_name = header.name();
        let name = records.get("GNU.sparse.name").or(records.get("path")).unwrap_or(&own_name);
        let target = path(records.get("linkpath").unwrap_or(until_nul(&header.0[157..257]))).to_owned();
        let modified = match records.time()?.or(time) {
            Some(time) => time,
            None => Timespec { tv_sec: number(&header.0[136..148])?, tv_nsec: 0 },
        };
        let attributes =
            Attributes { mode: (unsigned(&header.0[100..108])? & 0o7777) as u32, modified: Some(modified) };
        let size = records.number("size")?.map_or_else(|| header.size(), Ok)?;
        let item = match header.kind() {
            b'1' => Item::HardLink(target),
            b'2' => Item::Link(target),
            b'5' => Item::Dir,
            // GNU's directory with a list of its files, and the directory of old archives.
            b'D' => self.extension(size).map(|_| Item::Dir)?,
            b'0' | 0 if name.ends_with(b"/") => self.extension(size).map(|_| Item::Dir)?,
            b'0' | b'7' | b'S' | 0 => {
                return self.file(header, records, size, |item| tree.put(path(name), item, attributes));
            }
            b'3' | b'4' | b'6' => {
                return refuse(format!("{} in the archive is a device or a pipe", path(name).display()));
            }
            kind => {
                return refuse(format!(
                    "{} in the archive has the unknown type {:?}",
                    path(name).display(),
                    char::from(kind)
                ));
            }
        };
        tree.put(path(name), item, attributes)
    }

    fn file(
        &mut self,
        header: &Header,
        records: &Records,
        mut stored: u64,
        put: impl FnOnce(Item<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let sparse = match records.number("GNU.sparse.realsize")?.or(records.number("GNU.sparse.size")?) {
            _ if header.kind() == b'S' => Some((self.gnu_map(header)?, unsigned(&header.0[483..495])?)),
            Some(size) if records.get("GNU.sparse.major") == Some(b"1") => Some((self.leading_map(&mut stored)?, size)),
            Some(size) => Some((records.map()?, size)),
            None => None,
        };
        let mut content = (&mut *self.stream).take(stored);
        match sparse {
            Some((map, size)) => {
                let regions = regions(&map, stored, size).ok_or_else(damaged)?;
                put(Item::Sparse { content: &mut content, regions, size })?;
            }
            None => put(Item::File(&mut content))?,
        }
        if content.limit() > 0 { Err(cut_short()) } else { self.skip(padding(stored)) }
    }

    /// The offsets and lengths in a GNU header, and in the blocks that extend it.
    fn gnu_map(&mut self, header: &Header) -> io::Result<Vec<u64>> {
        let (mut fields, mut is_extended) = (header.0[386..482].to_vec(), header.0[482] != 0);
        while is_extended {
            let block = self.block()?;
            fields.extend(&block[..504]);
            is_extended = block[504] != 0;
        }
        fields.chunks(12).take_while(|field| field[0] != 0).map(unsigned).collect()
    }

    /// The map that begins an entry's content: a count, and that many offsets and lengths, a line each.
    fn leading_map(&mut self, stored: &mut u64) -> io::Result<Vec<u64>> {
        let (mut numbers, mut digits) = (Vec::new(), Vec::new());
        loop {
            *stored = stored.checked_sub(BLOCK).ok_or_else(damaged)?;
            for byte in self.block()? {
                if byte != b'\n' {
                    digits.push(byte);
                    continue;
                }
                numbers.push(decimal(&std::mem::take(&mut digits))?);
                if numbers[0].checked_mul(2) == Some(numbers.len() as u64 - 1) {
                    return Ok(numbers.split_off(1));
                }
            }
        }
    }
}

/// The parts of a sparse file that hold data, if they are in order, fit its size and add up to what is stored.
fn regions(map: &[u64], stored: u64, size: u64) -> Option<Vec<Range<u64>>> {
    let mut regions: Vec<Range<u64>> = Vec::new();
    for pair in map.chunks(2) {
        let &[start, length] = pair else { return None };
        let follows = regions.last().is_none_or(|last| last.end <= start);
        regions.push(start..start.checked_add(length).filter(|end| follows && *end <= size)?);
    }
    (regions.iter().map(|region| region.end - region.start).sum::<u64>() == stored).then_some(regions)
}

struct Header(Block);

impl Header {
    fn kind(&self) -> u8 {
        self.0[156]
    }

    fn size(&self) -> io::Result<u64> {
        unsigned(&self.0[124..136])
    }

    fn name(&self) -> Vec<u8> {
        let (name, prefix) = (until_nul(&self.0[..100]), until_nul(&self.0[345..500]));
        if self.0[257..263] == *b"ustar\0" && !prefix.is_empty() { [prefix, name].join(&b'/') } else { name.to_vec() }
    }

    /// The sum's own field counts as spaces. Some old programs added the bytes as signed.
    fn has_right_sum(&self) -> bool {
        let bytes = || self.0[..148].iter().chain(b"        ").chain(&self.0[156..]);
        let sums: [i64; 2] =
            [bytes().map(|byte| i64::from(*byte)).sum(), bytes().map(|byte| i64::from(byte.cast_signed())).sum()];
        number(&self.0[148..156]).is_ok_and(|sum| sums.contains(&sum))
    }
}

/// The keys and values that override the next header's fields.
#[derive(Default)]
struct Records(Vec<(Vec<u8>, Vec<u8>)>);

impl Records {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        self.0.push((key.to_vec(), value.to_vec()));
    }

    /// Each record is `LENGTH KEY=VALUE\n`, where the length is that of the whole.
    fn add_pax(&mut self, mut bytes: &[u8]) -> Option<()> {
        while bytes.first().is_some_and(|byte| *byte != 0) {
            let space = bytes.iter().position(|byte| *byte == b' ')?;
            let (record, rest) = bytes.split_at_checked(decimal(&bytes[..space]).ok()?.try_into().ok()?)?;
            let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
            let equals = pair.iter().position(|byte| *byte == b'=')?;
            self.add(&pair[..equals], &pair[equals + 1..]);
            bytes = rest;
        }
        Some(())
    }

    fn get(&self, key: &str) -> Option<&[u8]> {
        let last = self.0.iter().rfind(|(name, _)| name == key.as_bytes());
        last.map(|(_, value)| &value[..]).filter(|value| !value.is_empty())
    }

    fn number(&self, key: &str) -> io::Result<Option<u64>> {
        self.get(key).map(decimal).transpose()
    }

    /// Seconds, which may have a sign and a fraction.
    fn time(&self) -> io::Result<Option<Timespec>> {
        let parse = |bytes| {
            let text = str::from_utf8(bytes).ok()?;
            let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
            let nanos: i128 = format!("{seconds}{fraction:0<9.9}").parse().ok()?;
            let (seconds, nanos) = (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000));
            Some(Timespec { tv_sec: seconds.try_into().ok()?, tv_nsec: nanos.try_into().ok()? })
        };
        self.get("mtime").map(|bytes| parse(bytes).ok_or_else(damaged)).transpose()
    }

    /// A sparse file's offsets and lengths: as one list, or as a record each.
    fn map(&self) -> io::Result<Vec<u64>> {
        let is_of_map = |key: &[u8]| matches!(key, b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes");
        let values = self.0.iter().filter(|(key, _)| is_of_map(key)).map(|(_, value)| value);
        values.flat_map(|value| value.split(|byte| *byte == b',')).map(decimal).collect()
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn padding(size: u64) -> u64 {
    (BLOCK - size % BLOCK) % BLOCK
}

fn decimal(digits: &[u8]) -> io::Result<u64> {
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or_else(damaged)
}

/// A header's field: in octal, or after a set first bit in two's complement.
fn number(field: &[u8]) -> io::Result<i64> {
    let value = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            let top = i128::from((first << 1).cast_signed() >> 1);
            rest.iter().fold(top, |value, byte| value << 8 | i128::from(*byte)).try_into().ok()
        }
        _ => match until_nul(field).trim_ascii() {
            [] => Some(0),
            digits => str::from_utf8(digits).ok().and_then(|digits| i64::from_str_radix(digits, 8).ok()),
        },
    };
    value.ok_or_else(damaged)
}

fn unsigned(field: &[u8]) -> io::Result<u64> {
    number(field)?.try_into().map_err(|_| damaged())
}

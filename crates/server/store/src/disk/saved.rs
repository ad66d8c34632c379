//! A saved state: records of rows, ended by a record with none, so that a file cut short cannot pass for a whole one.

use std::{
    fs::File,
    io::{self, BufReader, Read, Write},
    path::Path,
};

use tarpan_files::record::Found;
use tarpan_model::Index;
use tarpan_state::{Change, Snapshot};

use super::FRAMING;
use crate::{Damage, StoreError};

const ROWS_PER_RECORD: usize = 256;
/// A record is encoded and read whole, so large rows end it sooner.
const BYTES_PER_RECORD: u64 = 4 << 20;

pub(crate) fn write(file: &mut impl Write, view: &Snapshot) -> io::Result<()> {
    let (mut rows, mut buffer) = (view.rows(), Vec::new());
    loop {
        let (mut some, mut weight) = (Vec::new(), 0);
        while some.len() < ROWS_PER_RECORD
            && weight < BYTES_PER_RECORD
            && let Some(row) = rows.next()
        {
            weight += row.weight();
            some.push(row);
        }
        FRAMING.encode(&some, &mut buffer).map_err(io::Error::other)?;
        file.write_all(&buffer)?;
        if some.is_empty() {
            return Ok(());
        }
    }
}

/// Returns the state and the size of its file.
pub(super) fn read(path: &Path, index: Index) -> Result<(Snapshot, u64), StoreError> {
    read_from(BufReader::new(File::open(path).map_err(StoreError::io("open", path))?), path, index)
}

/// `path` names the bytes in errors.
pub(crate) fn read_from(mut file: impl Read, path: &Path, index: Index) -> Result<(Snapshot, u64), StoreError> {
    let (mut view, mut body, mut offset) = (Snapshot::default(), Vec::new(), 0);
    loop {
        let damaged = |damage: Damage| StoreError::damaged(path, damage.at(offset));
        if FRAMING.read(&mut file, &mut body).map_err(StoreError::io("read", path))? != Found::Record {
            return Err(damaged(Damage::MissingRecord));
        }
        let rows: Vec<Change> = rmp_serde::from_slice(&body).map_err(|error| damaged(error.into()))?;
        let is_last = rows.is_empty();
        view.load(index, rows).map_err(|error| damaged(error.into()))?;
        offset += (FRAMING.header_len() + body.len()) as u64;
        if is_last {
            return Ok((view, offset));
        }
    }
}

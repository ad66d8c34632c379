//! The directory in which one agent records its suspects for the next.
//!
//! `marks` has space for two suspects: that of a fatal signal, and the heavy span that is under way. A start moves the
//! first that it finds to a file named after the record, which stays until that has been dealt with.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::suspect::{Encoded, NO_SUSPECT};
use crate::{Suspect, Work, signal};

const MARKS_FILE: &str = "marks";
const HEAVY_SPAN_AT: usize = size_of::<Encoded>();

static MARKS: OnceLock<File> = OnceLock::new();
static IS_RECORDING: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_recording() -> bool {
    IS_RECORDING.load(Relaxed)
}

/// Only the first call counts, since an overflowing stack is followed by an abort. Safe to call in a signal handler.
pub(crate) fn record_death(suspect: Option<Suspect>) {
    if IS_RECORDING.swap(false, SeqCst)
        && let Some((marks, suspect)) = MARKS.get().zip(suspect)
    {
        // The process is dying, so a failure cannot be reported.
        let _ = marks.write_at(&suspect.encode(), 0);
    }
}

/// `None` withdraws the last one.
pub(crate) fn record_heavy_span(suspect: Option<Suspect>) {
    let Some(marks) = MARKS.get().filter(|_| is_recording()) else { return };
    let written = marks.write_all_at(&suspect.map_or(NO_SUSPECT, Suspect::encode), HEAVY_SPAN_AT as u64);
    // A power cut must not bring back one that was withdrawn.
    if let Err(error) = written.and_then(|()| if suspect.is_none() { marks.sync_data() } else { Ok(()) }) {
        tracing::warn!(%error, "cannot note which work is taking much memory or time");
    }
}

/// While it lives, the death of this process is blamed on the span that caused it.
#[derive(Debug)]
pub struct Recorder(());

impl Recorder {
    /// Reads what the last process left in the folder. A process can start only one.
    pub fn start(suspects: &Suspects) -> io::Result<Self> {
        let Some(folder) = &suspects.0 else { return Ok(Self(())) };
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let path = folder.join(MARKS_FILE);
        let marks = File::options().write(true).create(true).truncate(false).open(&path)?;
        if let Some(suspect) = fs::read(&path)?.chunks(HEAVY_SPAN_AT).find_map(Suspect::decode) {
            let file = file_of(folder, suspect.work);
            // On a full disk the mark itself is kept, since renaming needs no space. This process then leaves none.
            if let Err(error) = fs::write(&file, suspect.encode()) {
                return fs::rename(&path, &file).and(Err(error));
            }
        }
        // Written whole now, so that a mark needs no further space.
        marks.write_all_at([NO_SUSPECT; 2].as_flattened(), 0)?;
        MARKS.set(marks).map_err(|_| io::Error::other("this process has a recorder already"))?;
        signal::listen();
        IS_RECORDING.store(true, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for Recorder {
    /// An orderly end blames nobody, whatever is still under way.
    fn drop(&mut self) {
        if IS_RECORDING.swap(false, SeqCst)
            && let Some(Err(error)) = MARKS.get().map(|marks| marks.write_all_at(&NO_SUSPECT, HEAVY_SPAN_AT as u64))
        {
            tracing::warn!(%error, "cannot note that the agent ends in good order");
        }
    }
}

/// The work that brought earlier processes down and has not been dealt with. The default has none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Suspects(Option<PathBuf>);

impl Suspects {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self(Some(folder))
    }

    pub fn list(&self) -> Vec<Suspect> {
        let entries = self.0.iter().flat_map(fs::read_dir).flatten().flatten();
        let contents = entries.filter(|entry| entry.file_name() != MARKS_FILE).flat_map(|entry| fs::read(entry.path()));
        contents.filter_map(|bytes| bytes.chunks(HEAVY_SPAN_AT).find_map(Suspect::decode)).collect()
    }

    /// Call it once what was done about the work has been saved.
    pub fn dismiss(&self, work: Work) {
        if let Some(Err(error)) = self.0.as_ref().map(|folder| fs::remove_file(file_of(folder, work))) {
            tracing::warn!(%error, ?work, "cannot remove the note of a crash that has been dealt with");
        }
    }
}

fn file_of(folder: &Path, work: Work) -> PathBuf {
    folder.join(match work {
        Work::Planning { eval, .. } => format!("evaluation-{eval}"),
        Work::Allocation(id) => format!("allocation-{id}"),
    })
}

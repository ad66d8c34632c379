//! An allocation's state on disk, one file each.
//!
//! A file is `TPNA`, a format byte, and frames: a length, a CRC-32 and MessagePack with named fields. The first frame
//! is the job; of the others, the last whole one counts. A change appends a frame, so a kill at any moment leaves a
//! readable file. Nothing is synced: only a reboot can lose a write, and after one the servers are asked first.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tarpan_model::Index;
use tarpan_model::alloc::{AllocRecord, Allocation};
use tarpan_model::id::AllocId;
use tarpan_model::job::Job;

use super::{AllocState, Plan, Progress};
use crate::NodeError;
use crate::files::allow_missing;
use crate::machine::Machine;

const MAGIC: &[u8; 4] = b"TPNA";
const FORMAT: u8 = 1;
/// How much is appended before the file is written anew.
const SLACK_BYTES: usize = 64 * 1024;

#[derive(Serialize, Deserialize)]
struct Saved<R, P> {
    record: R,
    progress: P,
    /// The boot during which a server last confirmed the allocation.
    confirmed_in: Option<String>,
}

pub(crate) struct Journal {
    path: PathBuf,
    /// The job version in the file and the bytes appended after it, while the file is known to be whole.
    written: Option<(Index, usize)>,
}

impl Journal {
    fn dir(machine: &Machine) -> PathBuf {
        machine.config.state_dir.join("allocations")
    }

    pub fn of(machine: &Machine, id: AllocId) -> Self {
        Self { path: Self::dir(machine).join(id.to_string()), written: None }
    }

    pub fn append(&mut self, state: &AllocState, boot: &str) -> io::Result<()> {
        let confirmed_in = state.confirmed.then(|| boot.to_owned());
        let saved = frame(&Saved { record: &state.plan.record, progress: &state.progress, confirmed_in })?;
        let revision = state.plan.job_revision;
        let appended = match self.written.take() {
            Some((written, appended)) if written == revision && appended < SLACK_BYTES => {
                File::options().append(true).open(&self.path)?.write_all(&saved)?;
                appended + saved.len()
            }
            _ => {
                let draft = self.path.with_extension("new");
                let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
                file.write_all(&[&MAGIC[..], &[FORMAT], &frame(&state.plan.job)?, &saved].concat())?;
                fs::rename(draft, &self.path)?;
                0
            }
        };
        self.written = Some((revision, appended));
        Ok(())
    }

    pub fn remove(self) -> io::Result<()> {
        allow_missing(fs::remove_file(self.path))
    }

    /// Every allocation that an earlier agent saved. A file that a power cut ruined is dropped: if the servers still
    /// want that allocation, they send it again.
    pub fn load_all(machine: &Machine) -> Result<Vec<AllocState>, NodeError> {
        let dir = Self::dir(machine);
        let entries = fs::create_dir_all(&dir).and_then(|()| fs::read_dir(&dir)).map_err(NodeError::at(&dir))?;
        let (mut states, mut jobs, mut ruined) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            let path = entry.map_err(NodeError::at(&dir))?.path();
            let is_draft = path.extension().is_some();
            match if is_draft { None } else { load(&path, &machine.boot, &mut jobs)? } {
                Some(state) => states.push(state),
                None => ruined.push(path),
            }
        }
        for path in ruined {
            tracing::warn!(file = %path.display(), "dropping a half-written record of an allocation");
            fs::remove_file(&path).map_err(NodeError::at(&path))?;
        }
        Ok(states)
    }

    /// Fails as [`Self::load_all`] would, and changes nothing.
    pub fn check_all(config: &crate::NodeConfig) -> Result<(), NodeError> {
        let paths = fs::read_dir(config.state_dir.join("allocations")).into_iter().flatten().flatten();
        paths.map(|entry| entry.path()).filter(|path| path.extension().is_none()).try_for_each(|path| {
            // A running agent may remove one at any moment.
            load(&path, "", &mut Vec::new()).map(drop).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
        })
    }
}

fn frame(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = rmp_serde::to_vec_named(value).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    Ok([&length.to_le_bytes()[..], &crc32fast::hash(&body).to_le_bytes(), &body].concat())
}

/// Ends at the first frame that is cut short or damaged.
fn frames(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (sum, rest) = rest.split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        bytes = rest;
        (!body.is_empty() && crc32fast::hash(body) == u32::from_le_bytes(*sum)).then_some(body)
    })
}

/// `jobs` holds the versions read so far, which siblings share.
fn load(path: &Path, boot: &str, jobs: &mut Vec<Arc<Job>>) -> Result<Option<AllocState>, NodeError> {
    let bytes = fs::read(path).map_err(NodeError::at(path))?;
    let Some((&found, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) else { return Ok(None) };
    if found > FORMAT {
        return Err(NodeError::NewerFormat { path: path.to_owned(), found });
    }
    let mut frames = frames(rest);
    let Some((job, saved)) = frames.next().zip(frames.last()) else { return Ok(None) };
    // Whole frames that cannot be read are not a power cut's doing, and their tasks may well be running.
    let unreadable = |error: String| NodeError::File { path: path.to_owned(), source: io::Error::other(error) };
    let Saved::<AllocRecord, Progress> { record, progress, confirmed_in } =
        rmp_serde::from_slice(saved).map_err(|error| unreadable(error.to_string()))?;
    let shared = jobs.iter().find(|job| job.job_modify_index == record.job_revision && job.key() == record.job_key);
    let job = match shared {
        Some(job) => job.clone(),
        None => {
            let job: Arc<Job> = rmp_serde::from_slice(job).map_err(|error| unreadable(error.to_string()))?;
            jobs.push(job.clone());
            job
        }
    };
    let plan = Plan::new(Allocation { job, record }).map_err(|error| unreadable(error.to_string()))?;
    if plan.tasks().count() != progress.tasks.len() {
        return Err(unreadable("its tasks are not those of its job".to_owned()));
    }
    Ok(Some(AllocState::resumed(plan, progress, confirmed_in.as_deref() == Some(boot))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::alloc::fixture;

    fn saved_rounds(machine: &Machine, rounds: u32, boot: &str) -> PathBuf {
        Journal::load_all(machine).unwrap();
        let mut state = fixture::state(json!({"Tasks": [{"Name": "t", "Config": {"args": ["a", 1]}}]}));
        let mut journal = Journal::of(machine, state.plan.id);
        for round in 1..=rounds {
            state.progress.round = round;
            journal.append(&state, boot).unwrap();
        }
        journal.path
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_last_whole_state() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 3, &machine.boot);
        let bytes = fs::read(&path).unwrap();
        let mut seen = Vec::new();
        for length in (0..bytes.len()).step_by(7).chain([bytes.len()]) {
            fs::write(&path, &bytes[..length]).unwrap();
            seen.push(Journal::load_all(&machine).unwrap().first().map(|state| state.progress.round));
        }
        seen.dedup();
        assert_eq!(seen, [None, Some(1), Some(2), Some(3)]);
    }

    #[test]
    fn a_file_stays_small_and_is_confirmed_only_in_its_own_boot() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 500, &machine.boot);
        assert!(fs::metadata(path).unwrap().len() < 2 * SLACK_BYTES as u64);
        let state = Journal::load_all(&machine).unwrap().remove(0);
        assert_eq!((state.progress.round, state.confirmed), (500, true));

        saved_rounds(&machine, 1, "an earlier boot");
        assert!(!Journal::load_all(&machine).unwrap()[0].confirmed);
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 1, &machine.boot);
        fs::write(&path, b"TPNA\x02later").unwrap();
        assert!(matches!(Journal::load_all(&machine), Err(NodeError::NewerFormat { found: 2, .. })));
        assert_eq!(fs::read(&path).unwrap(), b"TPNA\x02later");
    }
}

//! An allocation's state on disk, one file each.
//!
//! A file is `TPNA`, a format byte, and frames: a length, a CRC-32 and MessagePack with named fields. The first frame
//! is the job; of the others, the last complete one is the state. A change appends a frame, so a kill at any moment
//! leaves a readable file.
//!
//! Invariant: a file that cannot be read to its end means "may have run", never "has not run". Only a batch job's file
//! is synced, before a task starts and after it has ended. Until its first sync it is named `ID.early`, so damage to a
//! file of that name is known not to hide a start.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tarpan_files::record::Framing;
use tarpan_files::{AtomicFile, Durability};
use tarpan_model::Index;
use tarpan_model::alloc::{AllocRecord, Allocation};
use tarpan_model::id::AllocId;
use tarpan_model::job::Job;

use super::{AllocState, Assignment, Progress};
use crate::NodeError;
use crate::files::{AllocDir, allow_missing};
use crate::machine::Machine;

const MAGIC: &[u8; 4] = b"TPNA";
const FORMAT: u8 = 1;
const FRAMING: Framing = Framing::UncheckedHeader;
const EARLY: &str = "early";
/// How much is appended before the file is rewritten.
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
    /// `Some` while the file is known to be intact.
    written: Option<Written>,
}

#[derive(Clone, Copy)]
struct Written {
    /// The job version in the file.
    revision: Index,
    length: usize,
    /// The length at which the file is rewritten.
    limit: usize,
}

/// The allocations that could be read, and those that could not.
type Loaded = (Vec<(AllocState, Journal)>, BTreeSet<AllocId>);

impl Journal {
    fn dir(machine: &Machine) -> PathBuf {
        machine.config.state_dir.join("allocations")
    }

    /// `is_early` is for an allocation of a batch job that is known not to have started its work.
    pub fn of(machine: &Machine, id: AllocId, is_early: bool) -> Self {
        let path = Self::dir(machine).join(id.to_string());
        Self { path: if is_early { path.with_extension(EARLY) } else { path }, written: None }
    }

    pub fn exists(machine: &Machine, id: AllocId) -> bool {
        Self::of(machine, id, false).path.exists()
    }

    pub fn is_whole(&self) -> bool {
        self.written.is_some()
    }

    /// Makes the next save rewrite the file: after a failed sync the kernel may have dropped the pages that it could
    /// not write.
    pub fn force_rewrite(&mut self) {
        self.written = None;
    }

    fn is_early(&self) -> bool {
        self.path.extension().is_some()
    }

    pub fn append(&mut self, state: &AllocState, boot: &str) -> io::Result<()> {
        let confirmed_in = state.confirmed.then(|| boot.to_owned());
        let saved = frame(&Saved { record: &state.assignment.record, progress: &state.progress, confirmed_in })?;
        let revision = state.assignment.job_revision;
        let Some(written) = self.written.take().filter(|it| it.revision == revision && it.length < it.limit) else {
            return self.rewrite(state, &saved);
        };
        let mut file = match File::options().append(true).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return self.rewrite(state, &saved),
            file => file?,
        };
        // Truncate after a failed write, since a partial frame would be read as damage.
        file.write_all(&saved)
            .inspect_err(|_| self.written = file.set_len(written.length as u64).ok().map(|()| written))?;
        self.written = Some(Written { length: written.length + saved.len(), ..written });
        Ok(())
    }

    fn rewrite(&mut self, state: &AllocState, saved: &[u8]) -> io::Result<()> {
        let bytes = [&MAGIC[..], &[FORMAT], &frame(&state.assignment.job)?, saved].concat();
        let has_begun = !self.is_early() || state.progress.tasks.iter().any(|task| task.starting_in_boot.is_some());
        // The file that this replaces may have been synced.
        let durability =
            if state.assignment.job.kind.is_batch() && has_begun { Durability::Content } else { Durability::None };
        if let Some(dir) = self.path.parent() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        }
        AtomicFile::new(&self.path)
            .temporary_path(self.path.with_extension("new"))
            .durability(durability)
            .write(&bytes)?;
        let (revision, length) = (state.assignment.job_revision, bytes.len());
        self.written = Some(Written { revision, length, limit: length + SLACK_BYTES });
        Ok(())
    }

    /// The file, to be synced.
    pub fn open(&mut self) -> io::Result<File> {
        File::open(&self.path)
    }

    /// Renames a synced `ID.early` to `ID`. Returns the directory, which the caller must sync next.
    pub fn publish(&mut self) -> io::Result<File> {
        if self.is_early() {
            fs::rename(&self.path, self.path.with_extension(""))?;
            self.path.set_extension("");
        }
        File::open(self.path.parent().ok_or(io::ErrorKind::NotFound)?)
    }

    pub fn remove(self) -> io::Result<()> {
        allow_missing(fs::remove_file(self.path))
    }

    /// Every allocation that an earlier agent saved, and the ids of those with only a corrupt file or a directory left.
    pub fn load_all(machine: &Machine) -> Result<Loaded, NodeError> {
        let dir = Self::dir(machine);
        if !dir.exists() {
            fs::create_dir_all(&dir).map_err(NodeError::at(&dir))?;
            // A synced file is lost if its directory is not synced. Errors are ignored, since the agent may have no
            // access to the ancestors.
            dir.ancestors().skip(1).take(3).for_each(|dir| _ = File::open(dir).and_then(|dir| dir.sync_all()));
        }
        let (mut states, mut jobs) = (Vec::new(), Vec::new());
        let (mut lost, mut intact): (BTreeSet<_>, _) =
            (AllocDir::list(&machine.config.alloc_dir).collect(), Vec::new());
        for entry in fs::read_dir(&dir).map_err(NodeError::at(&dir))? {
            let path = entry.map_err(NodeError::at(&dir))?.path();
            let Some(id) = path.file_stem().and_then(|stem| stem.to_str()?.parse::<AllocId>().ok()) else { continue };
            let is_early = path.extension().is_some_and(|it| it == EARLY) && !Self::exists(machine, id);
            let is_temporary = path.extension().is_some() && !is_early;
            let Some((mut state, written)) = (if is_temporary { None } else { load(&path, &machine.boot, &mut jobs)? })
            else {
                if is_temporary || is_early {
                    if is_early {
                        intact.push(id);
                    }
                    fs::remove_file(&path).map_err(NodeError::at(&path))?;
                } else {
                    lost.insert(id);
                }
                continue;
            };
            if is_early {
                state.progress.tasks.iter_mut().for_each(|task| task.starting_in_boot = None);
            } else if written.is_none() {
                tracing::warn!(file = %path.display(), "the end of an allocation's journal is damaged");
                state.progress.tasks.iter_mut().for_each(|task| task.is_state_lost = !task.is_dead());
            }
            intact.push(id);
            states.push((state, Self { path, written }));
        }
        intact.iter().for_each(|id| _ = lost.remove(id));
        Ok((states, lost))
    }

    /// The allocations in `state_dir`, each with its last saved state. Changes nothing.
    pub fn read_all(state_dir: &Path) -> Result<Vec<Allocation>, NodeError> {
        let (dir, mut jobs, mut found) = (state_dir.join("allocations"), Vec::new(), Vec::new());
        for entry in fs::read_dir(&dir).map_err(NodeError::at(&dir))? {
            let path = entry.map_err(NodeError::at(&dir))?.path();
            if path.extension().is_some_and(|extension| extension != EARLY) {
                continue;
            }
            match load(&path, "", &mut jobs) {
                Ok(Some((state, _))) => {
                    let (mut record, report) = (state.assignment.record.clone(), state.report());
                    (record.observed, record.health) = (report.observed, report.health);
                    found.push(Allocation { job: state.assignment.job.clone(), record });
                }
                // A running agent may remove one at any moment.
                _ if !path.exists() => {}
                Ok(None) => return Err(NodeError::File { path, source: io::Error::other("it is damaged") }),
                Err(error) => return Err(error),
            }
        }
        Ok(found)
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
    let mut frame = Vec::new();
    FRAMING.encode(value, &mut frame).map_err(io::Error::other)?;
    Ok(frame)
}

/// The last complete frame, and whether it ends the file. Each holds a full state, so damage before it loses nothing.
fn last_frame(mut bytes: &[u8]) -> Option<(&[u8], bool)> {
    let mut last = None;
    while let Some((_, after_first_byte)) = bytes.split_first() {
        let found = FRAMING.split(bytes);
        last = found.map(|(body, rest)| (body, rest.is_empty())).or(last);
        bytes = found.map_or(after_first_byte, |(_, rest)| rest);
    }
    last
}

/// `jobs` holds the versions read so far, which allocations of one job share. `None` if the file is corrupt, and no
/// `Written` if later states may be lost.
fn load(path: &Path, boot: &str, jobs: &mut Vec<Arc<Job>>) -> Result<Option<(AllocState, Option<Written>)>, NodeError> {
    let bytes = match fs::read(path) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => return Ok(None),
        bytes => bytes.map_err(NodeError::at(path))?,
    };
    let Some((&found, rest)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first) else { return Ok(None) };
    if found == FORMAT {
        return decode(path, rest, boot, jobs);
    }
    // No checksum covers the format byte. If the frames after it decode, the byte is damaged and the file is rewritten.
    // The exception is `FORMAT + 1`: that format may have the same frames, and no single flipped bit gives its number.
    match decode(path, rest, boot, jobs) {
        Ok(Some((state, written))) if found != FORMAT + 1 => {
            Ok(Some((state, written.map(|written| Written { limit: 0, ..written }))))
        }
        _ if found > FORMAT => Err(NodeError::NewerFormat { path: path.to_owned(), found }),
        corrupt => corrupt,
    }
}

/// `frames` are what follows the format byte.
fn decode(
    path: &Path,
    frames: &[u8],
    boot: &str,
    jobs: &mut Vec<Arc<Job>>,
) -> Result<Option<(AllocState, Option<Written>)>, NodeError> {
    let Some((job, states)) = FRAMING.split(frames) else { return Ok(None) };
    let Some((saved, is_last)) = last_frame(states) else { return Ok(None) };
    let (length, limit) = (MAGIC.len() + 1 + frames.len(), job.len() + saved.len() + SLACK_BYTES);
    // A power cut does not produce valid frames that fail to decode, and their tasks may be running, so that is an
    // error.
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
    let assignment = Assignment::new(Allocation { job, record }).map_err(|error| unreadable(error.to_string()))?;
    if assignment.tasks().count() != progress.tasks.len() {
        return Err(unreadable("its tasks are not those of its job".to_owned()));
    }
    let written = is_last.then_some(Written { revision: assignment.job_revision, length, limit });
    Ok(Some((AllocState::resumed(assignment, progress, confirmed_in.as_deref() == Some(boot)), written)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::alloc::HealthVerdict;
    use tarpan_model::id::DeploymentId;
    use tarpan_model::service::ServiceInstance;
    use tarpan_model::task_state::TaskState;
    use tarpan_model::time::Timestamp;

    use super::*;
    use crate::alloc::fixture;

    fn saved_rounds(machine: &Machine, rounds: u32, boot: &str) -> PathBuf {
        Journal::load_all(machine).unwrap();
        let mut state = fixture::state(json!({"Tasks": [{"Name": "t", "Config": {"args": ["a", 1]}}]}));
        let mut journal = Journal::of(machine, state.assignment.id, false);
        for round in 1..=rounds {
            state.progress.round = round;
            journal.append(&state, boot).unwrap();
        }
        journal.path
    }

    /// Every value differs from its default, so a field under another name is dropped and the comparison fails.
    #[test]
    fn the_stored_names_never_change() {
        let attempts = json!({"since": 1, "count": 2});
        let task = |stop_request: &str| {
            json!({
                "state": TaskState { name: "main".into(), ..TaskState::default() },
                "run": 3, "begun_in": "boot", "is_mislaid": true, "round": 4, "started": true, "attempts": attempts,
                "restart_at": 5, "order": stop_request, "holds_services": true, "signalled": true, "supplied": true,
                "rendered": {"0": {"data": vec![6; 16], "text": vec![7; 16]}},
            })
        };
        for (stage, cause) in [
            ("waiting", json!("stopped")),
            ("running", json!("disconnected")),
            ("killing", json!({"task_failed": "main"})),
            ("released", json!("leader_dead")),
            ("released", json!("main_tasks_dead")),
        ] {
            let stored = json!({"record": 0, "confirmed_in": "boot", "progress": {
                "stage": stage, "ending": cause, "abandoned": true, "forgotten": true, "round": 8,
                "tasks": [task("restart"), task("restart_as_failure"), task("fail")],
                "services": [ServiceInstance::default()],
                "address": "10.0.0.1",
                "trial": {
                    "deployment": DeploymentId::MAX, "began": 9, "excused": 10,
                    "verdict": HealthVerdict { healthy: true, time: Timestamp(11) },
                },
                "former_ports": ["10.0.0.2:80"], "took_disk": true, "gave_disk": true, "overran_disk": true,
                "restarts": {
                    "request": {"id": 12, "changes": 13},
                    "pending": {"0": {"run": 14, "lists_itself": true, "splay": 15}},
                    "current": {"tasks": [0], "attempts": [attempts], "unconfirmed": ["check"], "failure": "crash"},
                    "dependencies": {"upstreams": {"main": ["db"]}, "withdrawn": [ServiceInstance::default()]},
                },
                "anchor": {"boot": 16, "origin": 17},
            }});
            let read: Saved<u8, Progress> = serde_json::from_str(&stored.to_string()).unwrap();
            assert_eq!(serde_json::to_value(read).unwrap(), stored);
        }
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_last_whole_state() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 3, &machine.boot);
        let bytes = fs::read(&path).unwrap();
        let mut seen = Vec::new();
        for length in (0..bytes.len()).step_by(7).chain([bytes.len()]) {
            fs::write(&path, &bytes[..length]).unwrap();
            seen.push(Journal::load_all(&machine).unwrap().0.first().map(|(state, _)| state.progress.round));
        }
        seen.dedup();
        assert_eq!(seen, [None, Some(1), Some(2), Some(3)]);
    }

    #[test]
    fn no_flipped_bit_passes_an_older_state_off_as_the_last() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 3, &machine.boot);
        let (whole, mut seen) = (fs::read(&path).unwrap(), BTreeSet::new());
        for (at, bit) in (0..whole.len()).map(|at| (at, at % 8)).chain((0..8).map(|bit| (MAGIC.len(), bit))) {
            let mut bytes = whole.clone();
            bytes[at] ^= 1 << bit;
            fs::write(&path, bytes).unwrap();
            let (states, lost) = Journal::load_all(&machine).unwrap();
            let state = states.first().map(|(state, _)| (state.progress.round, state.task(0).is_state_lost));
            seen.insert((state, lost.len()));
        }
        assert_eq!(Vec::from_iter(seen), [(None, 1), (Some((2, true)), 0), (Some((3, false)), 0)]);
    }

    #[test]
    fn a_file_stays_small_and_is_confirmed_only_in_its_own_boot() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 500, &machine.boot);
        assert!(fs::metadata(path).unwrap().len() < 2 * SLACK_BYTES as u64);
        let state = Journal::load_all(&machine).unwrap().0.remove(0).0;
        assert_eq!((state.progress.round, state.confirmed), (500, true));

        saved_rounds(&machine, 1, "an earlier boot");
        assert!(!Journal::load_all(&machine).unwrap().0[0].0.confirmed);
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let (_dir, machine) = fixture::machine();
        let path = saved_rounds(&machine, 1, &machine.boot);
        let same_frames = [b"TPNA\x02", &fs::read(&path).unwrap()[5..]].concat();
        for bytes in [&b"TPNA\x03later"[..], &same_frames] {
            fs::write(&path, bytes).unwrap();
            assert!(
                matches!(Journal::load_all(&machine), Err(NodeError::NewerFormat { found, .. }) if found == bytes[4])
            );
            assert_eq!(fs::read(&path).unwrap(), bytes);
        }
    }
}

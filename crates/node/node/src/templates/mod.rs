//! Renders a task's templates, and keeps them true while it runs.
//!
//! Invariant: a task is disturbed only when both the data and the text of a template differ from what it was last
//! shown. That is saved, so neither a new agent nor a template that prints the time causes a restart.

mod changes;
mod consul;
mod feeds;
mod renderer;
mod storage;
mod text;
mod world;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarpan_link::Charge;
use tarpan_model::Labels;
use tarpan_model::job;
use tarpan_model::task_state::TaskEventType;
use tarpan_template::{Budget, Dependency, Output, parse_env_file};
use tokio::time::{Instant, sleep};

pub(crate) use self::feeds::Feeds;
use self::feeds::Lookups;
pub(crate) use self::renderer::Renderer;
use self::renderer::SlowTurn;
use self::text::{Text, over_limit, template_error};
use self::world::{Setting, World};
use crate::alloc::{Cell, Plan};
use crate::env::Env;
use crate::files::Place;
use crate::provision::{Failure, TaskCx};

/// For all of a task's templates with `env = true`.
const MAX_ENV_BYTES: u64 = 4 << 20;
const MAX_ENV_VARIABLES: usize = 50_000;
/// For each byte of such a file.
const ENV_PARSE_COST: usize = 32;
/// How long a first answer may take before the task says that it waits for one.
const PATIENCE: Duration = Duration::from_secs(2);
/// Files are looked at this often, by the templates that read any.
const FILE_INTERVAL: Duration = Duration::from_secs(2);

type Digest = [u8; 16];

fn digest(bytes: &[u8]) -> Digest {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().first_chunk().copied().unwrap_or_default()
}

/// What a template's file was made from, and what it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rendered {
    data: Digest,
    text: Digest,
}

/// The templates of one run of a task.
pub(crate) struct TaskTemplates {
    cell: Arc<Cell>,
    plan: Arc<Plan>,
    number: usize,
    setting: Arc<Setting>,
    entries: Vec<Entry>,
}

struct Entry {
    text: Arc<Text>,
    place: Place,
    mode: u32,
    /// `None` before its first render in this run.
    used: Option<BTreeSet<Dependency>>,
    /// The count of `used`.
    lookups: Lookups,
    /// What its file holds.
    written: Option<Rendered>,
    /// Its task was started by an earlier agent, and this one has yet to render it.
    is_inherited: bool,
    _source_charge: Charge,
    output_charge: Charge,
}

/// What a file is to hold.
struct Content {
    bytes: Vec<u8>,
    /// So that few large ones are in memory, or in line for the disk.
    turn: SlowTurn,
}

enum Draft {
    Ready(Content, Rendered),
    /// For each thing that it lacks: words for it, and whether it is known not to exist.
    Waiting(Vec<(String, bool)>),
}

fn failure(spec: &job::Template, why: impl std::fmt::Display) -> Failure {
    Failure::permanent(TaskEventType::Template, format!("Template {:?} failed: {why}", spec.dest_path))
}

impl TaskTemplates {
    /// Reads and parses them.
    pub async fn load(cx: &TaskCx<'_>, renderer: &Arc<Renderer>, env: &Env) -> Result<Box<Self>, Failure> {
        let (state, number) = (cx.state(), cx.number);
        let setting = Arc::new(Setting::new(cx, renderer.clone(), env.clone()));
        let mut entries = Vec::new();
        for (position, spec) in state.plan.task(number).templates.iter().enumerate() {
            let written = state.task(number).rendered.get(&position).copied();
            let entry = Entry::load(&state.plan, number, position, &setting, written);
            entries.push(entry.await.map_err(|error| failure(spec, error))?);
        }
        Ok(Box::new(Self { cell: cx.cell.clone(), plan: state.plan.clone(), number, setting, entries }))
    }

    fn spec(&self, position: usize) -> &job::Template {
        &self.plan.task(self.number).templates[position]
    }

    /// For a task that runs already: where the record of a file is lost, the file itself is what it was shown.
    pub async fn recall(&mut self) {
        for entry in &mut self.entries {
            entry.is_inherited = true;
            if entry.written.is_none() {
                let place = entry.place.clone();
                let found = self.setting.run(move |budget| storage::found_in(&place, budget)).await;
                entry.written = found.ok().map(|(rendered, _)| rendered);
            }
        }
    }

    /// Puts every file in place before a start, waiting for data where a template has never had it.
    pub async fn render_all(&mut self, feeds: &mut Feeds) -> Result<(), Failure> {
        let anew = self.plan.task(self.number).restart_policy.render_templates;
        let mut pending: Vec<usize> = (0..self.entries.len()).collect();
        let (began, mut told) = (Instant::now(), String::new());
        loop {
            let (mut lacking, mut still_pending) = (BTreeSet::new(), Vec::new());
            for position in pending {
                let place = self.entries[position].place.clone();
                let mut kept = self.entries[position].written.filter(|_| !anew);
                if kept.is_some() && self.cell.disk.run(move || place.root()?.locate(&place.path)).await.is_err() {
                    kept = None;
                }
                if kept.is_some() && self.spec(position).once {
                    continue;
                }
                match self.draft(position, feeds).await.map_err(|error| failure(self.spec(position), error))? {
                    Draft::Ready(_, rendered) if kept.is_some_and(|kept| !kept.differs(rendered)) => {}
                    Draft::Ready(text, rendered) => self.write(position, text, rendered).await?,
                    // The file of the last run will do: a restart must not hang on a server that is away.
                    Draft::Waiting(_) if kept.is_some() => {}
                    Draft::Waiting(missing) => {
                        lacking.extend(missing);
                        still_pending.push(position);
                    }
                }
            }
            self.subscribe(feeds);
            pending = still_pending;
            if pending.is_empty() {
                self.cell.update(|state| self.save(state));
                return Ok(());
            }
            let is_overdue = began.elapsed() >= PATIENCE;
            let named: Vec<_> =
                lacking.into_iter().filter(|(_, absent)| *absent || is_overdue).map(|(words, _)| words).collect();
            let message = format!("Waiting for {}", named.join("; "));
            if !named.is_empty() && message != told {
                self.cell.update(|state| state.task_mut(self.number).note(TaskEventType::Template, &message));
                told = message;
            }
            self.pause(feeds, (!is_overdue).then(|| began + PATIENCE)).await;
        }
    }

    /// What the templates with `env = true` add to the task's environment.
    pub async fn variables(&self) -> Result<Labels, Failure> {
        let (mut variables, mut room) = (Labels::new(), MAX_ENV_BYTES);
        for (position, entry) in self.entries.iter().enumerate().filter(|(position, _)| self.spec(*position).envvars) {
            let (place, known) = (entry.place.clone(), variables.len());
            let reading = self.setting.run(move |budget| read_variables(&place, room, known, budget));
            let ((read, bytes), _turn) = reading.await.map_err(|error| failure(self.spec(position), error))?;
            variables.extend(read);
            room -= bytes;
        }
        Ok(variables)
    }

    async fn draft(&mut self, position: usize, feeds: &mut Feeds) -> io::Result<Draft> {
        let text = self.entries[position].text.clone();
        let world = World::new(self.setting.clone(), feeds, self.spec(position).change_mode);
        let drafting = self.setting.run(move |budget| {
            let rendering = text.parse(budget)?.render_within(&world, budget).map_err(template_error)?;
            let draft = match rendering.output {
                Output::Ready(bytes) => {
                    let rendered = Rendered { data: world.digest(&rendering.used, budget)?, text: digest(&bytes) };
                    Draft::Ready(Content { bytes, turn: None }, rendered)
                }
                Output::Waiting(missing) => Draft::Waiting(missing.iter().map(|one| world.explain(one)).collect()),
            };
            Ok((draft, rendering.used))
        });
        let ((mut draft, mut used), turn) = drafting.await?;
        let entry = &mut self.entries[position];
        match &mut draft {
            Draft::Ready(content, _) => {
                entry.output_charge.set(content.bytes.len()).map_err(over_limit)?;
                content.turn = turn;
            }
            // While it waits it may not have got as far as what it read before, and will want that again.
            Draft::Waiting(_) => used.extend(entry.used.take().into_iter().flatten()),
        }
        entry.lookups = Lookups::of(&used, &self.setting);
        entry.used = Some(used);
        feeds.reserve(&self.setting, self.lookups()).map_err(over_limit)?;
        self.entries[position].is_inherited &= matches!(draft, Draft::Waiting(_));
        Ok(draft)
    }

    async fn write(&mut self, position: usize, text: Content, rendered: Rendered) -> Result<(), Failure> {
        let written = self.write_file(position, text).await;
        written.map_err(|error| failure(self.spec(position), format!("cannot write it: {error}")))?;
        self.entries[position].written = Some(rendered);
        Ok(())
    }

    /// Records that the task has been shown the files as they are.
    fn save(&self, state: &mut crate::alloc::AllocState) {
        let written = self.entries.iter().enumerate().filter_map(|(position, entry)| Some((position, entry.written?)));
        state.task_mut(self.number).rendered = written.collect();
    }

    /// Whether its file can still change in this run.
    fn is_followed(&self, position: usize) -> bool {
        let entry = &self.entries[position];
        entry.written.is_none() || !(self.spec(position).once || entry.used.as_ref().is_some_and(BTreeSet::is_empty))
    }

    fn dependencies(&self) -> impl Iterator<Item = &Dependency> {
        let followed = self.entries.iter().enumerate().filter(|(position, _)| self.is_followed(*position));
        followed.flat_map(|(_, entry)| entry.used.iter().flatten())
    }

    fn subscribe(&self, feeds: &mut Feeds) {
        let wanted = self.dependencies().filter_map(|dependency| self.setting.source_of(dependency));
        feeds.keep(&self.setting, wanted.collect(), self.lookups());
        crate::restarts::note_upstreams(&self.cell, self.number, self.upstreams());
    }

    /// Something that two templates read counts twice.
    fn lookups(&self) -> Lookups {
        self.entries.iter().fold(Lookups::default(), |sum, entry| sum + entry.lookups)
    }

    /// Waits for new data, or until `due`.
    async fn pause(&self, feeds: &Feeds, due: Option<Instant>) {
        let reads_files = self.dependencies().any(|dependency| matches!(dependency, Dependency::File { .. }));
        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        let left = left.into_iter().chain(reads_files.then_some(FILE_INTERVAL)).min();
        // Cancel-safe: a change is remembered until it is taken.
        tokio::select! {
            () = feeds.changed() => {}
            () = sleep(left.unwrap_or_default()), if left.is_some() => {}
        }
    }
}

impl Rendered {
    fn differs(self, other: Self) -> bool {
        self.data != other.data && self.text != other.text
    }
}

impl Entry {
    async fn load(
        plan: &Arc<Plan>,
        number: usize,
        position: usize,
        setting: &Arc<Setting>,
        written: Option<Rendered>,
    ) -> io::Result<Self> {
        let (own_plan, own_setting) = (plan.clone(), setting.clone());
        let loading = setting.run(move |budget| Text::load(own_plan.clone(), number, position, &own_setting, budget));
        let (text, _turn) = loading.await?;
        let (spec, renderer) = (&plan.task(number).templates[position], &setting.renderer);
        let mode = match spec.perms.as_str() {
            "" => 0o644,
            perms => {
                u32::from_str_radix(perms, 8).map_err(|_| io::Error::other(format!("perms {perms:?} is not octal")))?
            }
        };
        Ok(Self {
            place: setting.place(&setting.env.expand(&spec.dest_path))?,
            mode,
            used: None,
            lookups: Lookups::default(),
            written,
            is_inherited: false,
            _source_charge: renderer.data.charge(plan.id, &setting.namespace, text.own_bytes()).map_err(over_limit)?,
            output_charge: renderer.output.open(plan.id, &setting.namespace),
            text: Arc::new(text),
        })
    }
}

/// The variables of one `env` file and its size, if it has at most `room` bytes and they fit beside `known` others.
fn read_variables(place: &Place, room: u64, known: usize, budget: &mut Budget) -> io::Result<(Labels, u64)> {
    let too_much = || {
        over_limit(format!(
            "a task's templates with env = true may hold {} MiB and {MAX_ENV_VARIABLES} variables together",
            MAX_ENV_BYTES >> 20
        ))
    };
    let bytes = match text::read(place, room, budget) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(too_much()),
        read => read?,
    };
    budget.spend(bytes.len() * ENV_PARSE_COST).map_err(over_limit)?;
    let variables = parse_env_file(&bytes).map_err(io::Error::other)?;
    if known + variables.len() > MAX_ENV_VARIABLES { Err(too_much()) } else { Ok((variables, bytes.len() as u64)) }
}

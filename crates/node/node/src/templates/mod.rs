//! Renders a task's templates, and keeps them up to date while it runs.
//!
//! Invariant: a change mode is applied only when both the data and the text of a template differ from what the task
//! last received. That is saved, so neither a new agent nor a template that prints the time causes a restart.

mod changes;
mod consul;
mod mounted;
mod renderer;
mod snapshot;
mod storage;
mod subscriptions;
mod text;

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

pub(crate) use self::renderer::Renderer;
use self::renderer::SlowTurn;
use self::snapshot::{DataSnapshot, RenderContext};
pub(crate) use self::subscriptions::DataSubscriptions;
use self::subscriptions::Lookups;
use self::text::{TemplateSource, over_limit, template_error};
use crate::alloc::{AllocCell, Assignment};
use crate::env::Env;
use crate::files::TaskPath;
use crate::provision::{Failure, TaskCx};

/// For all of a task's templates with `env = true`.
const MAX_ENV_BYTES: u64 = 4 << 20;
const MAX_ENV_VARIABLES: usize = 50_000;
/// The budget cost of each byte of such a file.
const ENV_PARSE_COST: usize = 32;
/// How long a first answer may take before the task gets an event that it is waiting.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(2);
/// How often the files that templates read are polled.
const FILE_INTERVAL: Duration = Duration::from_secs(2);

type Digest = [u8; 16];

fn digest(bytes: &[u8]) -> Digest {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().first_chunk().copied().unwrap_or_default()
}

/// The digests of a template's input data and of its output.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rendered {
    data: Digest,
    text: Digest,
}

/// The templates of one run of a task.
pub(crate) struct TaskTemplates {
    cell: Arc<AllocCell>,
    assignment: Arc<Assignment>,
    number: usize,
    context: Arc<RenderContext>,
    entries: Vec<Entry>,
}

struct Entry {
    text: Arc<TemplateSource>,
    task_path: TaskPath,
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

/// The output of a render.
struct Content {
    bytes: Vec<u8>,
    /// Held so that few large outputs are in memory, or queued for the disk.
    turn: SlowTurn,
}

enum RenderOutcome {
    Ready(Content, Rendered),
    /// For each missing dependency: a description, and whether it is known not to exist.
    Waiting(Vec<(String, bool)>),
}

fn failure(spec: &job::Template, why: impl std::fmt::Display) -> Failure {
    Failure::permanent(TaskEventType::Template, format!("Template {:?} failed: {why}", spec.dest_path))
}

impl TaskTemplates {
    /// Reads and parses them.
    pub async fn load(cx: &TaskCx<'_>, renderer: &Arc<Renderer>, env: &Env) -> Result<Box<Self>, Failure> {
        let (state, number) = (cx.state(), cx.number);
        let context = Arc::new(RenderContext::new(cx, renderer.clone(), env.clone()));
        let mut entries = Vec::new();
        for (position, spec) in state.assignment.task(number).templates.iter().enumerate() {
            let written = state.task(number).rendered.get(&position).copied();
            let entry = Entry::load(&state.assignment, number, position, &context, written);
            entries.push(entry.await.map_err(|error| failure(spec, error))?);
        }
        Ok(Box::new(Self { cell: cx.cell.clone(), assignment: state.assignment.clone(), number, context, entries }))
    }

    fn spec(&self, position: usize) -> &job::Template {
        &self.assignment.task(self.number).templates[position]
    }

    /// For a task that is already running. If the record of a file is lost, the file on disk counts as what the task
    /// last received.
    pub async fn adopt(&mut self) {
        for entry in &mut self.entries {
            entry.is_inherited = true;
            if entry.written.is_none() {
                let task_path = entry.task_path.clone();
                let found = self.context.run(move |budget| storage::rendered_from_file(&task_path, budget)).await;
                entry.written = found.ok().map(|(rendered, _)| rendered);
            }
        }
    }

    /// Puts every file in place before a start, waiting for data where a template has never had it.
    pub async fn render_all(&mut self, subscriptions: &mut DataSubscriptions) -> Result<(), Failure> {
        let always_render = self.assignment.task(self.number).restart_policy.render_templates;
        let mut pending: Vec<usize> = (0..self.entries.len()).collect();
        let (began, mut last_message) = (Instant::now(), String::new());
        loop {
            let (mut all_missing, mut still_pending) = (BTreeSet::new(), Vec::new());
            for position in pending {
                let task_path = self.entries[position].task_path.clone();
                let mut kept = self.entries[position].written.filter(|_| !always_render);
                if kept.is_some()
                    && self.cell.disk.run(move || task_path.root()?.locate(&task_path.relative)).await.is_err()
                {
                    kept = None;
                }
                if kept.is_some() && self.spec(position).once {
                    continue;
                }
                match self.render(position, subscriptions).await.map_err(|error| failure(self.spec(position), error))? {
                    RenderOutcome::Ready(_, rendered) if kept.is_some_and(|kept| !kept.differs(rendered)) => {}
                    RenderOutcome::Ready(text, rendered) => self.write(position, text, rendered).await?,
                    // Keep the file of the last run: a restart must not wait for an unreachable server.
                    RenderOutcome::Waiting(_) if kept.is_some() => {}
                    RenderOutcome::Waiting(missing) => {
                        all_missing.extend(missing);
                        still_pending.push(position);
                    }
                }
            }
            self.subscribe(subscriptions);
            pending = still_pending;
            if pending.is_empty() {
                self.cell.update(|state| self.save(state));
                return Ok(());
            }
            let is_overdue = began.elapsed() >= FIRST_ANSWER_WAIT;
            let named: Vec<_> = all_missing
                .into_iter()
                .filter(|(_, absent)| *absent || is_overdue)
                .map(|(description, _)| description)
                .collect();
            let message = format!("Waiting for {}", named.join("; "));
            if !named.is_empty() && message != last_message {
                self.cell.update(|state| state.task_mut(self.number).note(TaskEventType::Template, &message));
                last_message = message;
            }
            self.pause(subscriptions, (!is_overdue).then(|| began + FIRST_ANSWER_WAIT)).await;
        }
    }

    /// What the templates with `env = true` add to the task's environment.
    pub async fn variables(&self) -> Result<Labels, Failure> {
        let (mut variables, mut room) = (Labels::new(), MAX_ENV_BYTES);
        for (position, entry) in self.entries.iter().enumerate().filter(|(position, _)| self.spec(*position).envvars) {
            let (task_path, known) = (entry.task_path.clone(), variables.len());
            let reading = self.context.run(move |budget| read_variables(&task_path, room, known, budget));
            let ((read, bytes), _turn) = reading.await.map_err(|error| failure(self.spec(position), error))?;
            variables.extend(read);
            room -= bytes;
        }
        Ok(variables)
    }

    async fn render(&mut self, position: usize, subscriptions: &mut DataSubscriptions) -> io::Result<RenderOutcome> {
        let text = self.entries[position].text.clone();
        let snapshot = DataSnapshot::new(self.context.clone(), subscriptions, self.spec(position).change_mode);
        let running = self.context.run(move |budget| {
            let rendering = text.parse(budget)?.render_within(&snapshot, budget).map_err(template_error)?;
            let outcome = match rendering.output {
                Output::Ready(bytes) => {
                    let rendered = Rendered { data: snapshot.digest(&rendering.used, budget)?, text: digest(&bytes) };
                    RenderOutcome::Ready(Content { bytes, turn: None }, rendered)
                }
                Output::Waiting(missing) => {
                    RenderOutcome::Waiting(missing.iter().map(|one| snapshot.explain(one)).collect())
                }
            };
            Ok((outcome, rendering.used))
        });
        let ((mut outcome, mut used), turn) = running.await?;
        let entry = &mut self.entries[position];
        match &mut outcome {
            RenderOutcome::Ready(content, _) => {
                entry.output_charge.set(content.bytes.len()).map_err(over_limit)?;
                content.turn = turn;
            }
            // A render that waits may stop before dependencies that it read earlier and will need again, so keep those.
            RenderOutcome::Waiting(_) => used.extend(entry.used.take().into_iter().flatten()),
        }
        entry.lookups = Lookups::of(&used, &self.context);
        entry.used = Some(used);
        subscriptions.reserve(&self.context, self.lookups()).map_err(over_limit)?;
        self.entries[position].is_inherited &= matches!(outcome, RenderOutcome::Waiting(_));
        Ok(outcome)
    }

    async fn write(&mut self, position: usize, text: Content, rendered: Rendered) -> Result<(), Failure> {
        let written = self.write_file(position, text).await;
        written.map_err(|error| failure(self.spec(position), format!("cannot write it: {error}")))?;
        self.entries[position].written = Some(rendered);
        Ok(())
    }

    /// Records that the task has received the current files.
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

    fn subscribe(&self, subscriptions: &mut DataSubscriptions) {
        let wanted = self.dependencies().filter_map(|dependency| self.context.source_of(dependency));
        subscriptions.keep(&self.context, wanted.collect(), self.lookups());
        crate::restarts::note_upstreams(&self.cell, self.number, self.upstreams());
    }

    /// Something that two templates read counts twice.
    fn lookups(&self) -> Lookups {
        self.entries.iter().fold(Lookups::default(), |sum, entry| sum + entry.lookups)
    }

    /// Waits for new data, or until `due`.
    async fn pause(&self, subscriptions: &DataSubscriptions, due: Option<Instant>) {
        let reads_files = self.dependencies().any(|dependency| matches!(dependency, Dependency::File { .. }));
        let left = due.map(|due| due.saturating_duration_since(Instant::now()));
        let left = left.into_iter().chain(reads_files.then_some(FILE_INTERVAL)).min();
        // Cancel-safe: a change is remembered until it is taken.
        tokio::select! {
            () = subscriptions.changed() => {}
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
        assignment: &Arc<Assignment>,
        number: usize,
        position: usize,
        context: &Arc<RenderContext>,
        written: Option<Rendered>,
    ) -> io::Result<Self> {
        let (own_assignment, own_context) = (assignment.clone(), context.clone());
        let loading = context
            .run(move |budget| TemplateSource::load(own_assignment.clone(), number, position, &own_context, budget));
        let (text, _turn) = loading.await?;
        let (spec, renderer) = (&assignment.task(number).templates[position], &context.renderer);
        let mode = match spec.perms.as_str() {
            "" => 0o644,
            perms => {
                u32::from_str_radix(perms, 8).map_err(|_| io::Error::other(format!("perms {perms:?} is not octal")))?
            }
        };
        Ok(Self {
            task_path: context.task_path(&context.env.expand(&spec.dest_path))?,
            mode,
            used: None,
            lookups: Lookups::default(),
            written,
            is_inherited: false,
            _source_charge: renderer
                .data
                .charge(assignment.id, &context.namespace, text.own_bytes())
                .map_err(over_limit)?,
            output_charge: renderer.output.open(assignment.id, &context.namespace),
            text: Arc::new(text),
        })
    }
}

/// The variables of one `env` file and its size, if it has at most `room` bytes and they fit beside `known` others.
fn read_variables(task_path: &TaskPath, room: u64, known: usize, budget: &mut Budget) -> io::Result<(Labels, u64)> {
    let too_much = || {
        over_limit(format!(
            "a task's templates with env = true may hold {} MiB and {MAX_ENV_VARIABLES} variables together",
            MAX_ENV_BYTES >> 20
        ))
    };
    let bytes = match text::read(task_path, room, budget) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(too_much()),
        read => read?,
    };
    budget.spend(bytes.len() * ENV_PARSE_COST).map_err(over_limit)?;
    let variables = parse_env_file(&bytes).map_err(io::Error::other)?;
    if known + variables.len() > MAX_ENV_VARIABLES { Err(too_much()) } else { Ok((variables, bytes.len() as u64)) }
}

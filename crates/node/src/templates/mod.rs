//! Renders a task's templates, and keeps them true while it runs.
//!
//! Invariant: a task is disturbed only when both the data and the text of a template differ from what it was last
//! shown. That is saved, so neither a new agent nor a template that prints the time causes a restart.

mod changes;
mod consul;
mod feeds;
mod storage;
mod world;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tarpan_model::Labels;
use tarpan_model::job;
use tarpan_model::task_state::TaskEventType;
use tarpan_template::{Delimiters, Dependency, Output, Template, parse_env_file};
use tokio::time::{Instant, sleep};

pub(crate) use self::feeds::Feeds;
use self::world::{Setting, World};
use crate::agent::Node;
use crate::alloc::{Cell, Plan};
use crate::env::Env;
use crate::files::Place;
use crate::task::Failure;

/// The most that is read of a template's source, of an `env` file, or by the `file` function.
const MAX_FILE_BYTES: u64 = 16 << 20;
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
pub(crate) struct Templates {
    node: Arc<Node>,
    cell: Arc<Cell>,
    plan: Arc<Plan>,
    number: usize,
    setting: Arc<Setting>,
    entries: Vec<Entry>,
}

struct Entry {
    template: Template,
    place: Place,
    mode: u32,
    /// `None` before its first render in this run.
    used: Option<BTreeSet<Dependency>>,
    /// What its file holds.
    written: Option<Rendered>,
}

enum Draft {
    Ready(Vec<u8>, Rendered),
    /// For each thing that it lacks: words for it, and whether it is known not to exist.
    Waiting(Vec<(String, bool)>),
}

fn failure(spec: &job::Template, why: impl std::fmt::Display) -> Failure {
    Failure::lasting(TaskEventType::Template, format!("Template {:?} failed: {why}", spec.dest_path))
}

impl Templates {
    /// Reads and parses them. `None` if the task has none.
    pub async fn load(
        node: &Arc<Node>,
        cell: &Arc<Cell>,
        number: usize,
        env: &Env,
    ) -> Result<Option<Box<Self>>, Failure> {
        let state = cell.state();
        let task = state.plan.task(number);
        if task.templates.is_empty() {
            return Ok(None);
        }
        let setting = Arc::new(Setting::new(node, cell, task, env.clone()));
        let mut entries = Vec::new();
        for (position, spec) in task.templates.iter().enumerate() {
            let (own, setting) = (spec.clone(), setting.clone());
            let written = state.task(number).rendered.get(&position).copied();
            let entry = node.disk.run(move || Entry::load(&own, &setting, written));
            entries.push(entry.await.map_err(|error| failure(spec, error))?);
        }
        Ok(Some(Box::new(Self {
            node: node.clone(),
            cell: cell.clone(),
            plan: state.plan.clone(),
            number,
            setting,
            entries,
        })))
    }

    fn spec(&self, position: usize) -> &job::Template {
        &self.plan.task(self.number).templates[position]
    }

    /// For a task that runs already: where the record of a file is lost, the file itself is what it was shown.
    pub async fn recall(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| entry.written.is_none()) {
            let place = entry.place.clone();
            entry.written = self.node.disk.run(move || Ok(storage::found_in(&place))).await.ok().flatten();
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
                let exists = self.node.disk.run(move || place.root()?.locate(&place.path)).await.is_ok();
                let kept = self.entries[position].written.filter(|_| exists && !anew);
                if kept.is_some() && self.spec(position).once {
                    continue;
                }
                match self.draft(position, feeds).await? {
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
        let mut variables = Labels::new();
        for (position, entry) in self.entries.iter().enumerate().filter(|(position, _)| self.spec(*position).envvars) {
            let place = entry.place.clone();
            let read =
                self.node.disk.run(move || parse_env_file(&place.read(MAX_FILE_BYTES)?).map_err(io::Error::other));
            variables.extend(read.await.map_err(|error| failure(self.spec(position), error))?);
        }
        Ok(variables)
    }

    async fn draft(&mut self, position: usize, feeds: &Feeds) -> Result<Draft, Failure> {
        let template = self.entries[position].template.clone();
        let world = World::new(self.setting.clone(), feeds, self.spec(position).change_mode);
        let drafting = self.node.disk.run(move || {
            let rendering = template.render(&world).map_err(io::Error::other)?;
            let draft = match rendering.output {
                Output::Ready(text) => {
                    let rendered = Rendered { data: world.digest(&rendering.used), text: digest(&text) };
                    Draft::Ready(text, rendered)
                }
                Output::Waiting(missing) => Draft::Waiting(missing.iter().map(|one| world.explain(one)).collect()),
            };
            Ok((draft, rendering.used))
        });
        let (draft, used) = drafting.await.map_err(|error| failure(self.spec(position), error))?;
        // While it waits it may not have got as far as what it read before, and will want that again.
        let entry = &mut self.entries[position];
        let earlier = entry.used.take().filter(|_| matches!(draft, Draft::Waiting(_)));
        entry.used = Some(earlier.into_iter().flatten().chain(used).collect());
        Ok(draft)
    }

    async fn write(&mut self, position: usize, text: Vec<u8>, rendered: Rendered) -> Result<(), Failure> {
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
        feeds.keep(&self.node, self.cell.id, &self.cell.state().plan.task(self.number).name, wanted.collect());
        crate::restarts::note_upstreams(&self.cell, self.number, self.upstreams());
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
    fn load(spec: &job::Template, setting: &Setting, written: Option<Rendered>) -> io::Result<Self> {
        let place = |path: &str| setting.place(&setting.env.expand(path));
        let text = match spec.source_path.as_str() {
            "" => spec.embedded_tmpl.clone(),
            source => {
                let read = place(source)
                    .and_then(|place| String::from_utf8(place.read(MAX_FILE_BYTES)?).map_err(io::Error::other));
                read.map_err(|error| io::Error::other(format!("cannot read its source {source:?}: {error}")))?
            }
        };
        let template =
            Template::parse(&text, Delimiters::new(&spec.left_delim, &spec.right_delim)).map_err(io::Error::other)?;
        if let Some(name) = setting.node.config().template_function_denylist.iter().find(|name| template.calls(name)) {
            return Err(io::Error::other(format!("this node does not allow the function {name} (function_denylist)")));
        }
        let mode = match spec.perms.as_str() {
            "" => 0o644,
            perms => {
                u32::from_str_radix(perms, 8).map_err(|_| io::Error::other(format!("perms {perms:?} is not octal")))?
            }
        };
        let template = template.error_on_missing_key(spec.err_missing_key);
        Ok(Self { template, place: place(&spec.dest_path)?, mode, used: None, written })
    }
}

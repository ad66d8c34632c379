//! Runs one bundle in one environment, through its queues.
//!
//! Invariants: a converge compares what is wanted with what is stored, so it can be cut off and begun again anywhere. A
//! task that waits for another waits on [`State`], never on what a queue holds. Locks are taken in the order: a module's
//! turn, a turn to run, one to compute, the commit lock, the state, a watch, the queues.

mod bindings;
mod commit;
mod converge;
mod error;
mod follow;
mod hook_run;
mod module;
mod report;
pub mod service;
mod startup;
mod state;
mod task;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tarpan_bundle::{Bundle, Owner, Part, UnknownModule};
use tarpan_control::{Control, ScopedStore};
use tarpan_files::run_blocking;
use tarpan_kit::{Backoff, CancellationToken, Supervisor, queues::Task as _, supervisor::ShuttingDown};
use tarpan_model::{
    Index, addon,
    id::{ModuleName, Namespace},
};
use tarpan_state::Command;
use tarpan_store::SubmitError;
use tarpan_text::error_chain;

pub use self::error::{DrainError, EngineError};
use self::{
    error::TaskError,
    service::{MAIN, QueueService},
    state::State,
    task::{Outcome, Task, Turn},
};
use crate::{Panicked, Settings, hook::process::Runner, log::Log, stored};

/// How many looks of watches, or preparations of a hook's files, one environment has under way. Each takes a thread,
/// memory for its objects and perhaps a process for jq.
const MOST_COMPUTING: usize = 2;
/// How many hooks of one environment run at once, well above the parallel queues.
const MOST_RUNNING: usize = 64;

pub struct Engine {
    pub bundle: Arc<Bundle>,
    /// Of the stored bundle that this one was read from.
    pub files_index: Index,
    scope: Arc<ScopedStore>,
    control: Control,
    settings: Arc<Settings>,
    runner: Runner,
    log: Arc<Log>,
    state: Mutex<State>,
    service: QueueService,
    /// The workers of watches and schedules, by number.
    bindings: Supervisor<u64>,
    bindings_started: AtomicU64,
    /// Held while a part runs, so that its hooks in `main` do not run beside its run in a parallel queue.
    turns: BTreeMap<Owner, tokio::sync::Mutex<()>>,
    /// Held from reading the stored configuration until the state has taken in what was written.
    committing: tokio::sync::Mutex<()>,
    computing: tokio::sync::Semaphore,
    running: tokio::sync::Semaphore,
    watched_bytes: Arc<AtomicUsize>,
    stopping: CancellationToken,
}

impl Engine {
    pub async fn load(
        stored: Arc<addon::Bundle>,
        scope: Arc<ScopedStore>,
        control: Control,
        settings: Arc<Settings>,
        log: Arc<Log>,
        cancel: &CancellationToken,
    ) -> Result<Arc<Self>, EngineError> {
        let (namespace, files) = (scope.environment().clone(), stored.files.clone());
        let bundle = Arc::new(run_blocking(move || Bundle::read(files)).await.map_err(Panicked)??);
        let (config, config_index) = stored::read_config(&control, &scope.snapshot(), &namespace)?;
        let runner =
            Runner::unpack(stored.files.clone(), scope.clone(), settings.clone(), control.clone(), log.clone()).await?;
        let name = format!("add-ons of {namespace}");
        Ok(Arc::new(Self {
            state: State::new(&bundle, config, config_index).into(),
            turns: bundle.parts().map(|part| (part.owner.clone(), Default::default())).collect(),
            bindings: Supervisor::builder(&name)
                .backoff(Backoff::new(Duration::from_secs(5), Duration::from_secs(120)))
                .build(),
            service: QueueService::new(name),
            bindings_started: AtomicU64::new(0),
            committing: Default::default(),
            computing: tokio::sync::Semaphore::new(MOST_COMPUTING),
            running: tokio::sync::Semaphore::new(MOST_RUNNING),
            watched_bytes: Arc::default(),
            stopping: cancel.child_token(),
            files_index: stored.files_index,
            bundle,
            scope,
            control,
            settings,
            runner,
            log,
        }))
    }

    /// Queues the first converge.
    pub fn start(self: &Arc<Self>) -> Result<(), ShuttingDown> {
        let mut state = self.state.lock();
        state.removing = self.is_to_be_removed(&self.scope.snapshot());
        self.open(MAIN)?;
        [Task::GlobalStartup, Task::Converge].into_iter().for_each(|task| self.append_to_main(task));
        Ok(())
    }

    /// Returns when no hook runs any more.
    pub async fn stop(&self) {
        self.stopping.cancel();
        if let Err(error) = self.service.queues.shutdown().await.and(self.bindings.shutdown().await) {
            tracing::warn!(environment = %self.namespace(), %error, "add-on tasks had to be abandoned");
        }
    }

    fn namespace(&self) -> &Namespace {
        self.scope.environment()
    }

    fn open(self: &Arc<Self>, queue: &str) -> Result<(), ShuttingDown> {
        let engine = Arc::downgrade(self);
        let handler = move |turn| {
            let engine = engine.upgrade();
            async move {
                match engine {
                    Some(engine) => engine.handle(turn).await,
                    None => Outcome::fail("the add-ons have stopped"),
                }
            }
        };
        self.service.create_and_start(queue, handler)
    }

    async fn handle(self: &Arc<Self>, turn: Turn) -> Outcome {
        let result = match &turn.task {
            Task::GlobalStartup => self.start_global(&turn).await,
            Task::Converge => self.converge(&turn).await,
            Task::EnsureCrds(module) => self.ensure_crds(module, &turn).await,
            Task::Run { module, .. } => self.run_module(module, &turn).await,
            Task::ParallelRun(modules) => self.deal(modules),
            Task::Delete(module) => self.delete_module(module, &turn).await,
            Task::Purge(module) => self.purge(module).await,
            Task::Hook(run) => self.run_hook_task(run, &turn).await,
        };
        result.unwrap_or_else(|error| {
            if !turn.cancel.is_cancelled() {
                self.note_failure(&turn.task, &error);
            }
            Outcome::fail(error_chain(&error))
        })
    }

    fn note_failure(&self, task: &Task, error: &TaskError) {
        let (owner, error) = (task.owner(), error_chain(error));
        tracing::warn!(environment = %self.namespace(), module = %owner, task = task.name(), ?error, "an add-on task failed");
        self.log.write(&owner, "", &format!("{} failed: {error}", task.name()));
        let holds_up_converge = match task {
            Task::Hook(run) => run.is_awaited(),
            other => matches!(other, Task::Run { .. } | Task::Delete(_) | Task::EnsureCrds(_)),
        };
        if let Some(part) = self.bundle.modules.iter().find(|part| holds_up_converge && part.owner == owner) {
            let mut state = self.state.lock();
            state.unit_mut(part).stuck = true;
            self.nudge(&mut state);
        }
    }

    /// The outcome of a task that has nothing to do until the state changes. Others pass it in the meantime.
    fn sleep(state: &mut State, task: &Task) -> Outcome {
        state.sleepers.extend(task.lane());
        Outcome::repeat().with_delay(Duration::MAX)
    }

    /// Lets the sleeping tasks look at the state again.
    fn nudge(&self, state: &mut State) {
        let lanes = std::mem::take(&mut state.sleepers);
        if !lanes.is_empty() {
            self.service
                .queues
                .wake(|entry| entry.error.is_none() && entry.task.lane().is_some_and(|lane| lanes.contains(&lane)));
        }
    }

    /// Has a part's failed tasks try again at once.
    fn retry(&self, owner: &Owner) {
        self.service.queues.wake(|entry| entry.error.is_some() && entry.task.owner() == *owner);
    }

    fn append_to_main(&self, task: Task) {
        let owner = task.owner();
        if let Err(error) = self.service.append_to_main(task) {
            self.log.write(&owner, "", &format!("a task was lost: {error}"));
        }
    }

    fn part(&self, module: &ModuleName) -> Result<&Arc<Part>, UnknownModule> {
        self.bundle.module(module)
    }

    async fn take_turn(&self, part: &Part, turn: &Turn) -> Result<tokio::sync::MutexGuard<'_, ()>, TaskError> {
        turn.cancel.run_until_cancelled(self.turns[&part.owner].lock()).await.ok_or(TaskError::Cancelled)
    }

    async fn submit<C: Command>(&self, command: C) -> Result<C::Output, SubmitError> {
        Ok(self.scope.submit(command).await?.output)
    }
}

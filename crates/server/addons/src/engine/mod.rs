//! Runs one bundle in one environment, through its queues.
//!
//! Invariants: a converge compares what is wanted with what is stored, so it can be interrupted and restarted anywhere.
//! A task that waits for another waits on [`EngineState`], never on what a queue holds. Locks are taken in the order: a
//! component's lock, a run permit, a compute permit, the commit lock, the state, a watch, the queues.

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
use tarpan_bundle::{Bundle, Component, Owner, UnknownModule};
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
    state::EngineState,
    task::{AddonTask, Outcome, Turn},
};
use crate::{AddonSettings, Panicked, hook::process::HookRunner, log::HookLog, stored};

/// How many catch-ups of watches, or preparations of a hook's files, one environment has under way. Each takes a
/// thread, memory for its objects and perhaps a process for jq.
const MAX_COMPUTATIONS: usize = 2;
/// How many hooks of one environment run at once, well above the parallel queues.
const MAX_RUNNING_HOOKS: usize = 64;

pub struct Engine {
    pub bundle: Arc<Bundle>,
    /// The index of the stored bundle that this one was read from.
    pub files_index: Index,
    scope: Arc<ScopedStore>,
    control: Control,
    settings: Arc<AddonSettings>,
    runner: HookRunner,
    log: Arc<HookLog>,
    state: Mutex<EngineState>,
    service: QueueService,
    /// The workers of watches and schedules, by number.
    bindings: Supervisor<u64>,
    bindings_started: AtomicU64,
    /// Held while a component runs, so that its hooks in `main` do not run beside its run in a parallel queue.
    component_locks: BTreeMap<Owner, tokio::sync::Mutex<()>>,
    /// Held from reading the stored configuration until the state has adopted what was written.
    commit_lock: tokio::sync::Mutex<()>,
    compute_permits: tokio::sync::Semaphore,
    run_permits: tokio::sync::Semaphore,
    watched_bytes: Arc<AtomicUsize>,
    stopping: CancellationToken,
}

impl Engine {
    pub async fn load(
        stored: Arc<addon::Bundle>,
        scope: Arc<ScopedStore>,
        control: Control,
        settings: Arc<AddonSettings>,
        log: Arc<HookLog>,
        cancel: &CancellationToken,
    ) -> Result<Arc<Self>, EngineError> {
        let (namespace, files) = (scope.environment().clone(), stored.files.clone());
        let bundle = Arc::new(run_blocking(move || Bundle::read(files)).await.map_err(Panicked)??);
        let (config, config_index) = stored::read_config(&control, &scope.snapshot(), &namespace)?;
        let runner =
            HookRunner::unpack(stored.files.clone(), scope.clone(), settings.clone(), control.clone(), log.clone())
                .await?;
        let name = format!("add-ons of {namespace}");
        Ok(Arc::new(Self {
            state: EngineState::new(&bundle, config, config_index).into(),
            component_locks: bundle
                .components()
                .map(|component| (component.owner.clone(), Default::default()))
                .collect(),
            bindings: Supervisor::builder(&name)
                .backoff(Backoff::new(Duration::from_secs(5), Duration::from_secs(120)))
                .build(),
            service: QueueService::new(name),
            bindings_started: AtomicU64::new(0),
            commit_lock: Default::default(),
            compute_permits: tokio::sync::Semaphore::new(MAX_COMPUTATIONS),
            run_permits: tokio::sync::Semaphore::new(MAX_RUNNING_HOOKS),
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
        self.open_queue(MAIN)?;
        [AddonTask::GlobalStartup, AddonTask::Converge].into_iter().for_each(|task| self.append_to_main(task));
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

    fn open_queue(self: &Arc<Self>, queue: &str) -> Result<(), ShuttingDown> {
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
            AddonTask::GlobalStartup => self.start_global(&turn).await,
            AddonTask::Converge => self.converge(&turn).await,
            AddonTask::EnsureCrds(module) => self.ensure_crds(module, &turn).await,
            AddonTask::Run { module, .. } => self.run_module(module, &turn).await,
            AddonTask::ParallelRun(modules) => self.dispatch_parallel(modules),
            AddonTask::Delete(module) => self.delete_module(module, &turn).await,
            AddonTask::Purge(module) => self.purge(module).await,
            AddonTask::Hook(run) => self.run_hook_task(run, &turn).await,
        };
        result.unwrap_or_else(|error| {
            if !turn.cancel.is_cancelled() {
                self.note_failure(&turn.task, &error);
            }
            Outcome::fail(error_chain(&error))
        })
    }

    fn note_failure(&self, task: &AddonTask, error: &TaskError) {
        let (owner, error) = (task.owner(), error_chain(error));
        let environment = self.namespace();
        tracing::warn!(%environment, module = %owner, task = task.name(), ?error, "an add-on task failed");
        self.log.write(&owner, "", &format!("{} failed: {error}", task.name()));
        let holds_up_converge = match task {
            AddonTask::Hook(run) => run.is_awaited(),
            other => matches!(other, AddonTask::Run { .. } | AddonTask::Delete(_) | AddonTask::EnsureCrds(_)),
        };
        if let Some(component) =
            self.bundle.modules.iter().find(|component| holds_up_converge && component.owner == owner)
        {
            let mut state = self.state.lock();
            state.runtime_mut(component).blocked = true;
            self.wake_sleepers(&mut state);
        }
    }

    /// The outcome of a task that has nothing to do until the state changes. Others pass it in the meantime.
    fn sleep_until_change(state: &mut EngineState, task: &AddonTask) -> Outcome {
        state.sleepers.extend(task.lane());
        Outcome::repeat().with_delay(Duration::MAX)
    }

    /// Wakes the sleeping tasks, which read the state again.
    fn wake_sleepers(&self, state: &mut EngineState) {
        let lanes = std::mem::take(&mut state.sleepers);
        if !lanes.is_empty() {
            self.service
                .queues
                .wake(|entry| entry.error.is_none() && entry.task.lane().is_some_and(|lane| lanes.contains(&lane)));
        }
    }

    /// Retries a component's failed tasks at once.
    fn retry(&self, owner: &Owner) {
        self.service.queues.wake(|entry| entry.error.is_some() && entry.task.owner() == *owner);
    }

    fn append_to_main(&self, task: AddonTask) {
        let owner = task.owner();
        if let Err(error) = self.service.append_to_main(task) {
            self.log.write(&owner, "", &format!("a task was lost: {error}"));
        }
    }

    fn component(&self, module: &ModuleName) -> Result<&Arc<Component>, UnknownModule> {
        self.bundle.module(module)
    }

    async fn lock_component(
        &self,
        component: &Component,
        turn: &Turn,
    ) -> Result<tokio::sync::MutexGuard<'_, ()>, TaskError> {
        turn.cancel.run_until_cancelled(self.component_locks[&component.owner].lock()).await.ok_or(TaskError::Cancelled)
    }

    async fn submit<C: Command>(&self, command: C) -> Result<C::Output, SubmitError> {
        Ok(self.scope.submit(command).await?.output)
    }
}

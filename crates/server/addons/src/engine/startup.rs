//! Starts a part's hooks: loads them, runs `onStartup`, and synchronizes their watches.
//!
//! Invariant: the stage moves on only after a step has succeeded, so a retry skips nothing and repeats nothing.

use std::sync::Arc;

use tarpan_bundle::Part;
use tarpan_kit::CancellationToken;
use tarpan_state::command::BeginRelease;

use super::{
    Engine,
    error::{HookError, TaskError},
    service::MAIN,
    state::Stage,
    task::{HookRun, Outcome, Task, Turn},
};
use crate::{
    hook::{
        Context, Hook, UnwatchableKind,
        config::{Config, Phase},
        process::Invocation,
    },
    jq,
    watch::Source,
};

/// Each has a worker, and may have a queue.
pub(super) const MOST_BINDINGS: usize = 2000;

impl Engine {
    /// During a removal the global hooks get one try, for the sake of delete hooks that read their values.
    pub(super) async fn start_global(self: &Arc<Self>, turn: &Turn) -> Result<Outcome, TaskError> {
        let started = self.start_hooks(&self.bundle.global, turn).await;
        if self.state.lock().removing {
            started.err().inspect(|error| self.note_failure(&turn.task, error));
            return Ok(Outcome::success());
        }
        Ok(started?.unwrap_or_else(Outcome::success))
    }

    /// Gives nothing once they are started, and otherwise the outcome with which the task lets others go first.
    pub(super) async fn start_hooks(
        self: &Arc<Self>,
        part: &Arc<Part>,
        turn: &Turn,
    ) -> Result<Option<Outcome>, TaskError> {
        loop {
            let (stage, hooks, startup) = {
                let state = self.state.lock();
                let unit = state.unit(part);
                (unit.stage, unit.hooks.clone(), unit.hooks_for(Phase::OnStartup))
            };
            let advance = |stage| self.state.lock().unit_mut(part).stage = stage;
            match stage {
                Stage::New => {
                    let alive = self.stopping.child_token();
                    let hooks = self.load_hooks(part, &alive, turn).await?;
                    if let Some(module) = part.owner.module() {
                        self.submit(BeginRelease { namespace: self.namespace().clone(), module: module.clone() })
                            .await?;
                    }
                    let mut state = self.state.lock();
                    if turn.cancel.is_cancelled() {
                        alive.cancel();
                    }
                    let unit = state.unit_mut(part);
                    (unit.stage, unit.hooks, unit.alive) = (Stage::Startup(0), hooks, Some(alive));
                }
                Stage::Startup(done) if done < startup.len() => {
                    self.run_phase_hook(&startup[done], Phase::OnStartup, turn).await?;
                    advance(Stage::Startup(done + 1));
                }
                Stage::Startup(_) => {
                    let ahead = self.start_watches(&hooks, turn).await?;
                    advance(Stage::Synchronizing);
                    if !ahead.is_empty() {
                        return Ok(Some(Outcome::keep().with_head(ahead)));
                    }
                }
                Stage::Synchronizing => {
                    let mut state = self.state.lock();
                    if hooks
                        .iter()
                        .flat_map(|hook| &hook.watches)
                        .any(|it| it.binding.is_awaited && !it.is_synchronized())
                    {
                        return Ok(Some(Self::sleep(&mut state, &turn.task)));
                    }
                    hooks.iter().try_for_each(|hook| self.start_schedules(hook))?;
                    state.unit_mut(part).stage = Stage::Started;
                }
                Stage::Started => return Ok(None),
            }
        }
    }

    pub(super) async fn load_hooks(
        &self,
        part: &Arc<Part>,
        alive: &CancellationToken,
        turn: &Turn,
    ) -> Result<Vec<Arc<Hook>>, TaskError> {
        let (mut hooks, mut bindings) = (Vec::new(), 0);
        for path in &part.hooks {
            let load = async {
                let invocation = Invocation { part, path, asks_config: true, inputs: Vec::new(), outputs: &[] };
                let config = Config::read(&self.runner.run(invocation, &turn.cancel).await?.stdout, &part.owner)?;
                bindings += config.watches.len() + config.schedules.len();
                if bindings + self.state.lock().bindings_beside(part) > MOST_BINDINGS {
                    return Err(HookError::TooManyBindings);
                }
                for filter in config.watches.iter().filter_map(|watch| watch.jq_filter.as_ref()) {
                    jq::check(filter).await?;
                }
                Hook::new(part.clone(), path.clone(), config, alive.clone(), &self.watched_bytes, |kind| {
                    self.source(kind)
                })
                .map_err(HookError::from)
            };
            hooks.push(Arc::new(load.await.map_err(|error| TaskError::hook(path, "--config", error))?));
        }
        Ok(hooks)
    }

    /// A kind may be watched before the module that declares it has installed it.
    fn source(&self, name: &str) -> Result<Source, UnwatchableKind> {
        let view = self.scope.snapshot();
        let declared = self.bundle.modules.iter().flat_map(|part| &part.kinds).find(|kind| kind.is_called(name));
        let custom = declared.or_else(|| view.resource_kind(self.namespace(), name).map(|kind| &**kind));
        Source::built_in(name)
            .or(custom.map(|kind| Source::Custom(kind.kind.clone())))
            .ok_or_else(|| UnwatchableKind(name.into()))
    }

    /// Lists each watch's objects and queues its synchronization. Gives those of `main`, which go ahead of the caller.
    async fn start_watches(self: &Arc<Self>, hooks: &[Arc<Hook>], turn: &Turn) -> Result<Vec<Task>, TaskError> {
        for hook in hooks {
            let watches = hook.watches.iter().map(|watch| &watch.binding.common);
            watches
                .chain(hook.schedules.iter().map(|it| &it.common))
                .try_for_each(|binding| self.open(&binding.queue))?;
            self.refresh(hook, turn).await?;
        }
        let mut ahead = Vec::new();
        for hook in hooks {
            for (position, watch) in hook.watches.iter().enumerate() {
                let run =
                    HookRun { owes: vec![position], ..HookRun::new(hook, Context::Synchronization(position).into()) };
                match watch.binding.common.queue.as_str() {
                    _ if !watch.binding.synchronizes => {}
                    MAIN => ahead.push(Task::Hook(run)),
                    _ => self.enqueue(run),
                }
                self.follow_watch(hook, watch)?;
            }
        }
        Ok(ahead)
    }
}

//! Starts a component's hooks: loads them, runs `onStartup`, and synchronizes their watches.
//!
//! Invariant: the stage moves on only after a step has succeeded, so a retry skips nothing and repeats nothing.

use std::sync::Arc;

use tarpan_bundle::Component;
use tarpan_kit::CancellationToken;
use tarpan_state::command::BeginRelease;

use super::{
    Engine,
    error::{HookError, TaskError},
    service::MAIN,
    state::StartupStage,
    task::{AddonTask, HookRun, Outcome, Turn},
};
use crate::{
    hook::{
        BindingContext, Hook, UnwatchableKind,
        config::{HookConfig, Phase},
        process::Invocation,
    },
    jq,
    watch::ObjectSource,
};

/// Each has a worker, and may have a queue.
pub(super) const MAX_BINDINGS: usize = 2000;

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

    /// Returns `None` once they are started, and otherwise the outcome with which the task lets others go first.
    pub(super) async fn start_hooks(
        self: &Arc<Self>,
        component: &Arc<Component>,
        turn: &Turn,
    ) -> Result<Option<Outcome>, TaskError> {
        loop {
            let (stage, hooks, startup) = {
                let state = self.state.lock();
                let runtime = state.runtime(component);
                (runtime.stage, runtime.hooks.clone(), runtime.hooks_for(Phase::OnStartup))
            };
            let advance = |stage| self.state.lock().runtime_mut(component).stage = stage;
            match stage {
                StartupStage::New => {
                    let lifetime = self.stopping.child_token();
                    let hooks = self.load_hooks(component, &lifetime, turn).await?;
                    if let Some(module) = component.owner.module() {
                        self.submit(BeginRelease { namespace: self.namespace().clone(), module: module.clone() })
                            .await?;
                    }
                    let mut state = self.state.lock();
                    if turn.cancel.is_cancelled() {
                        lifetime.cancel();
                    }
                    let runtime = state.runtime_mut(component);
                    (runtime.stage, runtime.hooks, runtime.lifetime) =
                        (StartupStage::Startup(0), hooks, Some(lifetime));
                }
                StartupStage::Startup(done) if done < startup.len() => {
                    self.run_phase_hook(&startup[done], Phase::OnStartup, turn).await?;
                    advance(StartupStage::Startup(done + 1));
                }
                StartupStage::Startup(_) => {
                    let ahead = self.start_watches(&hooks, turn).await?;
                    advance(StartupStage::Synchronizing);
                    if !ahead.is_empty() {
                        return Ok(Some(Outcome::keep().with_head(ahead)));
                    }
                }
                StartupStage::Synchronizing => {
                    let mut state = self.state.lock();
                    if hooks
                        .iter()
                        .flat_map(|hook| &hook.watches)
                        .any(|it| it.binding.is_awaited && !it.is_synchronized())
                    {
                        return Ok(Some(Self::sleep_until_change(&mut state, &turn.task)));
                    }
                    hooks.iter().try_for_each(|hook| self.start_schedules(hook))?;
                    state.runtime_mut(component).stage = StartupStage::Started;
                }
                StartupStage::Started => return Ok(None),
            }
        }
    }

    pub(super) async fn load_hooks(
        &self,
        component: &Arc<Component>,
        lifetime: &CancellationToken,
        turn: &Turn,
    ) -> Result<Vec<Arc<Hook>>, TaskError> {
        let (mut hooks, mut bindings) = (Vec::new(), 0);
        for path in &component.hooks {
            let load = async {
                let invocation = Invocation { component, path, is_config_run: true, inputs: Vec::new(), outputs: &[] };
                let config =
                    HookConfig::read(&self.runner.run(invocation, &turn.cancel).await?.stdout, &component.owner)?;
                bindings += config.watches.len() + config.schedules.len();
                if bindings + self.state.lock().bindings_except(component) > MAX_BINDINGS {
                    return Err(HookError::TooManyBindings);
                }
                for filter in config.watches.iter().filter_map(|watch| watch.jq_filter.as_ref()) {
                    jq::check(filter).await?;
                }
                if config.asks_for_relists {
                    let line = "resynchronizationPeriod has no effect: a watch misses no change. To run at intervals, \
                                add a schedule";
                    self.log.write(&component.owner, path, line);
                }
                Hook::new(component.clone(), path.clone(), config, lifetime.clone(), &self.watched_bytes, |kind| {
                    self.source(kind)
                })
                .map_err(HookError::from)
            };
            hooks.push(Arc::new(load.await.map_err(|error| TaskError::hook(path, "--config", error))?));
        }
        Ok(hooks)
    }

    /// A kind may be watched before the module that declares it has installed it.
    fn source(&self, name: &str) -> Result<ObjectSource, UnwatchableKind> {
        let view = self.scope.snapshot();
        let declared =
            self.bundle.modules.iter().flat_map(|component| &component.kinds).find(|kind| kind.is_called(name));
        let custom = declared.or_else(|| view.resource_kind(self.namespace(), name).map(|kind| &**kind));
        ObjectSource::built_in(name)
            .or(custom.map(|kind| ObjectSource::Custom(kind.kind.clone())))
            .ok_or_else(|| UnwatchableKind(name.into()))
    }

    /// Lists each watch's objects and queues its synchronization. Returns those of `main`, which go ahead of the
    /// caller.
    async fn start_watches(self: &Arc<Self>, hooks: &[Arc<Hook>], turn: &Turn) -> Result<Vec<AddonTask>, TaskError> {
        for hook in hooks {
            let watches = hook.watches.iter().map(|watch| &watch.binding.common);
            watches
                .chain(hook.schedules.iter().map(|it| &it.common))
                .try_for_each(|binding| self.open_queue(&binding.queue))?;
            self.refresh(hook, turn).await?;
        }
        let mut ahead = Vec::new();
        for hook in hooks {
            for (position, watch) in hook.watches.iter().enumerate() {
                let run = HookRun {
                    pending_syncs: vec![position],
                    ..HookRun::new(hook, BindingContext::Synchronization(position).into())
                };
                match watch.binding.common.queue.as_str() {
                    _ if !watch.binding.synchronizes => {}
                    MAIN => ahead.push(AddonTask::Hook(run)),
                    _ => self.enqueue(run),
                }
                self.follow_watch(hook, watch)?;
            }
        }
        Ok(ahead)
    }
}

//! An engine's status, queues, values and metrics.
//!
//! Invariant: `ready` comes from the converge's own state, with all queues seen at one moment.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use tarpan_bundle::{Component, Owner, UnknownModule};
use tarpan_kit::queues::{Entry, Task as _, TaskState, View};
use tarpan_model::time::{Nanos, Timestamp};
use tarpan_state::Snapshot;
use tarpan_wire::addon::{self as wire, ModuleState};
use tokio::time::Instant;

use super::{Engine, service::MAIN, state::ComponentRuntime, task::AddonTask};

const LISTED_TASKS: usize = 100;

#[derive(Clone, Default)]
struct Failure {
    error: String,
    count: u32,
    retry_time: Option<Timestamp>,
}

/// What the queues hold that bears on the status.
#[derive(Default)]
struct QueueSummary {
    /// Work for a converge or a run, or a retry that was asked for, is running or can start.
    is_busy: bool,
    failures: BTreeMap<Owner, Failure>,
}

fn summarize(view: View<'_, AddonTask>) -> QueueSummary {
    let mut summary = QueueSummary::default();
    for name in view.names() {
        let mut held = HashSet::new();
        for Entry { task, state, failures, error, .. } in view.tasks(name) {
            let retry_time = match state {
                TaskState::Waiting(until) => {
                    Some(Timestamp::now() + Nanos::from(until.saturating_duration_since(Instant::now())))
                }
                _ => None,
            };
            if retry_time.is_some() {
                held.insert(task.lane());
            }
            let counts = error.is_some() || task.hook_run().is_none_or(|run| run.is_phase() || run.is_awaited());
            summary.is_busy |= counts && (*state == TaskState::Running || !held.contains(&task.lane()));
            if let Some(error) = error.clone() {
                summary.failures.entry(task.owner()).or_insert(Failure { error, count: *failures, retry_time });
            }
        }
    }
    summary
}

/// A component's failure that no queued task records: a halt, or a failing watch.
fn failure_outside_tasks(runtime: &ComponentRuntime) -> Option<Failure> {
    let of_watches = || {
        let mut watches = runtime
            .hooks
            .iter()
            .filter(|_| runtime.is_live())
            .flat_map(|hook| hook.watches.iter().map(move |it| (hook, it)));
        watches.find_map(|(hook, watch)| {
            Some(format!("hook {} ({}): {}", hook.path, watch.binding.common.name, watch.error()?))
        })
    };
    runtime.halted.clone().or_else(of_watches).map(|error| Failure { error, ..Failure::default() })
}

impl Engine {
    pub fn status(&self, view: &Snapshot) -> wire::Status {
        let state = self.state.lock();
        let QueueSummary { is_busy, failures } = self.service.queues.inspect(summarize);
        let failure = |component: &Component| {
            failures.get(&component.owner).cloned().or_else(|| failure_outside_tasks(state.runtime(component)))
        };
        let describe = |component: &Component| {
            let (runtime, name) = (state.runtime(component), component.owner.label().into());
            let failure = failure(component);
            let release = view.release(self.namespace(), &name);
            let module_state = match runtime.enabled {
                _ if failure.is_some() => ModuleState::Failing,
                false if runtime.reason.is_empty() => ModuleState::Waiting,
                false if runtime.deleting || release.is_some() => ModuleState::Deleting,
                false => ModuleState::Disabled,
                true if !runtime.reason.is_empty() => ModuleState::Waiting,
                true if runtime.runs_done < runtime.runs_requested => ModuleState::Running,
                true if runtime.has_run => ModuleState::Ready,
                true => ModuleState::Waiting,
            };
            let Failure { error, count, retry_time } = failure.unwrap_or_default();
            wire::Module {
                name,
                order: component.order,
                enabled: runtime.enabled,
                state: module_state,
                reason: runtime.reason.clone(),
                error,
                failures: count,
                retry_time,
                hooks: component.hooks.clone(),
                jobs: release.map(|release| release.jobs.keys().cloned().collect()).unwrap_or_default(),
            }
        };
        let modules: Vec<_> = self.bundle.modules.iter().map(|component| describe(component)).collect();
        let of_purge =
            failures.iter().find(|(owner, _)| self.bundle.components().all(|component| component.owner != **owner));
        let global = failure(&self.bundle.global).or(of_purge.map(|(_, failure)| failure.clone()));
        let is_outdated =
            view.addon_config(self.namespace()).is_some_and(|config| config.modify_index > state.config_index)
                || self.is_to_be_removed(view) != state.removing;
        let fails = global.is_some() || modules.iter().any(|module| module.state == ModuleState::Failing);
        let is_behind = !state.converge.has_ended
            || state.converge.is_under_way()
            || state.runtimes().any(|runtime| runtime.runs_done < runtime.runs_requested);
        wire::Status {
            state: if fails && !is_busy && !is_outdated {
                wire::State::Failing
            } else if self.is_to_be_removed(view) {
                wire::State::Removing
            } else if is_busy || is_outdated || is_behind {
                wire::State::Converging
            } else {
                wire::State::Ready
            },
            converged: state.converge.has_ended,
            converge_tasks: self.service.converge_tasks(),
            error: global.unwrap_or_default().error,
            modules,
        }
    }

    /// `main` comes first.
    pub fn queues(&self) -> Vec<wire::Queue> {
        let describe = |entry: &Entry<AddonTask>| wire::Task {
            kind: entry.task.name().into(),
            module: match &entry.task {
                AddonTask::ParallelRun(modules) => modules.join(", "),
                other => other.owner().label().into(),
            },
            hook: entry.task.hook_run().map(|run| run.hook.path.clone()).unwrap_or_default(),
            contexts: entry.task.hook_run().map_or(0, |run| run.contexts.as_slice().len()),
            state: match entry.state {
                TaskState::Running => "running",
                TaskState::Waiting(_) => "waiting",
                _ => "queued",
            }
            .into(),
            failures: entry.failures,
            error: entry.error.clone().unwrap_or_default(),
        };
        let heads = |view: View<'_, AddonTask>| -> Vec<(String, Vec<_>)> {
            view.names()
                .map(|name| (name.to_owned(), view.tasks(name).take(LISTED_TASKS).map(describe).collect()))
                .collect()
        };
        let with_length = |(name, tasks): (String, Vec<_>)| {
            let length =
                if tasks.len() < LISTED_TASKS { tasks.len() } else { self.service.length(&name).max(LISTED_TASKS) };
            wire::Queue { name, length, tasks }
        };
        let mut queues: Vec<_> = self.service.queues.inspect(heads).into_iter().map(with_length).collect();
        queues.sort_by_key(|queue| queue.name != MAIN);
        queues
    }

    /// What one module sees, or else the values of all.
    pub fn values(&self, module: Option<&str>) -> Result<Value, UnknownModule> {
        let state = self.state.lock();
        if let Some(name) = module.filter(|name| *name != "global") {
            return Ok(state.values(&self.bundle, self.bundle.module(name)?));
        }
        let mut all = state.values(&self.bundle, &self.bundle.global);
        for component in self.bundle.modules.iter().filter(|_| module.is_none()) {
            tarpan_bundle::values::merge(&mut all, &state.own_values(&self.bundle, component));
        }
        Ok(all)
    }

    pub fn metrics(&self) -> String {
        let metrics = self.state.lock().metrics.clone();
        metrics.text()
    }
}

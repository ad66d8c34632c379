//! What an engine knows that is not stored. A restart begins again from nothing, and ends in the same jobs.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;
use tarpan_bundle::{
    Bundle, Component, Owner,
    values::{self, Overlay},
};
use tarpan_kit::CancellationToken;
use tarpan_model::Index;

use super::{converge::ConvergeProgress, task::LaneKey};
use crate::hook::{Hook, config::Phase, metrics::Metrics};

const REMEMBERED_WRITES: usize = 1024;

#[derive(Default)]
pub struct EngineState {
    pub config: Value,
    pub config_index: Index,
    /// One for each component of the bundle.
    runtimes: BTreeMap<Owner, ComponentRuntime>,
    pub api_versions: Vec<String>,
    pub converge: ConvergeProgress,
    /// All modules are to be deleted, and then the bundle.
    pub removing: bool,
    /// The lanes whose first task waits for this state to change.
    pub sleepers: HashSet<LaneKey>,
    pub metrics: Metrics,
    own_writes: VecDeque<Index>,
}

/// How far the start of a component's hooks has come. A retry resumes here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum StartupStage {
    #[default]
    New,
    /// So many `onStartup` hooks have succeeded.
    Startup(usize),
    Synchronizing,
    Started,
}

/// A module, or the global hooks, at run time.
#[derive(Default)]
pub struct ComponentRuntime {
    pub enabled: bool,
    /// Why it is disabled, or what it waits for.
    pub reason: String,
    /// Its hooks' token, if they have been loaded.
    pub lifetime: Option<CancellationToken>,
    pub stage: StartupStage,
    pub hooks: Vec<Arc<Hook>>,
    pub overlay: Overlay,
    pub overlay_weight: u64,
    /// Runs are counted: how many were requested, how many of those the converge waits for, and how many are covered.
    pub runs_requested: u64,
    pub runs_awaited: u64,
    pub runs_done: u64,
    /// Its kinds have been installed since it was enabled.
    pub has_kinds: bool,
    /// A run has succeeded since it was enabled.
    pub has_run: bool,
    pub deleting: bool,
    /// It has failed, or waits for a module that has, so the converge goes on without it.
    pub blocked: bool,
    /// How many runs in a row have required another.
    pub reruns: u32,
    /// Why it was halted, if no failed task records that.
    pub halted: Option<String>,
}

impl ComponentRuntime {
    pub fn is_live(&self) -> bool {
        self.lifetime.as_ref().is_some_and(|lifetime| !lifetime.is_cancelled())
    }

    pub fn is_behind(&self) -> bool {
        self.deleting || self.enabled && self.runs_done < self.runs_awaited
    }

    /// Stops its hooks, and counts all requested runs as done.
    pub fn disable(&mut self) {
        self.lifetime.iter().for_each(CancellationToken::cancel);
        (self.enabled, self.has_run, self.runs_done, self.reruns, self.halted) =
            (false, false, self.runs_requested, 0, None);
        self.has_kinds = false;
    }

    pub fn forget_hooks(&mut self) {
        self.lifetime.take().iter().for_each(CancellationToken::cancel);
        (self.stage, self.hooks, self.overlay, self.overlay_weight) = Default::default();
    }

    /// Ascending by their number, and by path among equals.
    pub fn hooks_for(&self, phase: Phase) -> Vec<Arc<Hook>> {
        let mut hooks: Vec<_> = self.hooks.iter().filter(|hook| hook.phases.contains_key(&phase)).cloned().collect();
        hooks.sort_by(|a, b| a.phases[&phase].total_cmp(&b.phases[&phase]));
        hooks
    }
}

impl EngineState {
    pub fn new(bundle: &Bundle, config: Value, config_index: Index) -> Self {
        let runtimes =
            bundle.components().map(|component| (component.owner.clone(), ComponentRuntime::default())).collect();
        Self { config, config_index, runtimes, ..Self::default() }
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &ComponentRuntime> {
        self.runtimes.values()
    }

    /// The watches and schedules of all other components.
    pub fn bindings_except(&self, component: &Component) -> usize {
        let others = self.runtimes.iter().filter(|(owner, runtime)| **owner != component.owner && runtime.is_live());
        others.flat_map(|(_, runtime)| &runtime.hooks).map(|hook| hook.watches.len() + hook.schedules.len()).sum()
    }

    /// The weight of what the hooks of all other components have set.
    pub fn overlay_weight_except(&self, component: &Component) -> u64 {
        self.runtimes
            .iter()
            .filter(|(owner, _)| **owner != component.owner)
            .map(|(_, runtime)| runtime.overlay_weight)
            .sum()
    }

    pub fn runtime(&self, component: &Component) -> &ComponentRuntime {
        &self.runtimes[&component.owner]
    }

    pub fn runtime_mut(&mut self, component: &Component) -> &mut ComponentRuntime {
        self.runtimes.entry(component.owner.clone()).or_default()
    }

    /// A component's own values.
    pub fn own_values(&self, bundle: &Bundle, component: &Component) -> Value {
        bundle.values(component, &self.config, &self.runtime(component).overlay)
    }

    /// The values that a component's hooks and templates see.
    pub fn values(&self, bundle: &Bundle, component: &Component) -> Value {
        let mut seen = serde_json::json!({"global": self.own_values(bundle, &bundle.global)["global"].take()});
        let enabled = bundle
            .modules
            .iter()
            .filter(|component| self.runtime(component).enabled)
            .map(|component| component.owner.label());
        values::merge(&mut seen, &Bundle::discovery_values(enabled, &self.api_versions));
        if component.owner != Owner::Global {
            values::merge(&mut seen, &self.own_values(bundle, component));
        }
        seen
    }

    /// The same shape, of the stored configuration alone.
    pub fn config_values(&self, component: &Component) -> Value {
        let section = |key: &str| {
            (key.to_owned(), Some(self.config[key].clone()).filter(Value::is_object).unwrap_or_else(values::empty))
        };
        Value::Object(["global", &component.key].map(section).into_iter().collect())
    }

    /// The flag of each module, in order.
    pub fn flags(&self, bundle: &Bundle) -> Vec<bool> {
        let global = self.own_values(bundle, &bundle.global);
        bundle.modules.iter().map(|component| !self.removing && bundle.flag(component, &self.config, &global)).collect()
    }

    /// Why a module's flag is off.
    pub fn disabled_reason(&self, component: &Component) -> String {
        if self.removing {
            "the add-ons are being removed".into()
        } else {
            format!("{} is not true", component.flag_key())
        }
    }

    pub fn note_own_write(&mut self, index: Index) {
        if self.own_writes.len() == REMEMBERED_WRITES {
            self.own_writes.pop_front();
        }
        self.own_writes.push_back(index);
    }

    pub fn is_own_write(&self, index: Index) -> bool {
        self.own_writes.binary_search(&index).is_ok()
    }
}

//! What an engine knows that is not stored. A restart begins again from nothing, and ends in the same jobs.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use serde_json::Value;
use tarpan_bundle::{
    Bundle, Owner, Part,
    values::{self, Overlay},
};
use tarpan_kit::CancellationToken;
use tarpan_model::Index;

use super::{converge::Progress, task::Key};
use crate::hook::{Hook, config::Phase, metrics::Metrics};

const REMEMBERED_WRITES: usize = 1024;

#[derive(Default)]
pub struct State {
    pub config: Value,
    pub config_index: Index,
    /// One for each part of the bundle.
    units: BTreeMap<Owner, Unit>,
    pub api_versions: Vec<String>,
    pub converge: Progress,
    /// All modules are to be deleted, and then the bundle.
    pub removing: bool,
    /// The lanes whose first task waits for this state to change.
    pub sleepers: HashSet<Key>,
    pub metrics: Metrics,
    own_writes: VecDeque<Index>,
}

/// How far the start of a part's hooks has come. A retry resumes here.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    New,
    /// So many `onStartup` hooks have succeeded.
    Startup(usize),
    Synchronizing,
    Started,
}

/// A module, or the global hooks, at run time.
#[derive(Default)]
pub struct Unit {
    pub enabled: bool,
    /// Why it is disabled, or what it waits for.
    pub reason: String,
    /// That of its hooks, if they have been loaded.
    pub alive: Option<CancellationToken>,
    pub stage: Stage,
    pub hooks: Vec<Arc<Hook>>,
    pub overlay: Overlay,
    pub overlay_weight: u64,
    /// Runs are counted: how many were asked for, how many of those the converge waits for, and how many are covered.
    pub asked: u64,
    pub due: u64,
    pub done: u64,
    /// Its kinds have been installed since it was enabled.
    pub has_kinds: bool,
    /// A run has succeeded since it was enabled.
    pub has_run: bool,
    pub deleting: bool,
    /// It has failed, or waits for a module that has, so the converge goes on without it.
    pub stuck: bool,
    /// How many runs in a row have called for another.
    pub laps: u32,
    /// Why it was stopped, if no task is left to say so.
    pub halted: Option<String>,
}

impl Unit {
    pub fn is_live(&self) -> bool {
        self.alive.as_ref().is_some_and(|alive| !alive.is_cancelled())
    }

    pub fn is_behind(&self) -> bool {
        self.deleting || self.enabled && self.done < self.due
    }

    /// Silences its hooks, and owes no run.
    pub fn switch_off(&mut self) {
        self.alive.iter().for_each(CancellationToken::cancel);
        (self.enabled, self.has_run, self.done, self.laps, self.halted) = (false, false, self.asked, 0, None);
        self.has_kinds = false;
    }

    pub fn forget_hooks(&mut self) {
        self.alive.take().iter().for_each(CancellationToken::cancel);
        (self.stage, self.hooks, self.overlay, self.overlay_weight) = Default::default();
    }

    /// Ascending by their number, and by path among equals.
    pub fn hooks_for(&self, phase: Phase) -> Vec<Arc<Hook>> {
        let mut hooks: Vec<_> = self.hooks.iter().filter(|hook| hook.phases.contains_key(&phase)).cloned().collect();
        hooks.sort_by(|a, b| a.phases[&phase].total_cmp(&b.phases[&phase]));
        hooks
    }
}

impl State {
    pub fn new(bundle: &Bundle, config: Value, config_index: Index) -> Self {
        let units = bundle.parts().map(|part| (part.owner.clone(), Unit::default())).collect();
        Self { config, config_index, units, ..Self::default() }
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.units.values()
    }

    /// The watches and schedules of all other parts.
    pub fn bindings_beside(&self, part: &Part) -> usize {
        let others = self.units.iter().filter(|(owner, unit)| **owner != part.owner && unit.is_live());
        others.flat_map(|(_, unit)| &unit.hooks).map(|hook| hook.watches.len() + hook.schedules.len()).sum()
    }

    /// The weight of what the hooks of all other parts have set.
    pub fn overlays_beside(&self, part: &Part) -> u64 {
        self.units.iter().filter(|(owner, _)| **owner != part.owner).map(|(_, unit)| unit.overlay_weight).sum()
    }

    pub fn unit(&self, part: &Part) -> &Unit {
        &self.units[&part.owner]
    }

    pub fn unit_mut(&mut self, part: &Part) -> &mut Unit {
        self.units.entry(part.owner.clone()).or_default()
    }

    /// A part's own values.
    pub fn own_values(&self, bundle: &Bundle, part: &Part) -> Value {
        bundle.values(part, &self.config, &self.unit(part).overlay)
    }

    /// What a part's hooks and templates see.
    pub fn values(&self, bundle: &Bundle, part: &Part) -> Value {
        let mut seen = serde_json::json!({"global": self.own_values(bundle, &bundle.global)["global"].take()});
        let enabled = bundle.modules.iter().filter(|part| self.unit(part).enabled).map(|part| part.owner.label());
        values::merge(&mut seen, &Bundle::discovered(enabled, &self.api_versions));
        if part.owner != Owner::Global {
            values::merge(&mut seen, &self.own_values(bundle, part));
        }
        seen
    }

    /// The same shape, of the stored configuration alone.
    pub fn config_values(&self, part: &Part) -> Value {
        let section = |key: &str| {
            (key.to_owned(), Some(self.config[key].clone()).filter(Value::is_object).unwrap_or_else(values::empty))
        };
        Value::Object(["global", &part.key].map(section).into_iter().collect())
    }

    /// Of the modules in their order.
    pub fn flags(&self, bundle: &Bundle) -> Vec<bool> {
        let global = self.own_values(bundle, &bundle.global);
        bundle.modules.iter().map(|part| !self.removing && bundle.flag(part, &self.config, &global)).collect()
    }

    /// Why a module's flag is off.
    pub fn why_off(&self, part: &Part) -> String {
        if self.removing { "the add-ons are being removed".into() } else { format!("{} is not true", part.flag_key()) }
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

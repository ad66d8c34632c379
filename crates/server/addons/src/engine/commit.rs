//! Applies what a hook has written.
//!
//! Invariant: all of it or none. Everything is checked first, what is stored goes in one command, and what is kept in
//! memory follows only when that has succeeded. An environment that is being destroyed accepts no objects, so there
//! only deletions count: a refusal would fail a delete hook, and hold up the destruction, for ever.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use tarpan_bundle::{
    Bundle, Component, Owner, ValuesError, ambiguity,
    budget::Budget,
    schema::Strictness,
    values::{self, Overlay, Patch},
};
use tarpan_files::run_blocking;
use tarpan_model::environment::Life;
use tarpan_state::{
    Refusal,
    command::{CommitHook, HookWrite},
};
use tarpan_store::SubmitError;

use super::{Engine, error::HookError, task::Turn};
use crate::{
    Panicked,
    hook::{Hook, metrics, objects},
    stored,
    watch::ObjectReader,
};

/// How often the writes are computed, if concurrent writes keep making them stale.
const MAX_ATTEMPTS: usize = 5;
/// The total weight of the values that the hooks of one environment have set.
pub(super) const MAX_OVERLAY_BYTES: u64 = 128 << 20;

#[derive(Default)]
pub struct HookResults {
    metrics: Vec<metrics::Operation>,
    objects: Vec<objects::Operation>,
    config: Patch,
    values: Patch,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Changed {
    pub values: bool,
    /// Which modules are enabled.
    pub flags: bool,
    pub objects: bool,
}

impl HookResults {
    pub const FILES: [&str; 4] =
        ["METRICS_PATH", "KUBERNETES_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH", "VALUES_JSON_PATCH_PATH"];

    pub fn read(files: &BTreeMap<&str, Vec<u8>>, bundle: &Bundle, component: &Component) -> Result<Self, HookError> {
        let is_flag = |key: &str| {
            component.owner == Owner::Global && bundle.modules.iter().any(|module| module.flag_key() == key)
        };
        let owns = |key: &str| key == component.key || is_flag(key);
        let [metrics, objects, config, values] = Self::FILES;
        Ok(Self {
            metrics: metrics::read(metrics, &files[metrics]).map_err(HookError::ReadMetrics)?,
            objects: objects::read(objects, &files[objects]).map_err(HookError::ReadObjects)?,
            config: Patch::read(config, &files[config], owns).map_err(HookError::ReadPatch)?,
            values: Patch::read(values, &files[values], owns).map_err(HookError::ReadPatch)?,
        })
    }

    /// Names the fractions that [`Self::read`] has taken as numbers although that drops some of their digits.
    pub fn shortened_numbers(files: &BTreeMap<&str, Vec<u8>>) -> Vec<String> {
        let [_, patches @ ..] = Self::FILES;
        patches.iter().filter_map(|name| ambiguity::check(name, &files[name]).err()).map(|it| it.to_string()).collect()
    }

    /// What counts of a run that has failed, if anything does.
    pub fn read_after_failure(files: &BTreeMap<&str, Vec<u8>>) -> Result<Option<Self>, HookError> {
        let [_, file, ..] = Self::FILES;
        let mut objects = objects::read(file, &files[file]).map_err(HookError::ReadObjects)?;
        objects.retain(objects::Operation::outlives_failure);
        Ok((!objects.is_empty()).then(|| Self { objects, ..Self::default() }))
    }

    /// The configuration and the overlay after both patches, if the schemas accept them.
    fn patch(
        &self,
        bundle: &Bundle,
        component: &Component,
        config: &Value,
        overlay: &Overlay,
    ) -> Result<(Value, Overlay), HookError> {
        let [.., config_file, values_file] = Self::FILES;
        let invalid = |file| move |error: ValuesError| HookError::Values { file, source: error.into() };
        let mut config = config.clone();
        if !self.config.is_empty() {
            if config[&component.key].is_null() {
                config[&component.key] = values::empty();
            }
            self.config.apply(&mut config).map_err(|source| HookError::Patch { file: config_file, source })?;
            bundle.check(&config).map_err(invalid(config_file))?;
            component.check_config(&config, Strictness::Full, &mut Budget::default()).map_err(invalid(config_file))?;
        }
        let overlay = overlay
            .with_patch(&self.values, bundle.values(component, &config, overlay))
            .map_err(|source| HookError::Patch { file: values_file, source })?;
        if !self.values.is_empty() || !self.config.is_empty() {
            component.check_values(&bundle.values(component, &config, &overlay)).map_err(invalid(values_file))?;
        }
        Ok((config, overlay))
    }
}

/// The effects of one run, computed from one snapshot.
struct Prepared {
    config: Value,
    overlay: Overlay,
    overlay_weight: u64,
    metrics: Option<metrics::Metrics>,
    writes: Vec<HookWrite>,
    writes_config: bool,
    /// The operations that an environment which is being destroyed does not accept.
    dropped: Vec<String>,
}

impl Engine {
    /// Runs away from the async threads, and holds no lock meanwhile but the caller's on commits.
    async fn prepare(&self, hook: &Hook, results: Arc<HookResults>, turn: &Turn) -> Result<Prepared, HookError> {
        let (component, path, view) = (hook.component.clone(), hook.path.clone(), self.scope.snapshot());
        self.adopt_config(&view)?;
        let (old, config_index, overlay, others, metrics) = {
            let state = self.state.lock();
            let metrics = (!results.metrics.is_empty()).then(|| state.metrics.clone());
            let overlay = state.runtime(&component).overlay.clone();
            (state.config.clone(), state.config_index, overlay, state.overlay_weight_except(&component), metrics)
        };
        let (bundle, control, settings) = (self.bundle.clone(), self.control.clone(), self.settings.clone());
        let (namespace, files_index, cancel) = (self.namespace().clone(), self.files_index, turn.cancel.clone());
        run_blocking(move || {
            let (config, overlay) = results.patch(&bundle, &component, &old, &overlay)?;
            let overlay_weight = overlay.weight();
            if others + overlay_weight > MAX_OVERLAY_BYTES {
                return Err(HookError::OverlayTooLarge);
            }
            let metrics =
                metrics.map(|it| it.with_operations(&component.owner, &path, &results.metrics)).transpose()?;
            let (mut writes, writes_config) = (Vec::new(), config != old);
            if writes_config {
                let write = stored::write_config(&control, &namespace, &config, config_index, files_index)?;
                writes.push(HookWrite::Config(write));
            }
            let reader = ObjectReader { view: &view, namespace: &namespace, control: &control };
            let is_alive = view.environment(&namespace).is_some_and(|environment| environment.life == Life::Alive);
            let (operations, dropped): (Vec<&objects::Operation>, Vec<_>) =
                results.objects.iter().partition(|operation| is_alive || operation.deletes());
            let planning = objects::plan_writes(&operations, reader, &component.owner, &settings.admission);
            let planned = tokio::runtime::Handle::current().block_on(cancel.run_until_cancelled(planning));
            let planned = planned.ok_or(HookError::Cancelled)?;
            let [_, file, ..] = HookResults::FILES;
            writes.extend(planned.map_err(|source| HookError::Objects { file, source })?);
            let dropped = dropped.into_iter().map_while(|it| (!cancel.is_cancelled()).then(|| it.describe(reader)));
            Ok(Prepared { config, overlay, overlay_weight, metrics, writes, writes_config, dropped: dropped.collect() })
        })
        .await
        .map_err(Panicked)?
    }

    pub(super) async fn commit(
        &self,
        hook: &Hook,
        results: Arc<HookResults>,
        turn: &Turn,
    ) -> Result<Changed, HookError> {
        let component = &hook.component;
        let _commit_lock = self.commit_lock.lock().await;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let Prepared { config, overlay, overlay_weight, metrics, writes, writes_config, dropped } =
                self.prepare(hook, results.clone(), turn).await?;
            let objects = writes.len() > usize::from(writes_config);
            if turn.cancel.is_cancelled() {
                return Err(HookError::Cancelled);
            }
            let submitted = if writes.is_empty() { None } else { Some(self.scope.submit(CommitHook(writes)).await) };
            let index =
                match submitted.transpose() {
                    Ok(committed) => committed.map(|committed| committed.output),
                    Err(SubmitError::Refused(
                        Refusal::Stale(_) | Refusal::Conflict(_) | Refusal::VariableConflict(_),
                    )) if attempts < MAX_ATTEMPTS => continue,
                    Err(error) => return Err(HookError::Refused(error)),
                };
            for operation in dropped {
                let line = format!("{operation} was dropped, since the environment is being destroyed");
                self.log.write(&component.owner, &hook.path, &line);
            }
            let mut state = self.state.lock();
            let before = (state.own_values(&self.bundle, component), state.flags(&self.bundle));
            (state.config, state.runtime_mut(component).overlay) = (config, overlay);
            state.runtime_mut(component).overlay_weight = overlay_weight;
            if let Some(index) = index {
                state.note_own_write(index);
                state.config_index = if writes_config { index } else { state.config_index };
            }
            if let Some(metrics) = metrics {
                state.metrics = metrics;
            }
            let values = state.own_values(&self.bundle, component)[&component.key] != before.0[&component.key];
            return Ok(Changed { values, flags: state.flags(&self.bundle) != before.1, objects });
        }
    }
}

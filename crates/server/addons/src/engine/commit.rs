//! Applies what a hook has written.
//!
//! Invariant: all of it or none. Everything is checked first, what is stored goes in one command, and what is kept in
//! memory follows only when that has succeeded. An environment that is being destroyed takes no objects, so there only
//! deletions count: a refusal would fail a delete hook, and hold up the destruction, for ever.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use tarpan_bundle::{
    Bundle, Owner, Part, ValuesError,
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
    watch::Lens,
};

/// How often the writes are worked out again because somebody else got there first.
const TRIES: usize = 5;
/// Of all values that the hooks of one environment have set.
pub(super) const MOST_OVERLAY_BYTES: u64 = 128 << 20;

pub struct Results {
    metrics: Vec<metrics::Operation>,
    objects: Vec<objects::Operation>,
    config: Patch,
    values: Patch,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Changed {
    pub values: bool,
    /// Which modules are switched on.
    pub flags: bool,
    pub objects: bool,
}

impl Results {
    pub const FILES: [&str; 4] =
        ["METRICS_PATH", "KUBERNETES_PATCH_PATH", "CONFIG_VALUES_JSON_PATCH_PATH", "VALUES_JSON_PATCH_PATH"];

    pub fn read(files: &BTreeMap<&str, Vec<u8>>, bundle: &Bundle, part: &Part) -> Result<Self, HookError> {
        let is_flag =
            |key: &str| part.owner == Owner::Global && bundle.modules.iter().any(|module| module.flag_key() == key);
        let owns = |key: &str| key == part.key || is_flag(key);
        let [metrics, objects, config, values] = Self::FILES;
        Ok(Self {
            metrics: metrics::read(metrics, &files[metrics]).map_err(HookError::ReadMetrics)?,
            objects: objects::read(objects, &files[objects]).map_err(HookError::ReadObjects)?,
            config: Patch::read(config, &files[config], owns).map_err(HookError::ReadPatch)?,
            values: Patch::read(values, &files[values], owns).map_err(HookError::ReadPatch)?,
        })
    }

    /// The configuration and the overlay after both patches, if the schemas take them.
    fn patch(
        &self,
        bundle: &Bundle,
        part: &Part,
        config: &Value,
        overlay: &Overlay,
    ) -> Result<(Value, Overlay), HookError> {
        let [.., config_file, values_file] = Self::FILES;
        let invalid = |file| move |error: ValuesError| HookError::Values { file, source: error.into() };
        let mut config = config.clone();
        if !self.config.is_empty() {
            if config[&part.key].is_null() {
                config[&part.key] = values::empty();
            }
            self.config.apply(&mut config).map_err(|source| HookError::Patch { file: config_file, source })?;
            bundle.check(&config).map_err(invalid(config_file))?;
            part.check_config(&config, Strictness::Whole, &mut Budget::default()).map_err(invalid(config_file))?;
        }
        let overlay = overlay
            .with(&self.values, bundle.values(part, &config, overlay))
            .map_err(|source| HookError::Patch { file: values_file, source })?;
        if !self.values.is_empty() || !self.config.is_empty() {
            part.check_values(&bundle.values(part, &config, &overlay)).map_err(invalid(values_file))?;
        }
        Ok((config, overlay))
    }
}

/// What one run comes to, worked out from one snapshot.
struct Prepared {
    config: Value,
    overlay: Overlay,
    overlay_weight: u64,
    metrics: Option<metrics::Metrics>,
    writes: Vec<HookWrite>,
    writes_config: bool,
    /// The operations that an environment which is being destroyed does not take.
    dropped: Vec<String>,
}

impl Engine {
    /// Runs away from the async threads, and holds no lock meanwhile but the caller's on commits.
    async fn prepare(&self, hook: &Hook, results: Arc<Results>, turn: &Turn) -> Result<Prepared, HookError> {
        let (part, path, view) = (hook.part.clone(), hook.path.clone(), self.scope.snapshot());
        self.adopt_config(&view)?;
        let (old, config_index, overlay, others, metrics) = {
            let state = self.state.lock();
            let metrics = (!results.metrics.is_empty()).then(|| state.metrics.clone());
            let overlay = state.unit(&part).overlay.clone();
            (state.config.clone(), state.config_index, overlay, state.overlays_beside(&part), metrics)
        };
        let (bundle, control, settings) = (self.bundle.clone(), self.control.clone(), self.settings.clone());
        let (namespace, files_index, cancel) = (self.namespace().clone(), self.files_index, turn.cancel.clone());
        run_blocking(move || {
            let (config, overlay) = results.patch(&bundle, &part, &old, &overlay)?;
            let overlay_weight = overlay.weight();
            if others + overlay_weight > MOST_OVERLAY_BYTES {
                return Err(HookError::OverlayTooLarge);
            }
            let metrics = metrics.map(|it| it.with(&part.owner, &path, &results.metrics)).transpose()?;
            let (mut writes, writes_config) = (Vec::new(), config != old);
            if writes_config {
                let write = stored::write_config(&control, &namespace, &config, config_index, files_index)?;
                writes.push(HookWrite::Config(write));
            }
            let lens = Lens { view: &view, namespace: &namespace, control: &control };
            let is_alive = view.environment(&namespace).is_some_and(|environment| environment.life == Life::Alive);
            let (operations, dropped): (Vec<&objects::Operation>, Vec<_>) =
                results.objects.iter().partition(|operation| is_alive || operation.deletes());
            let planning = objects::plan(&operations, lens, &part.owner, &settings.admission);
            let planned = tokio::runtime::Handle::current().block_on(cancel.run_until_cancelled(planning));
            let planned = planned.ok_or(HookError::Cancelled)?;
            let [_, file, ..] = Results::FILES;
            writes.extend(planned.map_err(|source| HookError::Objects { file, source })?);
            let dropped = dropped.into_iter().map_while(|it| (!cancel.is_cancelled()).then(|| it.describe(lens)));
            Ok(Prepared { config, overlay, overlay_weight, metrics, writes, writes_config, dropped: dropped.collect() })
        })
        .await
        .map_err(Panicked)?
    }

    pub(super) async fn commit(&self, hook: &Hook, results: Arc<Results>, turn: &Turn) -> Result<Changed, HookError> {
        let part = &hook.part;
        let _committing = self.committing.lock().await;
        let mut tries = 0;
        loop {
            tries += 1;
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
                    )) if tries < TRIES => continue,
                    Err(error) => return Err(HookError::Refused(error)),
                };
            for operation in dropped {
                let line = format!("{operation} was dropped, since the environment is being destroyed");
                self.log.write(&part.owner, &hook.path, &line);
            }
            let mut state = self.state.lock();
            let before = (state.own_values(&self.bundle, part), state.flags(&self.bundle));
            (state.config, state.unit_mut(part).overlay) = (config, overlay);
            state.unit_mut(part).overlay_weight = overlay_weight;
            if let Some(index) = index {
                state.note_own_write(index);
                state.config_index = if writes_config { index } else { state.config_index };
            }
            if let Some(metrics) = metrics {
                state.metrics = metrics;
            }
            let values = state.own_values(&self.bundle, part)[&part.key] != before.0[&part.key];
            return Ok(Changed { values, flags: state.flags(&self.bundle) != before.1, objects });
        }
    }
}

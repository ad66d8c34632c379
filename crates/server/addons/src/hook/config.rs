//! Parses a hook's `--config` output, which says when it runs.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use tarpan_bundle::{
    Owner,
    document::{self, Document, DocumentError, ShapeError},
};
use tarpan_model::{
    cron::{self, CronError},
    time::{Nanos, Timestamp},
};

use crate::{
    engine::service::{MAIN, is_parallel},
    watch::{
        WatchEvent,
        selector::{FieldSelector, LabelSelector, Names, NamespaceSelector, Selection},
    },
};

const MAX_BINDINGS: usize = 64;
const MIN_INTERVAL: Nanos = Nanos::millis(100);

#[derive(Debug, thiserror::Error)]
pub enum HookConfigError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Decode(#[from] ShapeError),
    #[error("it must print `configVersion: v1`")]
    Version,
    #[error("{} is only for {allowed} hooks", phase.key())]
    WrongOwner { phase: Phase, allowed: &'static str },
    #[error("executionMinInterval")]
    MinInterval(#[source] tarpan_text::NotADuration),
    #[error("resynchronizationPeriod")]
    ResynchronizationPeriod(#[source] tarpan_text::NotADuration),
    #[error("it names no binding, so it would never run")]
    NoBindings,
    #[error("it has more than {MAX_BINDINGS} bindings")]
    TooManyBindings,
    #[error("queue {0:.130?}: use up to 128 letters, digits and - _ . /, and no parallel queue")]
    QueueName(String),
    #[error("includeSnapshotsFrom: this hook has no watch called {0:?}")]
    UnknownWatch(String),
    #[error("crontab {0:?}: give a duration of {MIN_INTERVAL} or more")]
    Interval(String),
    #[error("crontab")]
    Cron(#[source] CronError),
}

/// The lifecycle bindings, each of which is configured with an order number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    OnStartup,
    BeforeAll,
    AfterAll,
    BeforeHelm,
    AfterHelm,
    BeforeDeleteHelm,
    AfterDeleteHelm,
}

impl Phase {
    pub fn key(self) -> &'static str {
        match self {
            Self::OnStartup => "onStartup",
            Self::BeforeAll => "beforeAll",
            Self::AfterAll => "afterAll",
            Self::BeforeHelm => "beforeHelm",
            Self::AfterHelm => "afterHelm",
            Self::BeforeDeleteHelm => "beforeDeleteHelm",
            Self::AfterDeleteHelm => "afterDeleteHelm",
        }
    }

    fn is_allowed_for(self, owner: &Owner) -> bool {
        self == Self::OnStartup || matches!(self, Self::BeforeAll | Self::AfterAll) == (*owner == Owner::Global)
    }
}

#[derive(Default)]
pub struct HookConfig {
    pub phases: BTreeMap<Phase, f64>,
    pub schedules: Vec<ScheduleBinding>,
    pub watches: Vec<WatchBinding>,
    pub rate: Option<Rate>,
    /// Some watch has a `resynchronizationPeriod`.
    pub asks_for_relists: bool,
}

/// What schedules and watches have in common.
#[derive(Debug, Default)]
pub struct Binding {
    pub name: String,
    pub queue: String,
    pub allow_failure: bool,
    pub group: Option<String>,
    /// The names of the watches whose objects go with each context, those of its group included.
    pub snapshots: Vec<String>,
}

pub struct ScheduleBinding {
    pub common: Binding,
    pub timing: Timing,
}

pub enum Timing {
    Every(Nanos),
    Cron(Box<cron::Schedule>),
}

#[derive(Debug)]
pub struct WatchBinding {
    pub common: Binding,
    pub kind: String,
    pub selection: Selection,
    pub events: Vec<WatchEvent>,
    pub synchronizes: bool,
    /// The first converge waits for its synchronization.
    pub is_awaited: bool,
    pub jq_filter: Option<String>,
    pub keeps_objects: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RawConfig {
    config_version: String,
    on_startup: Option<f64>,
    before_all: Option<f64>,
    after_all: Option<f64>,
    before_helm: Option<f64>,
    after_helm: Option<f64>,
    before_delete_helm: Option<f64>,
    after_delete_helm: Option<f64>,
    schedule: Vec<RawSchedule>,
    kubernetes: Vec<RawWatch>,
    watch: Vec<RawWatch>,
    settings: Option<RawSettings>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RawSettings {
    execution_min_interval: String,
    execution_burst: std::num::NonZeroU32,
}

/// Declares a binding as it is written, with the keys that all have. `flatten` would let unknown keys through.
macro_rules! raw_binding {
    ($name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty),* $(,)? }) => {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", deny_unknown_fields)]
        struct $name {
            name: Option<String>,
            queue: Option<String>,
            allow_failure: bool,
            group: Option<String>,
            include_snapshots_from: Vec<String>,
            $($(#[$meta])* $field: $kind,)*
        }

        impl $name {
            fn common(&self, default_name: &str) -> Binding {
                let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
                Binding {
                    name: given(&self.name).unwrap_or_else(|| default_name.to_owned()),
                    queue: given(&self.queue).unwrap_or_else(|| MAIN.to_owned()),
                    allow_failure: self.allow_failure,
                    group: given(&self.group),
                    snapshots: self.include_snapshots_from.clone(),
                }
            }
        }
    };
}

raw_binding!(RawSchedule { crontab: String });

raw_binding!(RawWatch {
    kind: String,
    /// A kind's name is enough to find it, and its objects are never converted.
    #[serde(rename = "apiVersion")]
    _api_version: Option<String>,
    name_selector: Option<Names>,
    label_selector: LabelSelector,
    field_selector: FieldSelector,
    namespace: NamespaceSelector,
    execute_hook_on_event: Option<Vec<WatchEvent>>,
    /// The older name of `executeHookOnEvent`, which wins over it.
    watch_event: Option<Vec<WatchEvent>>,
    /// Only checked: a watch misses no change, so a periodic list would find nothing.
    resynchronization_period: Option<String>,
    execute_hook_on_synchronization: Option<bool>,
    wait_for_synchronization: Option<bool>,
    jq_filter: Option<String>,
    keep_full_objects_in_memory: Option<bool>,
});

impl HookConfig {
    pub fn read(output: &[u8], owner: &Owner) -> Result<Self, HookConfigError> {
        let raw: RawConfig = document::decode(&Document::mapping("output", output)?.value)?;
        if raw.config_version != "v1" {
            return Err(HookConfigError::Version);
        }
        let mut config = Self::default();
        for (phase, order) in [
            (Phase::OnStartup, raw.on_startup),
            (Phase::BeforeAll, raw.before_all),
            (Phase::AfterAll, raw.after_all),
            (Phase::BeforeHelm, raw.before_helm),
            (Phase::AfterHelm, raw.after_helm),
            (Phase::BeforeDeleteHelm, raw.before_delete_helm),
            (Phase::AfterDeleteHelm, raw.after_delete_helm),
        ] {
            if order.is_some() && !phase.is_allowed_for(owner) {
                let allowed = if *owner == Owner::Global { "module" } else { "global" };
                return Err(HookConfigError::WrongOwner { phase, allowed });
            }
            config.phases.extend(order.map(|order| (phase, order)));
        }
        for schedule in raw.schedule {
            config.schedules.push(ScheduleBinding {
                common: schedule.common("schedule"),
                timing: Timing::read(&schedule.crontab)?,
            });
        }
        let periods = raw.kubernetes.iter().chain(&raw.watch).filter_map(|it| it.resynchronization_period.as_deref());
        for period in periods.filter(|period| !period.is_empty()) {
            period.parse::<Nanos>().map_err(HookConfigError::ResynchronizationPeriod)?;
            config.asks_for_relists = true;
        }
        let watches = raw
            .kubernetes
            .into_iter()
            .map(|it| ("kubernetes", it))
            .chain(raw.watch.into_iter().map(|it| ("watch", it)));
        config.watches = watches.map(|(key, watch)| WatchBinding::new(watch, key)).collect();
        if let Some(settings) = raw.settings {
            let interval: Nanos = settings.execution_min_interval.parse().map_err(HookConfigError::MinInterval)?;
            config.rate =
                Some(Rate { interval: interval.min(Nanos::hours(24)).to_std(), burst: settings.execution_burst.get() });
        }
        match config.phases.len() + config.schedules.len() + config.watches.len() {
            0 => Err(HookConfigError::NoBindings),
            1..=MAX_BINDINGS => config.resolve_snapshots().map(|()| config),
            _ => Err(HookConfigError::TooManyBindings),
        }
    }

    /// Checks the names that bindings use, and gives the members of a group each other's snapshots.
    fn resolve_snapshots(&mut self) -> Result<(), HookConfigError> {
        let watches: Vec<_> = self.watches.iter().map(|it| (it.common.name.clone(), it.common.group.clone())).collect();
        let bindings =
            self.schedules.iter_mut().map(|it| &mut it.common).chain(self.watches.iter_mut().map(|it| &mut it.common));
        for binding in bindings {
            let Binding { queue, group, snapshots, .. } = binding;
            if queue.len() > 128
                || !queue.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_./".contains(&b))
                || is_parallel(queue)
            {
                return Err(HookConfigError::QueueName(queue.clone()));
            }
            snapshots.extend(
                watches.iter().filter(|(_, other)| group.is_some() && other == group).map(|(name, _)| name.clone()),
            );
            if let Some(name) = snapshots.iter().find(|name| watches.iter().all(|(known, _)| known != *name)) {
                return Err(HookConfigError::UnknownWatch(name.clone()));
            }
        }
        Ok(())
    }
}

impl WatchBinding {
    fn new(raw: RawWatch, key: &str) -> Self {
        let common = raw.common(key);
        let synchronizes = raw.execute_hook_on_synchronization.unwrap_or(true);
        Self {
            is_awaited: synchronizes && (common.queue == MAIN || raw.wait_for_synchronization.unwrap_or(true)),
            common,
            synchronizes,
            kind: raw.kind,
            selection: Selection {
                names: raw.name_selector,
                labels: raw.label_selector,
                fields: raw.field_selector,
                namespace: raw.namespace,
            },
            events: raw
                .execute_hook_on_event
                .or(raw.watch_event)
                .unwrap_or_else(|| vec![WatchEvent::Added, WatchEvent::Modified, WatchEvent::Deleted]),
            jq_filter: raw.jq_filter.filter(|filter| !filter.is_empty()),
            keeps_objects: raw.keep_full_objects_in_memory.unwrap_or(true),
        }
    }
}

impl Timing {
    fn read(crontab: &str) -> Result<Self, HookConfigError> {
        if let Some(interval) = crontab.trim().strip_prefix("@every ") {
            let interval = interval.trim().parse().ok().filter(|interval| *interval >= MIN_INTERVAL);
            return interval.map(Self::Every).ok_or_else(|| HookConfigError::Interval(crontab.into()));
        }
        // Here a sixth field is the second and comes first, while in a job it is the year.
        let year = if crontab.split_whitespace().count() == 6 { " *" } else { "" };
        let schedule = cron::Schedule::parse_strictly(&format!("{crontab}{year}")).map_err(HookConfigError::Cron)?;
        Ok(Self::Cron(Box::new(schedule)))
    }

    /// Cron expressions are in UTC.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Every(interval) => Some(after + *interval),
            Self::Cron(schedule) => schedule.next(after, &cron::time_zone("").ok()?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<HookConfig, HookConfigError> {
        HookConfig::read(format!("configVersion: v1\n{text}").as_bytes(), &Owner::Module("web".into()))
    }

    #[test]
    fn errors_name_the_mistake() {
        for (text, expected) in [
            ("", "no binding"),
            ("onStartUp: 1", "unknown field `onStartUp`"),
            ("beforeAll: 1", "only for global hooks"),
            ("schedule: [{crontab: 'often'}]", "not a cron expression"),
            ("schedule: [{crontab: '*/90 * * * *'}]", "90"),
            ("watch: [{kind: job, qeue: a}]", "unknown field `qeue`"),
            ("watch: [{kind: job, includeSnapshotsFrom: [other]}]", "no watch called \"other\""),
            ("watch: [{kind: job, queue: parallel_queue_3}]", "no parallel queue"),
            ("watch: [{kind: job, resynchronizationPeriod: often}]", "resynchronizationPeriod"),
            ("onStartup: 1\nsettings: {executionBurst: 1}", "executionMinInterval"),
        ] {
            let error = tarpan_text::error_chain(&read(text).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn shell_operators_older_keys_are_taken() {
        let events =
            |keys: &str| read(&format!("kubernetes: [{{kind: job, {keys}}}]")).unwrap().watches.remove(0).events;
        assert_eq!(events("watchEvent: [Added], resynchronizationPeriod: 10m"), [WatchEvent::Added]);
        assert_eq!(events("watchEvent: [Added], executeHookOnEvent: [Deleted]"), [WatchEvent::Deleted]);
    }

    #[test]
    fn six_fields_start_with_the_second_and_a_group_shares_its_snapshots() {
        let config =
            read("schedule: [{crontab: '*/5 * * * * *', group: g}]\nwatch: [{name: a, kind: job, group: g}]").unwrap();
        let schedule = &config.schedules[0];
        assert_eq!(schedule.timing.next(Timestamp::from_unix_seconds(61)), Some(Timestamp::from_unix_seconds(65)));
        assert_eq!(schedule.common.snapshots, ["a"]);
    }
}

//! The add-on records and custom resources of each environment. One that has none has no entry.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use tarpan_model::{
    addon::{AddonConfig, Bundle, OwnedJob, Release},
    custom::{CustomResource, ResourceKind},
    id::{JobId, JobKey, KindName, ModuleName, Namespace, ResourceName},
};

use super::{EnvironmentRows, Erasure, Events, RowOwner, TableSpec, set};
use crate::{Change, Snapshot, Table, Touched, weight};

/// One add-on row of an environment, written whole or, with `None`, deleted. Part of the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddonChange {
    Bundle(Option<Arc<Bundle>>),
    Config(Option<Arc<AddonConfig>>),
    Release(ModuleName, Option<Arc<Release>>),
    Kind(KindName, Option<Arc<ResourceKind>>),
    Resource(KindName, ResourceName, Option<Arc<CustomResource>>),
}

impl AddonChange {
    fn deletion(&self) -> Self {
        match self {
            Self::Bundle(_) => Self::Bundle(None),
            Self::Config(_) => Self::Config(None),
            Self::Release(module, _) => Self::Release(module.clone(), None),
            Self::Kind(kind, _) => Self::Kind(kind.clone(), None),
            Self::Resource(kind, name, _) => Self::Resource(kind.clone(), name.clone(), None),
        }
    }
}

#[derive(Debug, Clone, Default)]
struct Rows {
    bundle: Option<Arc<Bundle>>,
    config: Option<Arc<AddonConfig>>,
    releases: OrdMap<ModuleName, Arc<Release>>,
    kinds: OrdMap<KindName, Arc<ResourceKind>>,
    resources: OrdMap<(KindName, ResourceName), Arc<CustomResource>>,
}

impl Rows {
    /// The present row of the name that `change` has.
    fn get(&self, change: &AddonChange) -> AddonChange {
        match change {
            AddonChange::Bundle(_) => AddonChange::Bundle(self.bundle.clone()),
            AddonChange::Config(_) => AddonChange::Config(self.config.clone()),
            AddonChange::Release(module, _) => AddonChange::Release(module.clone(), self.releases.get(module).cloned()),
            AddonChange::Kind(kind, _) => AddonChange::Kind(kind.clone(), self.kinds.get(kind).cloned()),
            AddonChange::Resource(kind, name, _) => {
                let row = self.resources.get(&(kind.clone(), name.clone())).cloned();
                AddonChange::Resource(kind.clone(), name.clone(), row)
            }
        }
    }

    fn all(&self) -> impl Iterator<Item = AddonChange> {
        let resource =
            |row: &Arc<CustomResource>| AddonChange::Resource(row.kind.clone(), row.name.clone(), Some(row.clone()));
        (self.bundle.iter().map(|row| AddonChange::Bundle(Some(row.clone()))))
            .chain(self.config.iter().map(|row| AddonChange::Config(Some(row.clone()))))
            .chain(self.releases.values().map(|row| AddonChange::Release(row.module.clone(), Some(row.clone()))))
            .chain(self.kinds.values().map(|row| AddonChange::Kind(row.kind.clone(), Some(row.clone()))))
            .chain(self.resources.values().map(resource))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Addons(OrdMap<Namespace, Arc<Rows>>);

/// An [`AddonChange`] says by itself whether it deletes, so this table has one variant of [`Change`].
impl TableSpec for Addons {
    /// With the change that deletes the row.
    type Key = (Namespace, AddonChange);
    type Row = (Namespace, AddonChange);

    const OWNER: RowOwner<Self> = RowOwner::Environment(EnvironmentRows {
        environment: |row| &row.0,
        get: |view, (environment, key)| Some((environment.clone(), view.tables.addons.0.get(environment)?.get(key))),
        erasure: Erasure::By(|view, environment, most| {
            let rows = view.tables.addons.0.get(environment).into_iter().flat_map(|rows| rows.all());
            rows.map(|row| Change::Addon((environment.clone(), row.deletion()))).take(most).collect()
        }),
        topics: &[Table::Addons, Table::Resources],
        written_by_failed_plans: false,
        shared_with_other_rows: false,
    });
    const EVENTS: Events<Self> = Events::None;

    fn key((environment, change): &Self::Row) -> Self::Key {
        (environment.clone(), change.deletion())
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.tables.addons.0.iter().flat_map(|(environment, rows)| rows.all().map(|row| (environment.clone(), row)))
    }

    fn weight((_, change): &Self::Row) -> u64 {
        match change {
            AddonChange::Bundle(row) => row.as_ref().map_or(0, weight::of_row),
            AddonChange::Config(row) => row.as_ref().map_or(0, weight::of_row),
            AddonChange::Release(_, row) => row.as_ref().map_or(0, weight::of_row),
            AddonChange::Kind(_, row) => row.as_ref().map_or(0, weight::of_row),
            AddonChange::Resource(_, _, row) => row.as_ref().map_or(0, weight::of_row),
        }
    }

    fn write(view: &mut Snapshot, deletion: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let (namespace, change) = row.unwrap_or(deletion);
        let is_custom = matches!(change, AddonChange::Kind(..) | AddonChange::Resource(..));
        touched.within(if is_custom { Table::Resources } else { Table::Addons }, &namespace);
        let rows = Arc::make_mut(view.tables.addons.0.entry(namespace.clone()).or_default());
        match change {
            AddonChange::Bundle(row) => rows.bundle = row,
            AddonChange::Config(row) => rows.config = row,
            AddonChange::Release(module, row) => drop(set(&mut rows.releases, module, row)),
            AddonChange::Kind(kind, row) => drop(set(&mut rows.kinds, kind, row)),
            AddonChange::Resource(kind, name, row) => drop(set(&mut rows.resources, (kind, name), row)),
        }
        if rows.all().next().is_none() {
            view.tables.addons.0.remove(&namespace);
        }
    }
}

impl Snapshot {
    pub fn bundle(&self, namespace: &Namespace) -> Option<&Arc<Bundle>> {
        self.tables.addons.0.get(namespace)?.bundle.as_ref()
    }

    pub fn addon_config(&self, namespace: &Namespace) -> Option<&Arc<AddonConfig>> {
        self.tables.addons.0.get(namespace)?.config.as_ref()
    }

    pub fn release(&self, namespace: &Namespace, module: &ModuleName) -> Option<&Arc<Release>> {
        self.tables.addons.0.get(namespace)?.releases.get(module)
    }

    /// By module.
    pub fn releases(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<Release>> + use<'_> {
        self.tables.addons.0.get(namespace).into_iter().flat_map(|rows| rows.releases.values())
    }

    /// The module whose release has the job.
    pub fn job_owner(&self, key: &JobKey) -> Option<&ModuleName> {
        self.releases(&key.namespace).find(|release| release.jobs.contains_key(&key.id)).map(|it| &it.module)
    }

    /// Whether somebody has stopped or purged a job that a module wants.
    pub fn has_drifted(&self, namespace: &Namespace, id: &JobId, owned: &OwnedJob) -> bool {
        let job = self.job(&JobKey::new(namespace.clone(), id.clone()));
        !owned.stopped && job.map_or(!owned.finishes, |job| job.stop)
    }

    pub fn resource_kinds(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<ResourceKind>> + use<'_> {
        self.tables.addons.0.get(namespace).into_iter().flat_map(|rows| rows.kinds.values())
    }

    /// By any of its names.
    pub fn resource_kind(&self, namespace: &Namespace, name: &str) -> Option<&Arc<ResourceKind>> {
        self.resource_kinds(namespace).find(|kind| kind.is_called(name))
    }

    pub fn resource(&self, namespace: &Namespace, kind: &KindName, name: &str) -> Option<&Arc<CustomResource>> {
        self.tables.addons.0.get(namespace)?.resources.get(&(kind.clone(), name.into()))
    }

    /// By name.
    pub fn resources(
        &self,
        namespace: &Namespace,
        kind: &KindName,
    ) -> impl Iterator<Item = &Arc<CustomResource>> + use<'_> {
        let (start, kind) = ((kind.clone(), ResourceName::default()), kind.clone());
        let rows = self.tables.addons.0.get(namespace).map(|rows| rows.resources.range(start..));
        rows.into_iter().flatten().map(|(_, row)| row).take_while(move |row| row.kind == kind)
    }
}

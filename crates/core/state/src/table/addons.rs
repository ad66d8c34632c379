//! The add-on records and custom resources of each environment. One that has none has no entry.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use tarpan_model::{
    addon::{AddonConfig, Bundle, OwnedJob, Release},
    custom::{CustomResource, ResourceKind},
    id::{JobId, JobKey, KindName, ModuleName, Namespace, ResourceName},
};

use super::set;
use crate::{Change, Snapshot, Table, Touched};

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
    fn deletion(self) -> Self {
        match self {
            Self::Bundle(_) => Self::Bundle(None),
            Self::Config(_) => Self::Config(None),
            Self::Release(module, _) => Self::Release(module, None),
            Self::Kind(kind, _) => Self::Kind(kind, None),
            Self::Resource(kind, name, _) => Self::Resource(kind, name, None),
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

impl Addons {
    pub(crate) fn rows(&self) -> impl Iterator<Item = Change> {
        self.0.iter().flat_map(|(namespace, rows)| rows.all().map(|row| Change::Addon(namespace.clone(), row)))
    }

    /// The present row of that name.
    pub(super) fn replaced_by(&self, namespace: &Namespace, change: &AddonChange) -> Option<Change> {
        let rows = self.0.get(namespace)?;
        let present = match change {
            AddonChange::Bundle(_) => AddonChange::Bundle(rows.bundle.clone()),
            AddonChange::Config(_) => AddonChange::Config(rows.config.clone()),
            AddonChange::Release(module, _) => AddonChange::Release(module.clone(), rows.releases.get(module).cloned()),
            AddonChange::Kind(kind, _) => AddonChange::Kind(kind.clone(), rows.kinds.get(kind).cloned()),
            AddonChange::Resource(kind, name, _) => {
                let row = rows.resources.get(&(kind.clone(), name.clone())).cloned();
                AddonChange::Resource(kind.clone(), name.clone(), row)
            }
        };
        Some(Change::Addon(namespace.clone(), present))
    }

    pub(crate) fn write(&mut self, namespace: Namespace, change: AddonChange, touched: &mut Touched) {
        let is_custom = matches!(change, AddonChange::Kind(..) | AddonChange::Resource(..));
        touched.within(if is_custom { Table::Resources } else { Table::Addons }, &namespace);
        let rows = Arc::make_mut(self.0.entry(namespace.clone()).or_default());
        match change {
            AddonChange::Bundle(row) => rows.bundle = row,
            AddonChange::Config(row) => rows.config = row,
            AddonChange::Release(module, row) => drop(set(&mut rows.releases, module, row)),
            AddonChange::Kind(kind, row) => drop(set(&mut rows.kinds, kind, row)),
            AddonChange::Resource(kind, name, row) => drop(set(&mut rows.resources, (kind, name), row)),
        }
        if rows.all().next().is_none() {
            self.0.remove(&namespace);
        }
    }
}

impl Snapshot {
    pub fn bundle(&self, namespace: &Namespace) -> Option<&Arc<Bundle>> {
        self.addons.0.get(namespace)?.bundle.as_ref()
    }

    pub fn addon_config(&self, namespace: &Namespace) -> Option<&Arc<AddonConfig>> {
        self.addons.0.get(namespace)?.config.as_ref()
    }

    pub fn release(&self, namespace: &Namespace, module: &ModuleName) -> Option<&Arc<Release>> {
        self.addons.0.get(namespace)?.releases.get(module)
    }

    /// By module.
    pub fn releases(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<Release>> + use<'_> {
        self.addons.0.get(namespace).into_iter().flat_map(|rows| rows.releases.values())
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
        self.addons.0.get(namespace).into_iter().flat_map(|rows| rows.kinds.values())
    }

    /// By any of its names.
    pub fn resource_kind(&self, namespace: &Namespace, name: &str) -> Option<&Arc<ResourceKind>> {
        self.resource_kinds(namespace).find(|kind| kind.is_called(name))
    }

    pub fn resource(&self, namespace: &Namespace, kind: &KindName, name: &str) -> Option<&Arc<CustomResource>> {
        self.addons.0.get(namespace)?.resources.get(&(kind.clone(), name.into()))
    }

    /// By name.
    pub fn resources(
        &self,
        namespace: &Namespace,
        kind: &KindName,
    ) -> impl Iterator<Item = &Arc<CustomResource>> + use<'_> {
        let (start, kind) = ((kind.clone(), ResourceName::default()), kind.clone());
        let rows = self.addons.0.get(namespace).map(|rows| rows.resources.range(start..));
        rows.into_iter().flatten().map(|(_, row)| row).take_while(move |row| row.kind == kind)
    }

    /// The changes that delete all such rows of an environment.
    pub(crate) fn addon_erasures<'a>(&'a self, namespace: &'a Namespace) -> impl Iterator<Item = Change> {
        let rows = self.addons.0.get(namespace).into_iter().flat_map(|rows| rows.all());
        rows.map(|row| Change::Addon(namespace.clone(), row.deletion()))
    }
}

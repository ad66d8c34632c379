//! Declaring kinds of custom resources, and writing objects that have been checked against them.

use std::sync::Arc;

use tarpan_model::{
    Index,
    custom::{CustomResource, ResourceKind},
    id::{KindName, Namespace, ResourceName},
    job::Object,
};

use crate::{AddonChange, Change, Command, Refusal, Txn, refusal::refuse};

#[derive(Debug, Clone)]
pub struct PutResourceKinds {
    pub namespace: Namespace,
    pub kinds: Vec<ResourceKind>,
}

impl Command for PutResourceKinds {
    type Output = ();
    const CAUSE: &str = "ResourceKindUpserted";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.require_environment(&self.namespace)?;
        for kind in self.kinds {
            let clashes =
                |other: &&Arc<ResourceKind>| other.kind != kind.kind && kind.names().any(|it| other.is_called(it));
            for other in txn.resource_kinds(&self.namespace).filter(clashes).cloned().collect::<Vec<_>>() {
                if txn.resources(&self.namespace, &other.kind).next().is_some() {
                    refuse!(
                        "kind {} shares a name with kind {}; rename it, or delete the other's objects",
                        kind.kind,
                        other.kind
                    );
                }
                txn.write(Change::Addon((self.namespace.clone(), AddonChange::Kind(other.kind.clone(), None))));
            }
            if txn.resource_kind(&self.namespace, &kind.kind).is_none_or(|old| **old != kind) {
                let change = AddonChange::Kind(kind.kind.clone(), Some(Arc::new(kind)));
                txn.write(Change::Addon((self.namespace.clone(), change)));
            }
        }
        Ok(())
    }
}

/// Which object, and what must hold for it to be changed.
#[derive(Debug, Clone, Default)]
pub struct ResourceTarget {
    pub namespace: Namespace,
    pub kind: KindName,
    pub name: ResourceName,
    /// The `modify_index` that it must have; 0 if it must not exist.
    pub cas: Option<Index>,
}

impl ResourceTarget {
    fn open(&self, txn: &Txn<'_>) -> Result<Option<Arc<CustomResource>>, Refusal> {
        let old = txn.resource(&self.namespace, &self.kind, &self.name).cloned();
        let index = old.as_ref().map_or(0, |old| old.modify_index);
        match self.cas.filter(|cas| *cas != index) {
            Some(cas) => {
                Err(Refusal::Conflict(format!("{} {:?} has resourceVersion {index}, not {cas}", self.kind, self.name)))
            }
            None => Ok(old),
        }
    }
}

/// Writing an object as it already is changes nothing. One without a `status` keeps the stored one.
#[derive(Debug, Clone)]
pub struct PutResource {
    pub target: ResourceTarget,
    pub object: Object,
}

impl Command for PutResource {
    type Output = Arc<CustomResource>;
    const CAUSE: &str = "ResourceUpserted";
    const BOUNDED: bool = true;

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<CustomResource>, Refusal> {
        let Self { target, mut object } = self;
        txn.require_environment(&target.namespace)?;
        txn.resource_kind(&target.namespace, &target.kind).ok_or_else(|| Refusal::not_found("kind"))?;
        let old = target.open(txn)?;
        if let Some(status) = old.as_ref().and_then(|old| old.object.get("status")) {
            object.entry("status").or_insert_with(|| status.clone());
        }
        let (generation, create_time, create_index) = match old {
            Some(old) if old.object == object => return Ok(old),
            Some(old) => {
                let mut keys =
                    old.object.keys().chain(object.keys()).filter(|key| *key != "metadata" && *key != "status");
                let spec_changed = keys.any(|key| old.object.get(key) != object.get(key));
                (old.generation + u64::from(spec_changed), old.create_time, old.create_index)
            }
            None => (1, txn.now, txn.index()),
        };
        let (ResourceTarget { namespace, kind, name, .. }, modify_index) = (target, txn.index());
        let row = Arc::new(CustomResource { kind, name, object, generation, create_time, create_index, modify_index });
        txn.write(Change::Addon((
            namespace,
            AddonChange::Resource(row.kind.clone(), row.name.clone(), Some(row.clone())),
        )));
        Ok(row)
    }
}

#[derive(Debug, Clone)]
pub struct DeleteResource(pub ResourceTarget);

impl Command for DeleteResource {
    type Output = ();
    const CAUSE: &str = "ResourceDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let target = self.0;
        target.open(txn)?.ok_or_else(|| Refusal::not_found(&format!("{} {:?}", target.kind, target.name)))?;
        txn.write(Change::Addon((target.namespace, AddonChange::Resource(target.kind, target.name, None))));
        Ok(())
    }
}

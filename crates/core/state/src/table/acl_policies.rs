//! ACL policies by name, and by the environment that they are attached to.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    access::AclPolicy,
    id::{Namespace, PolicyName},
};

use super::{Events, RowOwner, TableSpec};
use crate::{Change, RowEvent, Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct AclPolicies {
    rows: OrdMap<PolicyName, Arc<AclPolicy>>,
    attached: OrdSet<(Namespace, PolicyName)>,
}

impl TableSpec for AclPolicies {
    type Key = PolicyName;
    type Row = Arc<AclPolicy>;

    const OWNER: RowOwner<Self> = RowOwner::Attached {
        environment: |view, name| view.acl_policy(name)?.environment(),
        deletions: |view, environment, most| {
            view.attached_policies(environment)
                .map(|row| Change::DeleteAclPolicy(row.name.clone()))
                .take(most)
                .collect()
        },
    };
    const EVENTS: Events<Self> = Events::PutsAndDeletes {
        put: |row| RowEvent::AclPolicy(row),
        last: |view, name| view.acl_policy(name).cloned().map(Change::PutAclPolicy),
    };

    fn key(row: &Self::Row) -> Self::Key {
        row.name.clone()
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.acl_policies().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, name: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let table = &mut view.tables.acl_policies;
        let attachment = |row: &Arc<AclPolicy>| Some((row.environment()?.clone(), row.name.clone()));
        let new = row.as_ref().and_then(attachment);
        if let Some(old) = super::set(&mut table.rows, name, row).as_ref().and_then(attachment) {
            table.attached.remove(&old);
        }
        table.attached.extend(new);
        touched.table(Table::Rules);
    }
}

impl Snapshot {
    pub fn acl_policy(&self, name: &str) -> Option<&Arc<AclPolicy>> {
        self.tables.acl_policies.rows.get(name)
    }

    pub fn acl_policies(&self) -> impl Iterator<Item = &Arc<AclPolicy>> {
        self.tables.acl_policies.rows.values()
    }

    /// Those that are attached to any tasks of a namespace, by name.
    pub fn attached_policies(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<AclPolicy>> + use<'_> {
        let namespace = namespace.clone();
        let keys = self.tables.acl_policies.attached.range((namespace.clone(), PolicyName::default())..);
        keys.take_while(move |key| key.0 == namespace).filter_map(|key| self.acl_policy(&key.1))
    }
}

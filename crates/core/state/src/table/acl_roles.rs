//! ACL roles by id.

use std::sync::Arc;

use imbl::OrdMap;
use tarpan_model::{access::AclRole, id::RoleId};

use super::{Events, RowOwner, TableSpec};
use crate::{Change, RowEvent, Snapshot, Table, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct AclRoles(OrdMap<RoleId, Arc<AclRole>>);

impl TableSpec for AclRoles {
    type Key = RoleId;
    type Row = Arc<AclRole>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::PutsAndDeletes {
        put: |row| RowEvent::AclRole(row),
        last: |view, id| view.acl_role(*id).cloned().map(Change::PutAclRole),
    };

    fn key(row: &Self::Row) -> Self::Key {
        row.id
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.acl_roles().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        super::set(&mut view.tables.acl_roles.0, id, row);
        touched.table(Table::Rules);
    }
}

impl Snapshot {
    pub fn acl_role(&self, id: RoleId) -> Option<&Arc<AclRole>> {
        self.tables.acl_roles.0.get(&id)
    }

    pub fn acl_role_named(&self, name: &str) -> Option<&Arc<AclRole>> {
        self.acl_roles().find(|role| role.name == name)
    }

    pub fn acl_roles(&self) -> impl Iterator<Item = &Arc<AclRole>> {
        self.tables.acl_roles.0.values()
    }
}

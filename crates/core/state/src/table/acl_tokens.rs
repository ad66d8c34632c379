//! ACL tokens by accessor, and by the digest of their secret.

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use tarpan_model::{access::AclToken, id::AccessorId};

use super::{Events, RowOwner, TableSpec};
use crate::{Change, RowEvent, Snapshot, Table, Topic, Touched, weight};

#[derive(Debug, Clone, Default)]
pub(crate) struct AclTokens {
    rows: OrdMap<AccessorId, Arc<AclToken>>,
    by_digest: OrdMap<Bytes, AccessorId>,
}

impl TableSpec for AclTokens {
    type Key = AccessorId;
    type Row = Arc<AclToken>;

    const OWNER: RowOwner<Self> = RowOwner::Cluster;
    const EVENTS: Events<Self> = Events::PutsAndDeletes {
        put: |row| RowEvent::AclToken(row),
        last: |view, id| view.acl_token(*id).cloned().map(Change::PutAclToken),
    };

    fn key(row: &Self::Row) -> Self::Key {
        row.accessor
    }

    fn rows(view: &Snapshot) -> impl Iterator<Item = Self::Row> {
        view.acl_tokens().cloned()
    }

    fn weight(row: &Self::Row) -> u64 {
        weight::of_row(row)
    }

    fn write(view: &mut Snapshot, id: Self::Key, row: Option<Self::Row>, touched: &mut Touched) {
        let table = &mut view.tables.acl_tokens;
        let new = row.as_ref().map(|row| (row.secret.digest.clone(), id));
        if let Some(old) = super::set(&mut table.rows, id, row) {
            table.by_digest.remove(&old.secret.digest);
        }
        table.by_digest.extend(new);
        touched.table(Table::Tokens);
        touched.row(Topic::Token(id));
    }
}

impl Snapshot {
    pub fn acl_token(&self, id: AccessorId) -> Option<&Arc<AclToken>> {
        self.tables.acl_tokens.rows.get(&id)
    }

    pub fn acl_token_with_digest(&self, digest: &[u8]) -> Option<&Arc<AclToken>> {
        self.acl_token(*self.tables.acl_tokens.by_digest.get(digest)?)
    }

    pub fn acl_tokens(&self) -> impl Iterator<Item = &Arc<AclToken>> {
        self.tables.acl_tokens.rows.values()
    }
}

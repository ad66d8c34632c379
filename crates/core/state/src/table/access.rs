//! Policies, roles and tokens.

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use tarpan_model::{
    Index,
    access::{AclPolicy, AclRole, AclToken},
    id::{AccessorId, Namespace, PolicyName, RoleId},
};

use crate::{Change, Snapshot, Table, Topic, Touched};

#[derive(Debug, Clone, Default)]
pub(crate) struct Access {
    policies: OrdMap<PolicyName, Arc<AclPolicy>>,
    attached: OrdSet<(Namespace, PolicyName)>,
    roles: OrdMap<RoleId, Arc<AclRole>>,
    tokens: OrdMap<AccessorId, Arc<AclToken>>,
    by_digest: OrdMap<Bytes, AccessorId>,
    bootstrapped_at: Option<Index>,
}

impl Access {
    pub(crate) fn write_policy(&mut self, name: PolicyName, row: Option<Arc<AclPolicy>>, touched: &mut Touched) {
        let key = |row: &Arc<AclPolicy>| Some((row.environment()?.clone(), row.name.clone()));
        let new = row.as_ref().and_then(key);
        if let Some(old) = super::set(&mut self.policies, name, row).as_ref().and_then(key) {
            self.attached.remove(&old);
        }
        self.attached.extend(new);
        touched.table(Table::Rules);
    }

    pub(crate) fn write_role(&mut self, id: RoleId, row: Option<Arc<AclRole>>, touched: &mut Touched) {
        super::set(&mut self.roles, id, row);
        touched.table(Table::Rules);
    }

    pub(crate) fn write_token(&mut self, id: AccessorId, row: Option<Arc<AclToken>>, touched: &mut Touched) {
        let new = row.as_ref().map(|row| (row.secret.digest.clone(), id));
        if let Some(old) = super::set(&mut self.tokens, id, row) {
            self.by_digest.remove(&old.secret.digest);
        }
        self.by_digest.extend(new);
        touched.table(Table::Tokens);
        touched.row(Topic::Token(id));
    }

    pub(crate) fn write_bootstrap(&mut self, index: Index) {
        self.bootstrapped_at = Some(index);
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = Change> {
        (self.policies.values().cloned().map(Change::PutAclPolicy))
            .chain(self.roles.values().cloned().map(Change::PutAclRole))
            .chain(self.tokens.values().cloned().map(Change::PutAclToken))
            .chain(self.bootstrapped_at.map(Change::PutAclBootstrap))
    }
}

impl Snapshot {
    pub fn acl_policy(&self, name: &str) -> Option<&Arc<AclPolicy>> {
        self.access.policies.get(name)
    }

    pub fn acl_policies(&self) -> impl Iterator<Item = &Arc<AclPolicy>> {
        self.access.policies.values()
    }

    /// Those that are attached to any tasks of a namespace, by name.
    pub fn attached_policies(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<AclPolicy>> + use<'_> {
        let namespace = namespace.clone();
        let keys = self.access.attached.range((namespace.clone(), PolicyName::default())..);
        keys.take_while(move |key| key.0 == namespace).filter_map(|key| self.acl_policy(&key.1))
    }

    pub fn acl_role(&self, id: RoleId) -> Option<&Arc<AclRole>> {
        self.access.roles.get(&id)
    }

    pub fn acl_role_named(&self, name: &str) -> Option<&Arc<AclRole>> {
        self.acl_roles().find(|role| role.name == name)
    }

    pub fn acl_roles(&self) -> impl Iterator<Item = &Arc<AclRole>> {
        self.access.roles.values()
    }

    pub fn acl_token(&self, id: AccessorId) -> Option<&Arc<AclToken>> {
        self.access.tokens.get(&id)
    }

    pub fn acl_token_with_digest(&self, digest: &[u8]) -> Option<&Arc<AclToken>> {
        self.acl_token(*self.access.by_digest.get(digest)?)
    }

    pub fn acl_tokens(&self) -> impl Iterator<Item = &Arc<AclToken>> {
        self.access.tokens.values()
    }

    /// When access control was last bootstrapped.
    pub fn acl_bootstrap_index(&self) -> Option<Index> {
        self.access.bootstrapped_at
    }
}

//! Variables and their locks.

use serde::{Deserialize, Serialize};
use tarpan_model::{
    Index, Labels,
    id::{LockId, Namespace, VariablePath},
    time::Timestamp,
    variable,
};

use crate::Span;

/// The body of every request and answer about a variable. An item of a list has no `items`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Variable {
    pub namespace: Namespace,
    pub path: VariablePath,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub items: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock: Option<Lock>,
    pub create_index: Index,
    pub modify_index: Index,
    pub create_time: Timestamp,
    pub modify_time: Timestamp,
}

impl Variable {
    /// All but the items, with the lock only if it is still in force at `now`.
    pub fn metadata(variable: &variable::Variable, now: Timestamp) -> Self {
        Self {
            namespace: variable.namespace.clone(),
            path: variable.path.clone(),
            items: Labels::new(),
            lock: variable.lock_at(now).map(Lock::from),
            create_index: variable.create_index,
            modify_index: variable.modify_index,
            create_time: variable.create_time,
            modify_time: variable.modify_time,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Lock {
    #[serde(rename = "ID", serialize_with = "crate::or_blank")]
    pub id: Option<LockId>,
    #[serde(rename = "TTL")]
    pub ttl: Span,
    pub lock_delay: Span,
}

impl From<&variable::Lock> for Lock {
    fn from(lock: &variable::Lock) -> Self {
        Self { id: Some(lock.id), ttl: Span(lock.ttl), lock_delay: Span(lock.delay) }
    }
}

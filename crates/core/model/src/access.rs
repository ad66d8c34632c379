//! The records of access control: policies, the roles that bundle them, and the tokens that carry either.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Index,
    id::{AccessorId, GroupName, JobId, Namespace, PolicyName, RoleId, TaskName},
    keyring::Sealed,
    time::{Nanos, Timestamp},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AclPolicy {
    pub name: PolicyName,
    pub description: String,
    /// As written, in HCL or JSON.
    pub rules: String,
    pub attachment: Option<Attachment>,
    pub create_index: Index,
    pub modify_index: Index,
}

impl AclPolicy {
    /// The policy of callers who give no token.
    pub const ANONYMOUS: &str = "anonymous";

    /// The environment to whose tasks it is attached, and with which it ends.
    pub fn environment(&self) -> Option<&Namespace> {
        self.attachment.as_ref().map(|attachment| &attachment.namespace)
    }
}

/// The tasks whose identities have a policy. An empty name stands for all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachment {
    pub namespace: Namespace,
    pub job: JobId,
    pub group: GroupName,
    pub task: TaskName,
}

impl Attachment {
    /// Whether it takes in this task of its namespace.
    pub fn covers(&self, job: &str, group: &str, task: &str) -> bool {
        let pairs = [(&*self.job, job), (&*self.group, group), (&*self.task, task)];
        pairs.into_iter().all(|(wanted, name)| wanted.is_empty() || wanted == name)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AclRole {
    pub id: RoleId,
    pub name: String,
    pub description: String,
    pub policies: Vec<PolicyName>,
    pub create_index: Index,
    pub modify_index: Index,
}

words!(TokenKind { Client = "client", Management = "management" });

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AclToken {
    pub accessor: AccessorId,
    pub secret: StoredSecret,
    pub name: String,
    pub kind: TokenKind,
    /// They need not exist.
    pub policies: Vec<PolicyName>,
    pub roles: Vec<RoleId>,
    /// Kept for Nomad's tools. With one region it changes nothing.
    pub global: bool,
    pub expires_at: Option<Timestamp>,
    pub create_time: Timestamp,
    pub create_index: Index,
    pub modify_index: Index,
}

impl AclToken {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|time| time <= now)
    }

    /// From its creation to its expiry.
    pub fn ttl(&self) -> Option<Nanos> {
        self.expires_at.map(|time| time - self.create_time)
    }
}

/// A token's secret, which is never stored plain.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredSecret {
    /// Its SHA-256, by which a request finds the token.
    pub digest: Bytes,
    /// For showing it again to those who may see it.
    pub sealed: Sealed,
}

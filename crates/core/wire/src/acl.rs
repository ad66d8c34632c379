//! Policies, roles and tokens.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tarpan_model::{
    Index,
    access::{AclPolicy, AclRole, AclToken, Attachment, TokenKind},
    id::{AccessorId, GroupName, JobId, Namespace, PolicyName, PoolName, RoleId, TaskName},
};

use crate::{Base64, Span, Time};

/// An item of a list has no rules.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Policy {
    pub name: PolicyName,
    pub description: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rules: String,
    #[serde(rename = "RulesJSON", skip_serializing_if = "Value::is_null")]
    pub rules_json: Value,
    #[serde(rename = "JobACL")]
    pub job_acl: Option<JobAcl>,
    pub hash: Base64,
    pub create_index: Index,
    pub modify_index: Index,
}

impl Policy {
    pub fn stub(policy: &AclPolicy) -> Self {
        let job_acl = |Attachment { namespace, job, group, task }| JobAcl { namespace, job_id: job, group, task };
        Self {
            name: policy.name.clone(),
            description: policy.description.clone(),
            job_acl: policy.attachment.clone().map(job_acl),
            hash: crate::hash::of(&json!([policy.name, policy.description, policy.rules, policy.attachment])),
            create_index: policy.create_index,
            modify_index: policy.modify_index,
            ..Self::default()
        }
    }
}

/// A policy with its rules, which are shown even if they are empty. It is read as a [`Policy`].
#[derive(Debug, Clone, Serialize)]
pub struct WholePolicy<'a> {
    #[serde(flatten)]
    stub: Policy,
    #[serde(rename = "Rules")]
    rules: &'a str,
    #[serde(rename = "RulesJSON")]
    rules_json: Value,
}

impl<'a> WholePolicy<'a> {
    pub fn new(policy: &'a AclPolicy, rules_json: Value) -> Self {
        Self { stub: Policy::stub(policy), rules: &policy.rules, rules_json }
    }
}

/// The tasks that a policy is attached to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JobAcl {
    pub namespace: Namespace,
    #[serde(rename = "JobID")]
    pub job_id: JobId,
    pub group: GroupName,
    pub task: TaskName,
}

impl JobAcl {
    /// `None` if it names nothing.
    pub fn attachment(self) -> Option<Attachment> {
        let Self { namespace, job_id, group, task } = self;
        Some(Attachment { namespace, job: job_id, group, task }).filter(|it| !crate::is_default(it))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Role {
    #[serde(rename = "ID", serialize_with = "crate::or_blank")]
    pub id: Option<RoleId>,
    pub name: String,
    pub description: String,
    pub policies: Vec<PolicyLink>,
    pub hash: Base64,
    pub create_index: Index,
    pub modify_index: Index,
}

impl From<&AclRole> for Role {
    fn from(role: &AclRole) -> Self {
        Self {
            id: Some(role.id),
            name: role.name.clone(),
            description: role.description.clone(),
            policies: role.policies.iter().map(|name| PolicyLink { name: name.clone() }).collect(),
            hash: crate::hash::of(&json!([role.name, role.description, role.policies])),
            create_index: role.create_index,
            modify_index: role.modify_index,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PolicyLink {
    pub name: PolicyName,
}

/// In a request either field is enough, and the id wins.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RoleLink {
    #[serde(rename = "ID", serialize_with = "crate::or_blank")]
    pub id: Option<RoleId>,
    pub name: String,
}

/// An item of a list has no secret.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Token {
    #[serde(rename = "AccessorID", serialize_with = "crate::or_blank")]
    pub accessor_id: Option<AccessorId>,
    #[serde(rename = "SecretID", skip_serializing_if = "String::is_empty")]
    pub secret_id: String,
    pub name: String,
    #[serde(rename = "Type")]
    pub kind: TokenKind,
    pub policies: Vec<PolicyName>,
    pub roles: Vec<RoleLink>,
    pub global: bool,
    pub hash: Base64,
    pub create_time: Option<Time>,
    pub expiration_time: Option<Time>,
    #[serde(rename = "ExpirationTTL", serialize_with = "crate::or_blank")]
    pub expiration_ttl: Option<Span>,
    pub create_index: Index,
    pub modify_index: Index,
}

impl Token {
    /// The `AccessorID` that `/v1/acl/token/self` gives a caller who has no token.
    pub const ANONYMOUS: &str = "anonymous";
    /// The one that it gives everybody while access control is off.
    pub const ACLS_DISABLED: &str = "acls-disabled";

    /// Without the secret. `roles` are those of its roles that still exist.
    pub fn stub<'a>(token: &AclToken, roles: impl Iterator<Item = &'a AclRole>) -> Self {
        Self {
            accessor_id: Some(token.accessor),
            secret_id: String::new(),
            name: token.name.clone(),
            kind: token.kind,
            policies: token.policies.clone(),
            roles: roles.map(|role| RoleLink { id: Some(role.id), name: role.name.clone() }).collect(),
            global: token.global,
            hash: crate::hash::of(&json!([token.name, token.kind, token.global, token.policies, token.roles])),
            create_time: Some(Time(token.create_time)),
            expiration_time: token.expires_at.map(Time),
            expiration_ttl: token.ttl().map(Span),
            create_index: token.create_index,
            modify_index: token.modify_index,
        }
    }

    /// What stands for the token of a caller who has none. Its time is Go's zero.
    pub fn absent(accessor: &str, name: &str, policy: Option<&str>) -> Value {
        json!({
            "AccessorID": accessor, "SecretID": "", "Name": name, "Type": TokenKind::Client, "Policies": policy.map(|it| [it]),
            "Roles": null, "Global": false, "Hash": null, "CreateTime": "0001-01-01T00:00:00Z", "ExpirationTime": null,
            "ExpirationTTL": "", "CreateIndex": 0, "ModifyIndex": 0,
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct BootstrapRequest {
    /// A UUID, in place of a random one.
    pub bootstrap_secret: String,
}

/// Asks for a token with which nodes can join.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct JoinRequest {
    #[serde(rename = "TTL")]
    pub ttl: Span,
    pub node_name: String,
    pub node_pool: PoolName,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JoinToken {
    #[serde(rename = "JWT")]
    pub jwt: String,
}

/// In a request for the exchange, only the secret counts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OneTimeToken {
    #[serde(rename = "OneTimeSecretID")]
    pub secret: String,
    #[serde(rename = "AccessorID", serialize_with = "crate::or_blank")]
    pub accessor_id: Option<AccessorId>,
    pub expires_at: Option<Time>,
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OneTimeAnswer {
    pub index: Index,
    pub one_time_token: OneTimeToken,
}

/// What a one-time token is exchanged for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Exchanged {
    pub index: Index,
    pub token: Token,
}

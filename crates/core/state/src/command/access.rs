//! Changes to policies, roles and tokens.
//!
//! Invariant: a token's secret and expiry never change, and no two tokens share a secret. Knows nothing of what rules
//! mean, or of how secrets are made.

use std::sync::Arc;

use tarpan_model::{
    Index,
    access::{AclPolicy, AclRole, AclToken, StoredSecret, TokenKind},
    id::{AccessorId, PolicyName, RoleId},
    time::{Nanos, Timestamp},
};

use crate::{Change, Command, Refusal, Txn, refusal::refuse};

const MAX_TEXT: usize = 256;
const TOKENS_AT_A_TIME: usize = 1000;

fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if !(1..=128).contains(&name.len()) || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        refuse!("invalid {what} name {name:?}: use 1 to 128 letters, digits and hyphens");
    }
    Ok(())
}

fn check_text(what: &str, text: &str) -> Result<(), Refusal> {
    if text.len() > MAX_TEXT {
        refuse!("the {what} is longer than {MAX_TEXT} bytes");
    }
    Ok(())
}

/// Keeps the first occurrence of each.
fn without_repeats<T: Ord + Clone>(mut items: Vec<T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.retain(|item| seen.insert(item.clone()));
    items
}

/// The caller has checked that the rules parse.
#[derive(Debug, Clone)]
pub struct PutAclPolicy(pub AclPolicy);

impl Command for PutAclPolicy {
    type Output = ();
    const CAUSE: &str = "ACLPolicyUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        let policy = self.0;
        check_name("policy", &policy.name)?;
        check_text("description", &policy.description)?;
        if let Some(to) = &policy.attachment {
            let parts = [("namespace", &*to.namespace), ("job", &*to.job), ("group", &*to.group), ("task", &*to.task)];
            for ((outer, outer_name), (inner, inner_name)) in parts.iter().zip(&parts[1..]) {
                if outer_name.is_empty() && !inner_name.is_empty() {
                    refuse!("a policy that is attached to a {inner} must name its {outer} too");
                }
            }
        }
        let old = txn.acl_policy(&policy.name);
        let (create_index, modify_index) = old.map_or((txn.index(), 0), |old| (old.create_index, old.modify_index));
        let policy = AclPolicy { create_index, modify_index, ..policy };
        // Tools apply their policies again and again, and a change ends the streams of those who have the policy.
        if old.is_none_or(|old| **old != policy) {
            txn.write(Change::PutAclPolicy(Arc::new(AclPolicy { modify_index: txn.index(), ..policy })));
        }
        Ok(())
    }
}

/// Deleting one that does not exist is no error. Roles and tokens keep its name.
#[derive(Debug, Clone)]
pub struct DeleteAclPolicy(pub PolicyName);

impl Command for DeleteAclPolicy {
    type Output = ();
    const CAUSE: &str = "ACLPolicyDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        if txn.acl_policy(&self.0).is_some() {
            txn.write(Change::DeleteAclPolicy(self.0));
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Default)]
pub struct PutAclRole {
    /// `None` for a new one.
    pub id: Option<RoleId>,
    pub name: String,
    pub description: String,
    pub policies: Vec<PolicyName>,
}

impl Command for PutAclRole {
    type Output = Arc<AclRole>;
    const CAUSE: &str = "ACLRoleUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<AclRole>, Refusal> {
        let Self { id, name, description, policies } = self;
        check_name("role", &name)?;
        check_text("description", &description)?;
        if policies.is_empty() {
            refuse!("a role needs at least one policy");
        }
        if let Some(missing) = policies.iter().find(|policy| txn.acl_policy(policy).is_none()) {
            refuse!("cannot find policy {missing}");
        }
        if txn.acl_role_named(&name).is_some_and(|other| Some(other.id) != id) {
            refuse!("role with name {name} already exists");
        }
        let (id, create_index) = match id {
            Some(id) => (id, txn.acl_role(id).ok_or_else(|| Refusal::not_found("ACL role"))?.create_index),
            None => (RoleId::random(txn.rng), txn.index()),
        };
        let policies = without_repeats(policies);
        let role = Arc::new(AclRole { id, name, description, policies, create_index, modify_index: txn.index() });
        txn.write(Change::PutAclRole(role.clone()));
        Ok(role)
    }
}

#[derive(Debug, Clone)]
pub struct DeleteAclRole(pub RoleId);

impl Command for DeleteAclRole {
    type Output = ();
    const CAUSE: &str = "ACLRoleDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.acl_role(self.0).ok_or_else(|| Refusal::not_found("ACL role"))?;
        txn.write(Change::DeleteAclRole(self.0));
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RoleRef {
    Id(RoleId),
    Name(String),
}

/// The part of a token that can be changed.
#[derive(Debug, Clone, Default)]
pub struct TokenGrant {
    pub name: String,
    pub kind: TokenKind,
    pub policies: Vec<PolicyName>,
    pub roles: Vec<RoleRef>,
}

impl TokenGrant {
    fn write_over(self, token: AclToken, txn: &mut Txn<'_>) -> Result<Arc<AclToken>, Refusal> {
        let Self { name, kind, policies, roles } = self;
        check_text("token's name", &name)?;
        match (kind, policies.is_empty() && roles.is_empty()) {
            (TokenKind::Client, true) => refuse!("client token missing policies or roles"),
            (TokenKind::Management, false) => refuse!("management token cannot be associated with policies or roles"),
            (TokenKind::Client, false) | (TokenKind::Management, true) => {}
        }
        policies.iter().try_for_each(|policy| check_name("policy", policy))?;
        let find = |role: &RoleRef| {
            let (found, asked) = match role {
                RoleRef::Id(id) => (txn.acl_role(*id), id.to_string()),
                RoleRef::Name(name) => (txn.acl_role_named(name), name.clone()),
            };
            found.map(|role| role.id).ok_or_else(|| Refusal::Invalid(format!("cannot find role {asked}")))
        };
        let roles = without_repeats(roles.iter().map(find).collect::<Result<_, _>>()?);
        let policies = without_repeats(policies);
        let token = Arc::new(AclToken { name, kind, policies, roles, modify_index: txn.index(), ..token });
        txn.write(Change::PutAclToken(token.clone()));
        Ok(token)
    }
}

#[derive(Debug, Clone, Default)]
pub struct CreateAclToken {
    pub accessor: AccessorId,
    pub secret: StoredSecret,
    pub grant: TokenGrant,
    pub global: bool,
    /// Counted from now.
    pub ttl: Option<Nanos>,
}

impl Command for CreateAclToken {
    type Output = Arc<AclToken>;
    const CAUSE: &str = "ACLTokenUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<AclToken>, Refusal> {
        let Self { accessor, secret, grant, global, ttl } = self;
        if txn.acl_token(accessor).or(txn.acl_token_with_digest(&secret.digest)).is_some() {
            refuse!("another token has this secret; choose a new one");
        }
        let (create_index, create_time) = (txn.index(), txn.now);
        let expires_at = ttl.map(|ttl| create_time + ttl);
        let token = AclToken { accessor, secret, global, expires_at, create_index, create_time, ..AclToken::default() };
        grant.write_over(token, txn)
    }
}

#[derive(Debug, Clone)]
pub struct UpdateAclToken {
    pub accessor: AccessorId,
    pub grant: TokenGrant,
}

impl Command for UpdateAclToken {
    type Output = Arc<AclToken>;
    const CAUSE: &str = "ACLTokenUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<AclToken>, Refusal> {
        let old = AclToken::clone(txn.acl_token(self.accessor).ok_or_else(|| Refusal::not_found("ACL token"))?);
        self.grant.write_over(old, txn)
    }
}

#[derive(Debug, Clone)]
pub struct DeleteAclToken(pub AccessorId);

impl Command for DeleteAclToken {
    type Output = ();
    const CAUSE: &str = "ACLTokenDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<(), Refusal> {
        txn.acl_token(self.0).ok_or_else(|| Refusal::not_found("ACL token"))?;
        txn.write(Change::DeleteAclToken(self.0));
        Ok(())
    }
}

/// Makes the first management token. It works once, and once more for each `reset` that names the last time.
#[derive(Debug, Clone)]
pub struct BootstrapAcl {
    pub accessor: AccessorId,
    pub secret: StoredSecret,
    pub reset: Option<Index>,
}

impl Command for BootstrapAcl {
    type Output = Arc<AclToken>;
    const CAUSE: &str = "ACLTokenUpserted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<Arc<AclToken>, Refusal> {
        let Self { accessor, secret, reset } = self;
        match (txn.acl_bootstrap_index(), reset) {
            (Some(done), None) => refuse!("ACL bootstrap already done (reset index: {done})"),
            (Some(done), Some(reset)) if reset != done => {
                refuse!("Invalid bootstrap reset index (specified {reset}, reset index: {done})")
            }
            _ => txn.write(Change::PutAclBootstrap(txn.index())),
        }
        let grant = TokenGrant { name: "Bootstrap Token".into(), kind: TokenKind::Management, ..TokenGrant::default() };
        CreateAclToken { accessor, secret, grant, global: true, ttl: None }.apply(txn)
    }
}

/// Deletes some of the tokens that expired at least this long ago. Returns whether there may be more.
#[derive(Debug, Clone)]
pub struct CollectAclTokens(pub Nanos);

impl Command for CollectAclTokens {
    type Output = bool;
    const CAUSE: &str = "ACLTokenDeleted";

    fn apply(self, txn: &mut Txn<'_>) -> Result<bool, Refusal> {
        let cutoff: Timestamp = txn.now - self.0.max(Nanos::ZERO);
        let expired = txn.acl_tokens().filter(|token| token.has_expired(cutoff)).map(|token| token.accessor);
        let expired: Vec<_> = expired.take(TOKENS_AT_A_TIME).collect();
        expired.iter().for_each(|id| txn.write(Change::DeleteAclToken(*id)));
        Ok(expired.len() == TOKENS_AT_A_TIME)
    }
}

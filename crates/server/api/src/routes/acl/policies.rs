//! The routes of policies.

use std::sync::Arc;

use tarpan_acl::Policy;
use tarpan_model::{access::AclPolicy, id::Namespace};
use tarpan_state::{
    Snapshot,
    command::{DeleteAclPolicy, PutAclPolicy},
};
use tarpan_wire::acl::{self as wire, JobAcl};

use super::enabled;
use crate::{
    error::{Error, Result},
    listing::{ListRow, Listing, NamespaceScope, PagePosition},
    reply::Reply,
    request::Request,
};

impl ListRow for Arc<AclPolicy> {
    fn namespace(&self) -> Option<&Namespace> {
        None
    }

    fn position(&self) -> PagePosition<'_> {
        PagePosition::Name(&self.name)
    }
}

fn is_own(request: &Request, name: &str) -> bool {
    request.caller.as_ref().is_some_and(|caller| caller.has_policy(name))
}

/// Those that apply to the caller, which for a management token is all.
pub fn list(request: &Request, state: &Snapshot) -> Result<Reply> {
    enabled(request)?;
    let all = request.acl().is_management();
    let rows =
        state.acl_policies().filter(|it| it.name.starts_with(request.prefix()) && (all || is_own(request, &it.name)));
    Listing::new(request, &NamespaceScope::all(request), rows).show(&|policy| wire::Policy::stub(policy))
}

pub fn get(request: &Request, state: &Snapshot) -> Result<Reply> {
    enabled(request)?;
    if request.name() != AclPolicy::ANONYMOUS && !is_own(request, request.name()) {
        request.require_management()?;
    }
    let policy = state.acl_policy(request.name()).ok_or_else(|| Error::not_found("ACL policy"))?;
    let rules_json = Policy::parse(&policy.rules).map(|parsed| parsed.rules_json()).unwrap_or_default();
    Reply::json(&wire::WholePolicy::new(policy, rules_json))
}

pub async fn put(request: Request) -> Result<Reply> {
    enabled(&request)?;
    let wire::Policy { name, description, rules, job_acl, .. } = request.body()?;
    Policy::parse(&rules).map_err(|error| Error::invalid(format!("failed to parse rules: {error}")))?;
    let (name, attachment) = (request.name_agreeing_with(&name)?.into(), job_acl.and_then(JobAcl::attachment));
    let policy = AclPolicy { name, description, rules, attachment, ..AclPolicy::default() };
    Reply::done(request.submit(PutAclPolicy(policy)).await?.1)
}

pub async fn delete(request: Request) -> Result<Reply> {
    enabled(&request)?;
    Reply::done(request.submit(DeleteAclPolicy(request.name().into())).await?.1)
}

//! Finds the policies of a principal, and compiles them once.
//!
//! Invariant: compiled rights are cached under a key of all their inputs, so none can go stale.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tarpan_acl::{Acl, Policy, Workload};
use tarpan_model::{
    Index,
    access::{AclPolicy, TokenKind},
    id::{Namespace, PolicyName},
};
use tarpan_state::Snapshot;

use super::Principal;

const MAX_COMPILED: usize = 4096;

/// All that a caller's rights depend on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum RightsKey {
    Management,
    Environment(Namespace),
    /// Each policy with the index of its last change.
    Policies(Vec<(PolicyName, Index)>, Option<Workload>),
    /// The same, with the right to read all variables of the task's environment.
    Templates(Vec<(PolicyName, Index)>, Workload),
}

impl RightsKey {
    pub fn of(principal: &Principal, view: &Snapshot) -> Self {
        let (policies, workload): (Vec<&Arc<AclPolicy>>, _) = match principal {
            Principal::Anyone | Principal::Owner => return Self::Management,
            Principal::Token(token) if token.kind == TokenKind::Management => return Self::Management,
            Principal::Environment { name, .. } => return Self::Environment(name.clone()),
            Principal::Anonymous => (view.acl_policy(AclPolicy::ANONYMOUS).into_iter().collect(), None),
            Principal::Token(token) => {
                let of_roles = token.roles.iter().filter_map(|id| view.acl_role(*id)).flat_map(|role| &role.policies);
                (token.policies.iter().chain(of_roles).filter_map(|name| view.acl_policy(name)).collect(), None)
            }
            Principal::Task { workload, .. } => {
                let Workload { namespace, job, group, task } = workload;
                let applies =
                    |row: &&Arc<AclPolicy>| row.attachment.as_ref().is_some_and(|it| it.covers(job, group, task));
                (view.attached_policies(&namespace.as_str().into()).filter(applies).collect(), Some(workload.clone()))
            }
        };
        let mut versions: Vec<_> = policies.into_iter().map(|row| (row.name.clone(), row.modify_index)).collect();
        versions.sort();
        versions.dedup();
        Self::Policies(versions, workload)
    }

    fn compile(&self, view: &Snapshot) -> Acl {
        let rules = |versions: &[(PolicyName, Index)]| -> Vec<String> {
            versions.iter().filter_map(|(name, _)| view.acl_policy(name)).map(|row| row.rules.clone()).collect()
        };
        let (texts, workload) = match self {
            Self::Management => return Acl::management(),
            Self::Environment(name) => (vec![everything_in(name)], None),
            Self::Policies(versions, workload) => (rules(versions), workload.clone()),
            Self::Templates(versions, workload) => {
                ([rules(versions), vec![variables_in(&workload.namespace)]].concat(), Some(workload.clone()))
            }
        };
        match (texts.iter().map(|text| Policy::parse(text)).collect::<Result<Vec<_>, _>>(), workload) {
            (Ok(policies), Some(workload)) => Acl::workload(workload, &policies),
            (Ok(policies), None) => Acl::compile(&policies),
            // What cannot be read may have been a denial.
            (Err(error), _) => {
                tracing::error!(
                    %error,
                    grounds = ?self,
                    "a stored policy cannot be read, so its holders have no rights"
                );
                Acl::default()
            }
        }
    }
}

/// An environment's name has nothing that would need quoting, and no wildcard.
fn everything_in(name: &Namespace) -> String {
    format!(
        r#"namespace "{name}" {{
             policy       = "write"
             capabilities = ["alloc-node-exec"]
             variables {{
               path "*" {{ capabilities = ["list", "read", "write", "destroy"] }}
             }}
           }}"#
    )
}

fn variables_in(name: &str) -> String {
    format!(
        r#"namespace "{name}" {{
             variables {{
               path "*" {{ capabilities = ["list", "read"] }}
             }}
           }}"#
    )
}

#[derive(Default)]
pub(crate) struct RightsCache(Mutex<HashMap<RightsKey, Arc<Acl>>>);

impl RightsCache {
    /// For after a restore, when an index may stand for another cluster's policy.
    pub(crate) fn forget(&self) {
        self.0.lock().clear();
    }

    /// `rights_key` must come from `view`.
    pub(super) fn get(&self, rights_key: &RightsKey, view: &Snapshot) -> Arc<Acl> {
        if let Some(acl) = self.0.lock().get(rights_key) {
            return acl.clone();
        }
        let acl = Arc::new(rights_key.compile(view));
        let mut known = self.0.lock();
        if known.len() >= MAX_COMPILED {
            known.clear();
        }
        known.insert(rights_key.clone(), acl.clone());
        acl
    }
}

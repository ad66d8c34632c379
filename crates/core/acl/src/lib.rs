//! Decides what a caller may do, from Nomad's ACL policies merged into one [`Acl`] per token.
//!
//! Invariant: nothing is allowed unless a rule grants it, only the closest rule for a name counts, and there a
//! denial beats every grant. Knows nothing of tokens, roles or routes.

mod capability;
mod grants;
mod policy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use tarpan_text::wildcard;

use self::capability::PolicyLevel;
pub use self::capability::{Access, Area, HostVolumeCap, NamespaceCap, NodePoolCap, OperatorCap, VariableCap};
use self::grants::{Granted, Grants};
pub use self::policy::Policy;
pub use tarpan_hcl1::Error as PolicyError;

/// The task that a workload identity was issued to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    pub namespace: String,
    /// For a dispatched or periodic child, the id of its parent.
    pub job: String,
    pub group: String,
    pub task: String,
}

impl Workload {
    /// The variables that it reads without any policy.
    pub fn variable_paths(&self) -> [String; 4] {
        let Self { job, group, task, .. } = self;
        [
            "nomad/jobs".into(),
            format!("nomad/jobs/{job}"),
            format!("nomad/jobs/{job}/{group}"),
            format!("nomad/jobs/{job}/{group}/{task}"),
        ]
    }
}

/// The rights of one caller. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Acl {
    management: bool,
    workload: Option<Workload>,
    namespaces: Grants<NamespaceCap, 1>,
    variables: Grants<VariableCap, 2>,
    node_pools: Grants<NodePoolCap, 1>,
    host_volumes: Grants<HostVolumeCap, 1>,
    operator: Granted<OperatorCap>,
    /// `None` is a denial.
    areas: BTreeMap<Area, Option<Access>>,
}

impl Acl {
    /// A management token, or anyone when access control is off.
    pub fn management() -> Self {
        Self { management: true, ..Self::default() }
    }

    /// A caller without a token, who has the rights of the policy named `anonymous` if there is one.
    pub fn anonymous(policy: Option<&Policy>) -> Self {
        Self::compile(policy)
    }

    /// A task's identity: its own variables, its namespace's services, and what policies attached to it add or deny.
    pub fn workload<'a>(workload: Workload, attached: impl IntoIterator<Item = &'a Policy>) -> Self {
        Self { workload: Some(workload), ..Self::compile(attached) }
    }

    /// A client token, from its policies and those of its roles, in any order.
    pub fn compile<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Self {
        let mut acl = Self::default();
        for policy in policies {
            for (rule, paths) in &policy.namespaces {
                acl.namespaces.add([&rule.name], &rule.capabilities);
                paths.iter().for_each(|path| acl.variables.add([&rule.name, &path.name], &path.capabilities));
            }
            policy.node_pools.iter().for_each(|rule| acl.node_pools.add([&rule.name], &rule.capabilities));
            policy.host_volumes.iter().for_each(|rule| acl.host_volumes.add([&rule.name], &rule.capabilities));
            acl.operator.0.extend(policy.operator.iter().flat_map(|rule| &rule.capabilities));
            for (area, level) in &policy.areas {
                let access = match level {
                    PolicyLevel::List => Some(Access::List),
                    PolicyLevel::Read => Some(Access::Read),
                    PolicyLevel::Write => Some(Access::Write),
                    PolicyLevel::Deny | PolicyLevel::Scale => None,
                };
                let held = acl.areas.entry(*area).or_insert(access);
                *held = held.zip(access).map(|(a, b)| a.max(b));
            }
        }
        acl
    }

    pub fn is_management(&self) -> bool {
        self.management
    }

    /// Ask for the finest capability: `submit-job` includes `purge-job` and others, and `read-fs` includes
    /// `read-logs`.
    pub fn allows_namespace(&self, namespace: &str, wanted: NamespaceCap) -> bool {
        self.management || self.namespaces.allows([namespace], wanted)
    }

    /// Whether some rule grants `wanted`. A list across namespaces may then go ahead, checking each row.
    pub fn allows_some_namespace(&self, wanted: NamespaceCap) -> bool {
        self.management || self.namespaces.granting().any(|(_, granted)| granted.allows(wanted))
    }

    /// Whether the caller has any right in the namespace, and so may know that it exists.
    pub fn sees_namespace(&self, namespace: &str) -> bool {
        let has_variables = || self.variables.granting().any(|([pattern, _], _)| wildcard::matches(pattern, namespace));
        self.management
            || self.namespaces.closest([namespace]).is_some_and(Granted::allows_any)
            || (!self.is_denied_namespace(namespace) && has_variables())
    }

    pub fn sees_some_namespace(&self) -> bool {
        self.management || self.namespaces.granting().next().is_some() || self.variables.granting().next().is_some()
    }

    /// The namespace that its rules grant something in, if there is exactly one.
    pub fn only_namespace(&self) -> Option<&str> {
        let of_variables = self.variables.granting().map(|([name, _], _)| name);
        let mut names = self.namespaces.granting().map(|([name], _)| name).chain(of_variables);
        let first = names.next().filter(|name| !name.contains('*'))?;
        names.all(|name| name == first).then_some(first)
    }

    /// It is a task's identity, which has some rights without any rule.
    pub fn is_workload(&self) -> bool {
        self.workload.is_some()
    }

    pub fn allows_reading_services(&self, namespace: &str) -> bool {
        self.allows_namespace(namespace, NamespaceCap::ReadJob)
            || (self.workload_in(namespace).is_some() && !self.is_denied_namespace(namespace))
    }

    pub fn allows_variable(&self, namespace: &str, path: &str, wanted: VariableCap) -> bool {
        let rule = self.variables.closest([namespace, path]);
        if self.is_denied_namespace(namespace) || rule.is_some_and(Granted::is_denied) {
            return false;
        }
        let is_own = |workload: &Workload| workload.variable_paths().iter().any(|own| own == path);
        self.management
            || rule.is_some_and(|granted| granted.allows(wanted))
            || (matches!(wanted, VariableCap::Read | VariableCap::List)
                && self.workload_in(namespace).is_some_and(is_own))
    }

    /// False only if it is allowed for no path of any namespace.
    pub fn may_list_variables(&self) -> bool {
        let lists = |(_, granted): (_, &Granted<VariableCap>)| granted.allows(VariableCap::List);
        self.management || self.is_workload() || self.variables.granting().any(lists)
    }

    pub fn allows_node_pool(&self, pool: &str, wanted: NodePoolCap) -> bool {
        self.management || self.node_pools.allows([pool], wanted)
    }

    pub fn allows_some_node_pool(&self, wanted: NodePoolCap) -> bool {
        self.management || self.node_pools.granting().any(|(_, granted)| granted.allows(wanted))
    }

    pub fn allows_host_volume(&self, volume: &str, wanted: HostVolumeCap) -> bool {
        self.management || self.host_volumes.allows([volume], wanted)
    }

    pub fn allows_operator(&self, wanted: OperatorCap) -> bool {
        self.management || self.operator.allows(wanted)
    }

    pub fn allows(&self, area: Area, wanted: Access) -> bool {
        self.management || self.areas.get(&area).is_some_and(|held| *held >= Some(wanted))
    }

    fn is_denied_namespace(&self, namespace: &str) -> bool {
        self.namespaces.closest([namespace]).is_some_and(Granted::is_denied)
    }

    fn workload_in(&self, namespace: &str) -> Option<&Workload> {
        self.workload.as_ref().filter(|workload| workload.namespace == namespace)
    }
}

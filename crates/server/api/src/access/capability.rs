//! The namespace capabilities that a route can require, and whether a caller's ACL grants them.

use tarpan_acl::{Acl, NamespaceCap, VariableCap};

macro_rules! capabilities {
    ($($name:ident),* $(,)?) => {
        /// What can be allowed in a namespace. Most are the fine-grained capabilities of Nomad's policies.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Capability {
            /// Any one of the others.
            Any,
            /// `read-job`, or the identity of one of the namespace's tasks.
            ReadServices,
            /// Some variables may be listed. The handler checks which.
            ListVariables,
            ReadVariable,
            WriteVariable,
            DestroyVariable,
            $($name),*
        }

        impl Capability {
            fn rule(self) -> Rule {
                match self {
                    Self::Any => Rule::Any,
                    Self::ReadServices => Rule::Services,
                    Self::ListVariables => Rule::SomeVariables,
                    Self::ReadVariable => Rule::Variable(VariableCap::Read),
                    Self::WriteVariable => Rule::Variable(VariableCap::Write),
                    Self::DestroyVariable => Rule::Variable(VariableCap::Destroy),
                    $(Self::$name => Rule::Named(NamespaceCap::$name)),*
                }
            }
        }
    };
}

capabilities! {
    ListJobs, ParseJob, ReadJob, SubmitJob, RegisterJob, PlanJob, RevertJob, DeregisterJob, PurgeJob, EvaluateJob,
    TagJobVersion, StableJob, ForcePeriodicJob, DispatchJob, ScaleJob, ReadJobScaling, ListScalingPolicies,
    ReadScalingPolicy, PromoteDeployment, PauseDeployment, FailDeployment, SetAllocHealthDeployment, ReadLogs, ReadFs,
    AllocExec, AllocNodeExec, AllocLifecycle, GcAllocation, DeleteServiceRegistration, UnblockDeployment,
}

enum Rule {
    Any,
    Services,
    SomeVariables,
    Variable(VariableCap),
    Named(NamespaceCap),
}

impl Capability {
    /// `path` is used only for variable capabilities.
    pub(crate) fn is_held(self, acl: &Acl, namespace: &str, path: &str) -> bool {
        match self.rule() {
            Rule::Any => acl.sees_namespace(namespace),
            Rule::Services => acl.allows_reading_services(namespace),
            Rule::SomeVariables => acl.sees_namespace(namespace) || acl.allows_reading_services(namespace),
            Rule::Variable(wanted) => acl.allows_variable(namespace, path, wanted),
            Rule::Named(wanted) => acl.allows_namespace(namespace, wanted),
        }
    }

    /// False only if it is held in no namespace and for no path.
    pub(crate) fn may_be_held(self, acl: &Acl) -> bool {
        match self.rule() {
            Rule::Any => acl.sees_some_namespace(),
            Rule::Services => acl.is_workload() || acl.allows_some_namespace(NamespaceCap::ReadJob),
            Rule::SomeVariables | Rule::Variable(_) => acl.is_workload() || acl.sees_some_namespace(),
            Rule::Named(wanted) => acl.allows_some_namespace(wanted),
        }
    }
}

/// Worded to follow "this needs" in an error message.
impl std::fmt::Display for Capability {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.rule() {
            Rule::Any => f.write_str("some right"),
            Rule::Services => NamespaceCap::ReadJob.fmt(f),
            Rule::SomeVariables => f.write_str("a right to variables"),
            Rule::Variable(wanted) => write!(f, "the right to {wanted} this variable"),
            Rule::Named(wanted) => wanted.fmt(f),
        }
    }
}

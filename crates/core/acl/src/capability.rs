//! The capabilities that rules grant, and those that each `policy` level expands to.

use std::fmt::{self, Debug, Display};

/// An enum that is written as one of a fixed set of keywords.
pub(crate) trait Keyword: Copy + Ord + Debug + Display + 'static {
    const ALL: &'static [Self];
}

macro_rules! keywords {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $keyword:literal),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant),+ }

        impl Keyword for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $keyword),+ })
            }
        }
    )+};
}

keywords! {
    /// The value of `policy = …`.
    PolicyLevel { Deny = "deny", List = "list", Read = "read", Scale = "scale", Write = "write" }

    /// A right over something that has no finer capabilities. Each includes those before it.
    Access { List = "list", Read = "read", Write = "write" }

    /// The parts of the cluster that have one rule each, with no name.
    Area { Agent = "agent", Node = "node", Operator = "operator", Plugin = "plugin", Quota = "quota" }

    NamespaceCap {
        Deny = "deny", ListJobs = "list-jobs", ParseJob = "parse-job", ReadJob = "read-job", SubmitJob = "submit-job",
        DispatchJob = "dispatch-job", ReadLogs = "read-logs", ReadFs = "read-fs", AllocExec = "alloc-exec",
        AllocNodeExec = "alloc-node-exec", AllocLifecycle = "alloc-lifecycle", SentinelOverride = "sentinel-override",
        CsiRegisterPlugin = "csi-register-plugin", CsiWriteVolume = "csi-write-volume",
        CsiReadVolume = "csi-read-volume", CsiListVolume = "csi-list-volume", CsiMountVolume = "csi-mount-volume",
        HostVolumeCreate = "host-volume-create", HostVolumeRegister = "host-volume-register",
        HostVolumeRead = "host-volume-read", HostVolumeWrite = "host-volume-write",
        HostVolumeDelete = "host-volume-delete", ListScalingPolicies = "list-scaling-policies",
        ReadScalingPolicy = "read-scaling-policy", ReadJobScaling = "read-job-scaling", ScaleJob = "scale-job",
        SubmitRecommendation = "submit-recommendation", RegisterJob = "register-job", RevertJob = "revert-job",
        DeregisterJob = "deregister-job", PurgeJob = "purge-job", EvaluateJob = "evaluate-job", PlanJob = "plan-job",
        TagJobVersion = "tag-job-version", StableJob = "stable-job", FailDeployment = "fail-deployment",
        PauseDeployment = "pause-deployment", PromoteDeployment = "promote-deployment",
        UnblockDeployment = "unblock-deployment", CancelDeployment = "cancel-deployment",
        SetAllocHealthDeployment = "set-alloc-health-deployment", GcAllocation = "gc-allocation",
        PauseAllocation = "pause-allocation", ForcePeriodicJob = "force-periodic-job",
        DeleteServiceRegistration = "delete-service-registration",
    }

    VariableCap { Deny = "deny", List = "list", Read = "read", Write = "write", Destroy = "destroy" }

    NodePoolCap { Deny = "deny", Read = "read", Write = "write", Delete = "delete" }

    HostVolumeCap { Deny = "deny", MountReadOnly = "mount-readonly", MountReadWrite = "mount-readwrite" }

    OperatorCap {
        Deny = "deny", SnapshotSave = "snapshot-save", LicenseRead = "license-read", KeyringRotate = "keyring-rotate",
        KeyringRead = "keyring-read", KeyringDelete = "keyring-delete",
    }
}

pub(crate) trait Capability: Keyword {
    /// Overrides every other capability.
    const DENY: Self;

    /// What `policy = "read"` and the like grant. `None` if the rule has no such policy.
    fn of(policy: PolicyLevel) -> Option<Vec<Self>>;

    /// Whether holding `self` is enough for `other`.
    fn includes(self, other: Self) -> bool {
        self == other
    }

    /// Capabilities that are together enough for this one, though none of them is alone.
    fn follows_from(self) -> Option<[Self; 2]> {
        None
    }
}

impl Capability for NamespaceCap {
    const DENY: Self = Self::Deny;

    #[rustfmt::skip]
    fn of(policy: PolicyLevel) -> Option<Vec<Self>> {
        use NamespaceCap::*;
        let read = [
            ListJobs, ParseJob, ReadJob, CsiListVolume, CsiReadVolume, ReadJobScaling, ListScalingPolicies,
            ReadScalingPolicy, HostVolumeRead,
        ];
        let write = [
            ScaleJob, SubmitJob, DispatchJob, ReadLogs, ReadFs, AllocExec, AllocLifecycle, CsiMountVolume,
            CsiWriteVolume, SubmitRecommendation, HostVolumeCreate,
        ];
        match policy {
            PolicyLevel::Deny => Some(vec![Deny]),
            PolicyLevel::Read => Some(read.into()),
            PolicyLevel::Write => Some(read.into_iter().chain(write).collect()),
            PolicyLevel::Scale => Some(vec![
                ListScalingPolicies, ReadScalingPolicy, ReadJobScaling, ScaleJob, ReadJob, SubmitRecommendation,
            ]),
            PolicyLevel::List => None,
        }
    }

    #[rustfmt::skip]
    fn includes(self, other: Self) -> bool {
        use NamespaceCap::*;
        self == other || matches!(
            (self, other),
            (SubmitJob, ParseJob | ScaleJob | RegisterJob | RevertJob | DeregisterJob | PurgeJob | EvaluateJob | PlanJob
                | TagJobVersion | StableJob | FailDeployment | PauseDeployment | PromoteDeployment | UnblockDeployment
                | CancelDeployment | SetAllocHealthDeployment | GcAllocation | PauseAllocation | ForcePeriodicJob
                | DeleteServiceRegistration)
            | (DispatchJob, ForcePeriodicJob)
            | (PurgeJob, DeregisterJob)
            | (ReadFs, ReadLogs)
            | (ReadJob, ReadJobScaling)
            | (HostVolumeWrite, HostVolumeRegister | HostVolumeCreate | HostVolumeDelete | HostVolumeRead)
            | (HostVolumeRegister, HostVolumeCreate | HostVolumeRead)
            | (HostVolumeCreate, HostVolumeRead)
        )
    }

    fn follows_from(self) -> Option<[Self; 2]> {
        matches!(self, Self::ListScalingPolicies | Self::ReadScalingPolicy).then_some([Self::ListJobs, Self::ReadJob])
    }
}

impl Capability for VariableCap {
    const DENY: Self = Self::Deny;

    fn of(_: PolicyLevel) -> Option<Vec<Self>> {
        None
    }

    fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Read, Self::List)
    }
}

impl Capability for NodePoolCap {
    const DENY: Self = Self::Deny;

    fn of(policy: PolicyLevel) -> Option<Vec<Self>> {
        read_or_write(policy, &[Self::Read], &[Self::Delete, Self::Read, Self::Write])
    }
}

impl Capability for HostVolumeCap {
    const DENY: Self = Self::Deny;

    fn of(policy: PolicyLevel) -> Option<Vec<Self>> {
        read_or_write(policy, &[Self::MountReadOnly], &[Self::MountReadOnly, Self::MountReadWrite])
    }

    fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::MountReadWrite, Self::MountReadOnly)
    }
}

impl Capability for OperatorCap {
    const DENY: Self = Self::Deny;

    fn of(policy: PolicyLevel) -> Option<Vec<Self>> {
        let write =
            [Self::SnapshotSave, Self::LicenseRead, Self::KeyringRotate, Self::KeyringRead, Self::KeyringDelete];
        read_or_write(policy, &[Self::LicenseRead, Self::KeyringRead], &write)
    }
}

fn read_or_write<C: Capability>(policy: PolicyLevel, read: &[C], write: &[C]) -> Option<Vec<C>> {
    match policy {
        PolicyLevel::Deny => Some(vec![C::DENY]),
        PolicyLevel::Read => Some(read.into()),
        PolicyLevel::Write => Some(write.into()),
        PolicyLevel::List | PolicyLevel::Scale => None,
    }
}

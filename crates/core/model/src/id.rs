//! Typed ids and names. Passing one kind for another does not compile, and cloning any of them is cheap.

use std::{borrow::Borrow, fmt, ops::Deref, ops::RangeInclusive, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Text that is not a whole UUID.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a UUID")]
pub struct NotAnId(pub String);

/// The values of all UUIDs whose text starts with `prefix`, which may have any length and may leave out hyphens.
fn span_of(prefix: &str) -> Option<RangeInclusive<u128>> {
    let (mut low, mut digits) = (0u128, 0u32);
    for digit in prefix.chars().filter(|c| *c != '-') {
        digits += 1;
        low |= u128::from(digit.to_digit(16)?) << 128u32.checked_sub(4 * digits)?;
    }
    Some(low..=low | u128::MAX.checked_shr(4 * digits).unwrap_or(0))
}

macro_rules! uuid_ids {
    ($($(#[$meta:meta])* $name:ident),* $(,)?) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u128);

        impl $name {
            pub const MIN: Self = Self(0);
            pub const MAX: Self = Self(u128::MAX);

            /// A fresh id from the caller's generator, so that a decision can be replayed. Not fit to be a secret.
            pub fn random(rng: &mut fastrand::Rng) -> Self {
                Self(rng.u128(..))
            }

            pub const fn from_u128(value: u128) -> Self {
                Self(value)
            }

            pub const fn as_u128(self) -> u128 {
                self.0
            }

            /// The first eight digits, as people see it in lists.
            pub fn short(self) -> String {
                format!("{:08x}", self.0 >> 96)
            }

            /// All ids that start with `prefix`, or `None` if none can.
            pub fn with_prefix(prefix: &str) -> Option<RangeInclusive<Self>> {
                span_of(prefix).map(|span| Self(*span.start())..=Self(*span.end()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                Uuid::from_u128(self.0).fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = NotAnId;

            fn from_str(text: &str) -> Result<Self, NotAnId> {
                Uuid::try_parse(text).map(|id| Self(id.as_u128())).map_err(|_| NotAnId(text.to_owned()))
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Uuid::from_u128(self.0).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Uuid::deserialize(deserializer).map(|id| Self(id.as_u128()))
            }
        }
    )*};
}

uuid_ids!(
    AllocId,
    NodeId,
    EvalId,
    DeploymentId,
    KeyId,
    LockId,
    ScalingPolicyId,
    AccessorId,
    RoleId,
    ClusterId,
    EpochId
);

macro_rules! names {
    ($($(#[$meta:meta])* $name:ident),* $(,)?) => {$(
        $(#[$meta])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl FromStr for $name {
            type Err = std::convert::Infallible;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Ok(text.into())
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                *self.0 == **other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&*self.0, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(crate::words::Parsed(std::marker::PhantomData))
            }
        }
    )*};
}

names!(
    /// The name of an environment, which Nomad's API calls a namespace.
    Namespace,
    JobId,
    GroupName,
    TaskName,
    PoolName,
    /// Of an add-on module, without the digits that give its order.
    ModuleName,
    /// Of a kind of custom resource, as its definition spells it.
    KindName,
    ResourceName,
    ServiceName,
    VariablePath,
    PolicyName,
    /// A sentence or label that many records share.
    Text,
);

impl Namespace {
    pub const DEFAULT: &str = "default";
}

impl PoolName {
    pub const DEFAULT: &str = "default";
    /// Stands for every pool. No node belongs to it.
    pub const ALL: &str = "all";
}

/// Identifies a job.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey {
    pub namespace: Namespace,
    pub id: JobId,
}

impl JobKey {
    pub fn new(namespace: impl Into<Namespace>, id: impl Into<JobId>) -> Self {
        Self { namespace: namespace.into(), id: id.into() }
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in namespace {:?}", self.id, self.namespace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_of_any_length_spans_the_ids_that_start_with_it() {
        let id: AllocId = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9".parse().unwrap();
        let text = id.to_string();
        for length in 0..=text.len() {
            assert!(AllocId::with_prefix(&text[..length]).unwrap().contains(&id), "{length}");
        }
        assert!(!AllocId::with_prefix("0a2").unwrap().contains(&id));
        assert_eq!(AllocId::with_prefix(&text), Some(id..=id));
        assert_eq!(AllocId::with_prefix("web"), None);
        assert_eq!(AllocId::with_prefix(&format!("{text}0")), None);
        assert_eq!(id.short(), "0a1b2c3d");
    }
}

//! Who is calling, and with what rights.
//!
//! Invariant: rights are worked out from the snapshot at hand, so a change to a token, a role or a policy counts from
//! the moment it is durable. Knows nothing of routes.

mod caller;
mod join_error;
mod joining;
mod jwt;
mod rights;
mod secrets;
#[cfg(test)]
mod tests;

pub use caller::{Caller, Principal, Unauthenticated};
pub use join_error::ServerTokenError;
pub(crate) use join_error::{CredentialError, JoinError};
pub use joining::JoinTokenCa;
pub(crate) use joining::PeerIdentity;
pub use jwt::SignError;
pub(crate) use rights::RightsCache;
use tarpan_model::time::Nanos;

/// Whom an agent trusts without proof.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AccessMode {
    /// `acl { enabled = false }`: anyone may do anything, and any node may join.
    Open,
    /// Callers need a token, and only the owner can make the first. Templates read all of their own environment.
    #[default]
    Closed,
    /// The same for `-dev` and `up`, whose user and root count as the owner on loopback.
    Personal,
    /// `acl { enabled = true }`: anyone may bootstrap once, and templates have only the rights of their task.
    Policies,
}

impl AccessMode {
    /// Whether callers and nodes must prove themselves.
    pub fn is_guarded(self) -> bool {
        self != Self::Open
    }

    /// The configuration does not say `acl.enabled`.
    pub fn is_default(self) -> bool {
        matches!(self, Self::Closed | Self::Personal)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AccessSettings {
    pub mode: AccessMode,
    /// The bounds on the life of a token that expires.
    pub token_min_ttl: Nanos,
    pub token_max_ttl: Nanos,
    pub join_default_ttl: Nanos,
    pub join_max_ttl: Nanos,
    /// An operator who writes the index of the last bootstrap to this file allows one more.
    pub reset_file: Option<std::path::PathBuf>,
}

impl Default for AccessSettings {
    fn default() -> Self {
        Self {
            mode: AccessMode::default(),
            token_min_ttl: Nanos::minutes(1),
            token_max_ttl: Nanos::hours(24),
            join_default_ttl: Nanos::minutes(5),
            join_max_ttl: Nanos::minutes(30),
            reset_file: None,
        }
    }
}

impl crate::Control {
    pub fn access(&self) -> &AccessSettings {
        &self.0.settings.access
    }
}

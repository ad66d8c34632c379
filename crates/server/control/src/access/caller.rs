//! From the token of a request to its caller, and the moment at which that no longer holds.

use std::{sync::Arc, time::Duration};

use tarpan_acl::{Acl, Workload};
use tarpan_model::{
    access::AclToken,
    alloc::Allocation,
    id::{AccessorId, AllocId, Namespace, TaskName},
    time::Timestamp,
};
use tarpan_state::{Snapshot, Table, Topic};

use super::{
    jwt::{Claims, Purpose},
    rights::RightsKey,
    secrets,
};
use crate::{Control, control::ControlState};

/// Timers run on the monotonic clock and expiry is in wall time, so a long wait looks at the clock again.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub enum Principal {
    /// Access control is off.
    Anyone,
    /// No token was given.
    Anonymous,
    /// The user that a server runs as, or root, on that server's machine.
    Owner,
    Token(Arc<AclToken>),
    Task {
        alloc: AllocId,
        workload: Workload,
    },
    /// The bearer of what [`Control::sign_for_environment`] gave.
    Environment {
        name: Namespace,
        holder: String,
    },
}

impl Principal {
    pub(crate) fn task(alloc: &Allocation, task: &TaskName) -> Self {
        let job = &alloc.job;
        let workload = Workload {
            namespace: job.namespace.to_string(),
            job: if job.parent_id.is_empty() { &job.id } else { &job.parent_id }.to_string(),
            group: alloc.group.to_string(),
            task: task.to_string(),
        };
        Self::Task { alloc: alloc.id, workload }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    #[error("ACL token not found")]
    Unknown,
    #[error("the Task API needs a token; give the task `identity {{ env = true }}`, and send its NOMAD_TOKEN")]
    Missing,
    #[error("ACL token expired")]
    Expired,
    #[error("the allocation or the environment that this token was for has ended")]
    Ended,
}

/// A token that is authentic. It may have expired or been revoked.
#[derive(Debug, Clone)]
enum Credential {
    None,
    Owner,
    Stored(AccessorId),
    Signed(Arc<Claims>),
}

#[derive(Debug, Clone)]
pub struct Caller {
    pub principal: Principal,
    pub acl: Arc<Acl>,
    credential: Credential,
    rights_key: RightsKey,
}

impl Caller {
    /// Whether some of its rights come from this policy.
    pub fn has_policy(&self, name: &str) -> bool {
        matches!(&self.rights_key, RightsKey::Policies(versions, _) if versions.iter().any(|(own, _)| *own == name))
    }

    fn expires_at(&self) -> Option<Timestamp> {
        match (&self.principal, &self.credential) {
            (Principal::Token(token), _) => token.expires_at,
            (_, Credential::Signed(claims)) => claims.expires_at(),
            _ => None,
        }
    }
}

impl Control {
    /// With access control off, the token is not looked at.
    pub fn authenticate(&self, token: Option<&str>) -> Result<Caller, Unauthenticated> {
        let view = self.0.store.snapshot();
        let credential = match token.filter(|_| self.access().mode.is_guarded()) {
            None => Credential::None,
            Some(token) => self.0.credential(token, &view)?,
        };
        self.0.resolve(credential, &view)
    }

    /// For a caller that the kernel has identified as the owner.
    pub fn authenticate_owner(&self) -> Result<Caller, Unauthenticated> {
        self.0.resolve(Credential::Owner, &self.0.store.snapshot())
    }

    /// Refuses whoever has no valid token, also with access control off.
    pub fn require_token(&self, token: Option<&str>) -> Result<(), Unauthenticated> {
        let view = self.0.store.snapshot();
        self.0.resolve(self.0.credential(token.ok_or(Unauthenticated::Missing)?, &view)?, &view).map(drop)
    }

    /// The same caller, with the rights that it has in `view`.
    pub fn reauthenticate(&self, caller: &Caller, view: &Snapshot) -> Result<Caller, Unauthenticated> {
        self.0.resolve(caller.credential.clone(), view)
    }

    /// Completes once the caller's token is no longer valid, or its rights have changed. Cancel-safe.
    pub async fn until_rights_change(&self, caller: &Caller) {
        let own = match &caller.principal {
            Principal::Anyone | Principal::Owner => return std::future::pending().await,
            Principal::Anonymous => None,
            Principal::Token(token) => Some(Topic::Token(token.accessor)),
            Principal::Task { alloc, .. } => Some(Topic::Alloc(*alloc)),
            Principal::Environment { name, .. } => Some(Topic::Within(Table::Environments, name.clone())),
        };
        let watch = self.0.store.watch(own.into_iter().chain([Topic::Table(Table::Rules)]));
        while self.reauthenticate(caller, &self.0.store.snapshot()).is_ok_and(|now| now.rights_key == caller.rights_key)
        {
            match caller
                .expires_at()
                .map(|time| (time - self.0.store.snapshot().clock().now()).to_std().min(LONGEST_SLEEP))
            {
                Some(left) => drop(tokio::time::timeout(left, watch.changed()).await),
                None => watch.changed().await,
            }
        }
    }
}

impl ControlState {
    fn credential(&self, token: &str, view: &Snapshot) -> Result<Credential, Unauthenticated> {
        if !token.contains('.') {
            let stored = view.acl_token_with_digest(&secrets::digest(token)).ok_or(Unauthenticated::Unknown)?;
            return Ok(Credential::Stored(stored.accessor));
        }
        let claims = self.verify(view, token).ok_or(Unauthenticated::Unknown)?;
        // It need only be fresh when the request arrives: a stream that it has opened goes on.
        if matches!(claims.purpose, Purpose::Owner) && !claims.has_expired(view.clock().now()) {
            return Ok(Credential::Owner);
        }
        Ok(Credential::Signed(claims.into()))
    }

    fn resolve(&self, credential: Credential, view: &Snapshot) -> Result<Caller, Unauthenticated> {
        let now = view.clock().now();
        let principal = match &credential {
            Credential::None if self.settings.access.mode.is_guarded() => Principal::Anonymous,
            Credential::None => Principal::Anyone,
            Credential::Owner => Principal::Owner,
            Credential::Stored(id) => match view.acl_token(*id).ok_or(Unauthenticated::Unknown)? {
                token if token.has_expired(now) => return Err(Unauthenticated::Expired),
                token => Principal::Token(token.clone()),
            },
            Credential::Signed(claims) => claims.principal(view, now)?,
        };
        let rights_key = RightsKey::of(&principal, view);
        Ok(Caller { acl: self.rights_cache.get(&rights_key, view), principal, credential, rights_key })
    }

    /// Those of the task's identity, and in the default mode all variables of its environment too.
    pub(crate) fn rights_of_templates(&self, view: &Snapshot, alloc: &Allocation, task: &TaskName) -> Arc<Acl> {
        let rights_key = match RightsKey::of(&Principal::task(alloc, task), view) {
            RightsKey::Policies(versions, Some(workload)) if self.settings.access.mode.is_default() => {
                RightsKey::Templates(versions, workload)
            }
            rights_key => rights_key,
        };
        self.rights_cache.get(&rights_key, view)
    }
}

//! Why a machine may not join. Each message is for that machine's operator.

use tarpan_model::id::PoolName;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum JoinError {
    /// In a cluster that uses its own CA.
    #[error("{0}; run the line that `tarpan node join-command` prints on a server")]
    WithClusterCa(CredentialError),
    #[error("{0}; make a token with `tarpan node intro create`, and pass it as -client-intro-token")]
    WithoutClusterCa(CredentialError),
    #[error(
        "this cluster takes nodes only over TLS; upgrade the node, and remove any `acl {{ enabled = false }}` or \
         `tls {{ rpc = false }}` from its configuration"
    )]
    TlsRequired,
}

/// What is wrong with a node's join token, certificate or enrolment. A [`JoinError`] shows it before its remedy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CredentialError {
    #[error("the node has neither a client certificate nor a join token")]
    Missing,
    #[error("its token is no join token of this cluster")]
    NotAJoinToken,
    #[error("its join token has expired")]
    TokenExpired,
    #[error("its join token is for node pool {allowed:?}, not {wanted:?}")]
    TokenForOtherPool { allowed: PoolName, wanted: PoolName },
    #[error("its join token is for a node named {allowed:?}, not {wanted:?}")]
    TokenForOtherName { allowed: String, wanted: String },
    #[error("its certificate no longer counts, since the node was purged or this state does not know it")]
    CertificateWithoutEnrolment,
    #[error("its certificate is that of another node")]
    CertificateOfOtherNode,
    #[error("its certificate is for node pool {allowed:?}, not {wanted:?}")]
    CertificateForOtherPool { allowed: PoolName, wanted: PoolName },
    #[error("the cluster does not know it, or has purged it, and it has no join token")]
    NotEnrolled,
    #[error("it was purged or ran in a server, and has no join token")]
    EnrolmentBarred,
    #[error("it has joined node pool {allowed:?}, not {wanted:?}")]
    EnrolledInOtherPool { allowed: PoolName, wanted: PoolName },
    #[error("it no longer has the key with which it joined")]
    EnrolledWithOtherKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ServerTokenError {
    #[error("its join token has expired; {SERVER_REMEDY}")]
    Expired,
    #[error("its token is not one for a server of this cluster; {SERVER_REMEDY}")]
    Invalid,
}

const SERVER_REMEDY: &str = "run the line that `tarpan node join-command -server` prints";

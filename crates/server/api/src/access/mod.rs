//! What a caller must be allowed in order to use a route, in the terms of Nomad's ACL policies.
//!
//! Invariant: no handler runs before [`authorize`] has checked the request against its route's [`Access`], and no
//! answer continues once the caller's rights have changed.

mod authorize;
mod capability;
pub(crate) mod one_time;
pub(crate) mod token;

pub use capability::Capability;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing.
    Open,
    /// No token, or a valid one. The handler shows only who the caller is.
    AnyCaller,
    /// Any valid token. The handler shows only what concerns that token.
    AnyToken,
    /// The capability in the namespace that the query names.
    Namespace(Capability),
    /// The same, but if the query names none then the body may. The handler checks the namespace that applies.
    QueryOrBody(Capability),
    /// The capability in the namespace of the record whose id is in the path.
    Record(Capability),
    /// The capability in the namespace that the query names. With `*`, the answer covers the namespaces where it is
    /// held.
    Filtered(Capability),
    /// The answer covers the namespaces where the capability is held, whichever the query names.
    AllNamespaces(Capability),
    /// The answer has records of several kinds, and the handler checks each kind.
    Mixed,
    Node(Level),
    /// The right to the pool in the path. Without one, the handler checks each pool.
    NodePool(Level),
    Agent(Level),
    Operator(Level),
    /// The operator's capability `snapshot-save`.
    SnapshotSave,
    /// A management token.
    Management,
}

impl Access {
    /// What the caller needs in a namespace for the answer to show that namespace's records.
    pub(crate) fn capability(self) -> Capability {
        match self {
            Self::Namespace(it)
            | Self::QueryOrBody(it)
            | Self::Record(it)
            | Self::Filtered(it)
            | Self::AllNamespaces(it) => it,
            _ => Capability::ReadJob,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Read,
    Write,
}

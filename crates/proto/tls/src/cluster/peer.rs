//! Identifies the peer of a connection to a server's link port.

use super::SERVER_NAME;
use crate::{Fingerprint, Socket, accept::peer_certificate, credentials::parse};

/// After the node's id, in the name of its certificate.
pub(super) const NODE_SUFFIX: &str = ".node.tarpan";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Peer {
    Server {
        authority: Fingerprint,
    },
    /// The caller checks against the state whether its certificate is still enrolled.
    Node {
        id: String,
        key: Fingerprint,
        authority: Fingerprint,
    },
}

impl Peer {
    /// `None` if it presented no certificate. The handshake has verified any that it presented.
    pub fn of(socket: &Socket) -> Option<Self> {
        let leaf = peer_certificate(socket)?;
        let fields = parse(leaf).ok()?;
        let authority = Fingerprint::from_digits(fields.issuer().iter_organizational_unit().next()?.as_slice())?;
        let name = fields.subject().iter_common_name().next()?.as_str().ok()?;
        match name {
            SERVER_NAME => Some(Self::Server { authority }),
            name => Some(Self::Node {
                id: name.strip_suffix(NODE_SUFFIX)?.to_owned(),
                key: Fingerprint::of_certificate(leaf)?,
                authority,
            }),
        }
    }
}

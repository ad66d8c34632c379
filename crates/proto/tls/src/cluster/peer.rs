//! Identifies the peer of a connection to a server's link port.

use x509_cert::{der::oid::ObjectIdentifier, name::Name};

use super::SERVER_NAME;
use crate::{Fingerprint, Socket, accept::peer_certificate, credentials::parse};

/// After the node's id, in the name of its certificate.
pub(super) const NODE_SUFFIX: &str = ".node.tarpan";
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const UNIT_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.11");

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
        let body = parse(leaf).ok()?;
        let authority = Fingerprint::from_digits(part(&body.issuer, UNIT_NAME)?)?;
        match str::from_utf8(part(&body.subject, COMMON_NAME)?).ok()? {
            SERVER_NAME => Some(Self::Server { authority }),
            name => Some(Self::Node {
                id: name.strip_suffix(NODE_SUFFIX)?.to_owned(),
                key: Fingerprint::of_certificate(leaf)?,
                authority,
            }),
        }
    }
}

fn part(name: &Name, kind: ObjectIdentifier) -> Option<&[u8]> {
    name.0.iter().flat_map(|parts| parts.0.iter()).find(|part| part.oid == kind).map(|part| part.value.value())
}

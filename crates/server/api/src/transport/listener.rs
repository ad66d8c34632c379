//! The listeners through which a connection reaches the API, and what each implies about its caller.
//!
//! Invariant: no address is trusted. A caller is the owner only if the kernel identifies it as such.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tarpan_control::{Principal, Unauthenticated};
use tokio::sync::OnceCell;

use crate::{Context, Role};

/// Says whether the connection to the first address from the second is the owner's own. It may block.
pub type OwnerCheck = fn(SocketAddr, SocketAddr) -> bool;

#[derive(Clone)]
pub(crate) enum Listener {
    /// `ports.http`.
    Port { local: SocketAddr, peer: SocketAddr, is_from_owner: Arc<OnceCell<bool>> },
    /// The link's port. Another server is trusted to say where its requests came from.
    Tunnel { peer: IpAddr, is_follower: bool },
    /// `DATA_DIR/api.sock`.
    OwnerSocket,
    /// A socket that a task or a hook was given.
    TenantSocket,
}

impl Listener {
    pub fn peer(&self) -> IpAddr {
        match self {
            Self::Port { peer, .. } => peer.ip().to_canonical(),
            Self::Tunnel { peer, .. } => *peer,
            Self::OwnerSocket | Self::TenantSocket => Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// For the audit log.
    pub fn describe(&self) -> String {
        match self {
            Self::Port { .. } | Self::Tunnel { .. } => self.peer().to_string(),
            Self::OwnerSocket => "api.sock".into(),
            Self::TenantSocket => "secrets/api.sock".into(),
        }
    }

    /// A browser can reach no socket, and the agent at the other end of a tunnel has checked the origin of its
    /// requests.
    pub fn serves_browsers(&self) -> bool {
        matches!(self, Self::Port { .. })
    }

    /// Whether a request has the owner's rights. One with a token that the cluster knows has that token's instead.
    pub async fn is_owner(&self, context: &Context, token: Option<&str>) -> bool {
        let Role::Server { control, .. } = context.role() else { return false };
        match (self, context.settings().owner_check) {
            (Self::OwnerSocket, _) => token.is_none(),
            (&Self::Port { local, peer, ref is_from_owner }, Some(check)) if self.peer().is_loopback() => {
                // A person's shell may hold the token of another cluster.
                let is_nobody = matches!(
                    control.authenticate(token).map(|caller| caller.principal),
                    Ok(Principal::Anonymous) | Err(Unauthenticated::Unknown)
                );
                let ask = || async { tarpan_files::run_blocking(move || check(local, peer)).await.unwrap_or(false) };
                is_nobody && *is_from_owner.get_or_init(ask).await
            }
            _ => false,
        }
    }
}

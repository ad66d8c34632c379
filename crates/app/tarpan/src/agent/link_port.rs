//! Accepts the connections of nodes, and hands each to the server.
//!
//! Invariant: when a function here returns, every connection that it accepted has ended.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tarpan_api::{AuditLog, ConnectionLimiter, RefusedJoin, TUNNEL_GREETING};
use tarpan_config::LinkLimits;
use tarpan_control::{Control, RefusedNode};
use tarpan_kit::CancellationToken;
use tarpan_link::{InProcess, Transport, enrol};
use tarpan_tls::cluster::Peer;
use tarpan_tls::{AgentTls, Socket, begins_with_handshake};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use super::enrolment::EnrolmentService;

const ENROLMENT_TIMEOUT: Duration = Duration::from_secs(15);

/// `ports.rpc`. Besides links it carries requests for certificates, and the API requests that client agents forward,
/// which go to `tunnels`.
#[derive(Clone)]
pub struct LinkPort {
    pub control: Control,
    pub tunnels: mpsc::Sender<Socket>,
    pub enrolment: EnrolmentService,
    pub tls: AgentTls,
    pub audit: Option<Arc<AuditLog>>,
    pub limits: LinkLimits,
    pub connections: ConnectionLimiter,
}

impl LinkPort {
    pub async fn serve(self, listener: TcpListener, cancel: CancellationToken) {
        let (port, tasks) = (Arc::new(self), TaskTracker::new());
        // Cancel-safe: a connection that is not accepted stays in the kernel's queue.
        while let Some(accepted) = cancel.run_until_cancelled(listener.accept()).await {
            let (stream, peer) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Most likely there are no file descriptors left, which is temporary.
                    warn!("cannot accept a node's connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let limit = if port.control.is_peer_server(peer.ip()) { 0 } else { port.limits.connections_per_client };
            let Some(permit) = port.connections.admit(peer.ip(), limit) else {
                debug!(%peer, "refused a connection beyond limits.rpc_max_conns_per_client");
                continue;
            };
            let (port, cancel) = (port.clone(), cancel.clone());
            tasks.spawn(async move {
                // Boxed, so that the handshake's memory is freed instead of being held for the life of the connection.
                let refused = match Box::pin(port.handshake(stream, &cancel)).await {
                    Some((link, Some(peer))) => port.control.serve_certified(link, &peer, cancel).await,
                    Some((link, None)) if port.tls.secures_link() => {
                        port.control.serve_trusted_node(link, cancel).await
                    }
                    Some((link, None)) => port.control.serve_node(link, cancel).await,
                    None => None,
                };
                if let Some(RefusedNode { name, reason }) = refused {
                    port.audit(peer, &name, &reason);
                }
                drop(permit);
            });
        }
        drop(listener);
        tasks.close();
        tasks.wait().await;
    }

    /// Returns the connection if it is a node's link, with the peer if the cluster's own CA has certified it.
    async fn handshake(&self, stream: TcpStream, cancel: &CancellationToken) -> Option<(Transport, Option<Peer>)> {
        let from = stream.peer_addr().ok()?;
        let opening = timeout(self.limits.handshake_timeout, self.open(stream));
        match cancel.run_until_cancelled(opening).await?.ok()? {
            Ok(Accepted::Link(socket, peer)) => return Some((Transport::new(socket), peer)),
            // This fails only while the agent stops.
            Ok(Accepted::Tunnel(socket)) => drop(self.tunnels.send(socket).await),
            Ok(Accepted::Enrolment(socket)) => {
                let refused = |name: &str, reason: &str| self.audit(from, name, reason);
                // If this fails, the machine asks again.
                let serving = timeout(ENROLMENT_TIMEOUT, self.enrolment.serve(socket, from.ip(), refused));
                drop(cancel.run_until_cancelled(serving).await);
            }
            Err(error) if matches!(error.kind(), ErrorKind::Other | ErrorKind::InvalidData) => {
                warn!(peer = %from, "refused a connection to the link's port: {error}");
                self.audit(from, "", &error.to_string());
            }
            // A load balancer's probe hangs up without sending anything.
            Err(_) => {}
        }
        None
    }

    fn audit(&self, from: SocketAddr, name: &str, reason: &str) {
        if let Some(log) = &self.audit {
            log.refused_join(RefusedJoin { from: from.ip(), name, reason });
        }
    }

    async fn open(&self, stream: TcpStream) -> io::Result<Accepted> {
        stream.set_nodelay(true)?;
        let is_ours =
            self.tls.has_cluster_link() && begins_with_handshake(&stream).await? && self.control.uses_own_ca();
        let mut socket = match is_ours {
            true => self.accept_with_own_ca(stream).await?,
            false => self.tls.accept_link(stream).await?,
        };
        let peer = if is_ours { Peer::of(&socket) } else { None };
        match *socket.fill_buf().await?.first().ok_or(ErrorKind::UnexpectedEof)? {
            enrol::GREETING if is_ours => Ok(Accepted::Enrolment(socket)),
            _ if is_ours && peer.is_none() => Err(io::Error::other("it has shown no certificate")),
            TUNNEL_GREETING if self.control.may_tunnel(peer.as_ref()) => Ok(Accepted::Tunnel(socket)),
            TUNNEL_GREETING => Err(io::Error::other("it passes requests on, and has no certificate that counts")),
            _ => Ok(Accepted::Link(socket, peer)),
        }
    }

    async fn accept_with_own_ca(&self, stream: TcpStream) -> io::Result<Socket> {
        let authorities = self.control.loaded_cas().await.map_err(io::Error::other)?;
        Ok(authorities.link.acceptor.accept(stream).await?)
    }
}

/// An accepted connection, classified by its first byte.
enum Accepted {
    Link(Socket, Option<Peer>),
    Tunnel(Socket),
    Enrolment(Socket),
}

/// Serves the nodes of this very agent.
pub async fn serve_own_nodes(control: Control, mut dials: InProcess, cancel: CancellationToken) {
    let tasks = TaskTracker::new();
    while let Some(Some(transport)) = cancel.run_until_cancelled(dials.recv()).await {
        let (control, cancel) = (control.clone(), cancel.clone());
        tasks.spawn(async move { control.serve_trusted_node(transport, cancel).await });
    }
    tasks.close();
    tasks.wait().await;
}

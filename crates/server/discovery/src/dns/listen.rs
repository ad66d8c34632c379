//! The UDP and TCP sockets of one address.
//!
//! Invariant: the queries and connections in flight are bounded, and one that waits delays no other.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tarpan_kit::{Exit, Supervisor, Turns};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::answer::Transport;
use super::responder::{Arrival, ListenerKind, Responder};

pub(super) const MAX_DATAGRAM: usize = 8192;
/// More than the responder lets wait, so that there is always room for a query that it can answer at once.
const QUERIES_IN_FLIGHT: usize = 640;
const CONNECTIONS: usize = 384;
pub(super) const CONNECTIONS_PER_CLIENT: usize = 128;
/// How long a whole query may take to arrive, or a whole reply to be sent.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);
/// After an error such as a lack of file descriptors.
const PAUSE: Duration = Duration::from_millis(50);

/// Binds both sockets or neither, and returns their address.
pub(super) fn start(
    listeners: &Supervisor<String>,
    address: SocketAddr,
    listener_kind: ListenerKind,
    responder: &Arc<Responder>,
) -> io::Result<SocketAddr> {
    let tcp = std::net::TcpListener::bind(address)?;
    let address = tcp.local_addr()?;
    let udp = std::net::UdpSocket::bind(address)?;
    tcp.set_nonblocking(true)?;
    udp.set_nonblocking(true)?;
    let shared = Arc::new((UdpSocket::from_std(udp)?, TcpListener::from_std(tcp)?, responder.clone()));
    let started = listeners.start(address.to_string(), move |cancel| {
        let shared = shared.clone();
        async move {
            let (udp, tcp, responder) = &*shared;
            // Cancel-safe: a client retries a query that is dropped.
            let both = async {
                tokio::join!(
                    serve_udp(udp, address.ip(), listener_kind, responder),
                    serve_tcp(tcp, listener_kind, responder)
                )
            };
            cancel.run_until_cancelled(both).await;
            Ok(Exit::Stopped)
        }
    });
    started.map(|()| address).map_err(io::Error::other)
}

async fn serve_udp(socket: &UdpSocket, to: IpAddr, listener_kind: ListenerKind, responder: &Responder) -> Infallible {
    let (mut buffer, mut in_flight) = (vec![0; MAX_DATAGRAM], FuturesUnordered::new());
    loop {
        // Cancel-safe: neither arm takes anything unless it wins.
        let received = tokio::select! {
            biased;
            Some(()) = in_flight.next() => continue,
            received = socket.recv_from(&mut buffer), if in_flight.len() < QUERIES_IN_FLIGHT => received,
        };
        let Ok((length, from)) = received else {
            sleep(PAUSE).await;
            continue;
        };
        let packet = buffer[..length].to_vec();
        in_flight.push(async move {
            let arrival = Arrival { from: from.ip(), to, listener_kind, over: Transport::Udp };
            if let Some(reply) = responder.respond(&packet, arrival).await {
                let _ = socket.send_to(&reply, from).await;
            }
        });
    }
}

async fn serve_tcp(listener: &TcpListener, listener_kind: ListenerKind, responder: &Responder) -> Infallible {
    let (mut connections, permits) = (FuturesUnordered::new(), Turns::new(CONNECTIONS, CONNECTIONS_PER_CLIENT));
    loop {
        // Cancel-safe: neither arm takes anything unless it wins.
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.next() => continue,
            accepted = listener.accept(), if connections.len() < CONNECTIONS => accepted,
        };
        match accepted {
            Ok((stream, from)) => {
                let Some(permit) = permits.try_take(responder.client(from.ip())) else { continue };
                connections.push(async move {
                    let _permit = permit;
                    serve_connection(stream, from, listener_kind, responder).await
                });
            }
            Err(_) => sleep(PAUSE).await,
        }
    }
}

async fn serve_connection(
    mut stream: TcpStream,
    from: SocketAddr,
    listener_kind: ListenerKind,
    responder: &Responder,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let arrival = Arrival { from: from.ip(), to: stream.local_addr()?.ip(), listener_kind, over: Transport::Tcp };
    loop {
        let packet = timeout(TCP_TIMEOUT, read_framed(&mut stream)).await??;
        let Some(reply) = responder.respond(&packet, arrival).await else {
            return Ok(());
        };
        timeout(TCP_TIMEOUT, write_framed(&mut stream, &reply)).await??;
    }
}

pub(super) async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut packet).await?;
    Ok(packet)
}

pub(super) async fn write_framed(stream: &mut TcpStream, packet: &[u8]) -> io::Result<()> {
    let length = u16::try_from(packet.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), packet].concat()).await
}

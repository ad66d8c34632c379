//! Forwards a query to upstream servers.
//!
//! Invariant: it is sent from a new port with a new id, and only a reply to that same question is returned.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Header, MessageType, Query, ResponseCode};
use hickory_proto::serialize::binary::{BinDecodable, BinDecoder};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::answer::Transport;
use super::listen::{MAX_DATAGRAM, read_framed, write_framed};

/// The timeout of each server but the last, which may be doing a slow recursion.
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(2);
const LAST_UPSTREAM_TIMEOUT: Duration = Duration::from_secs(5);

/// The reply of the first server that has one other than a failure, or else the last failure.
pub(super) async fn ask(servers: &[SocketAddr], packet: &[u8], question: &Query, over: Transport) -> Option<Vec<u8>> {
    let (their_id, rest) = packet.split_first_chunk::<2>()?;
    let mut best = None;
    for (position, &server) in servers.iter().enumerate() {
        let id: [u8; 2] = ring::rand::generate(&ring::rand::SystemRandom::new()).ok()?.expose();
        let time_limit = if position + 1 < servers.len() { UPSTREAM_TIMEOUT } else { LAST_UPSTREAM_TIMEOUT };
        let accept = |reply: &[u8]| outcome(reply, u16::from_be_bytes(id), question);
        match timeout(time_limit, exchange(server, &[&id, rest].concat(), over, accept)).await {
            Ok(Ok((code, mut reply))) => {
                reply[..2].copy_from_slice(their_id);
                best = Some(reply);
                if !matches!(code, ResponseCode::ServFail | ResponseCode::Refused) {
                    break;
                }
            }
            Ok(Err(error)) => tracing::debug!(%server, %error, "cannot pass a DNS query on"),
            Err(_) => tracing::debug!(%server, "no reply to a DNS query"),
        }
    }
    best
}

/// `None` if it is not a reply to this question.
fn outcome(reply: &[u8], id: u16, question: &Query) -> Option<ResponseCode> {
    let mut decoder = BinDecoder::new(reply);
    let header =
        Header::read(&mut decoder).ok().filter(|it| it.id == id && it.message_type == MessageType::Response)?;
    let is_bare_error = header.counts.queries == 0 && header.response_code != ResponseCode::NoError;
    (is_bare_error || Query::read(&mut decoder).ok()? == *question).then_some(header.response_code)
}

async fn exchange(
    server: SocketAddr,
    query: &[u8],
    over: Transport,
    accept: impl Fn(&[u8]) -> Option<ResponseCode>,
) -> io::Result<(ResponseCode, Vec<u8>)> {
    if over == Transport::Tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_framed(&mut stream, query).await?;
        let reply = read_framed(&mut stream).await?;
        return Ok((accept(&reply).ok_or(io::ErrorKind::InvalidData)?, reply));
    }
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut reply = vec![0; MAX_DATAGRAM];
    loop {
        let length = socket.recv(&mut reply).await?;
        if let Some(code) = accept(&reply[..length]) {
            reply.truncate(length);
            return Ok((code, reply));
        }
    }
}

//! How a machine joins the cluster: one request and one response, on a TLS connection of their own.
//!
//! The connection begins with [`GREETING`]. Each message is a four-byte big-endian length and MessagePack with named
//! fields. Invariant: a request is sent only once the server has been checked, since it holds secrets.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tarpan_model::{
    id::{NodeId, PoolName},
    time::Nanos,
};
use tarpan_tls::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{LinkError, connection::seal};

/// The first byte of such a connection.
pub const GREETING: u8 = 0x02;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 8;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnrolRequest {
    /// For a first certificate, or the next.
    Node(NodeRequest),
    /// For what a further server needs.
    Server { token: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NodeRequest {
    pub id: NodeId,
    pub name: String,
    pub pool: PoolName,
    /// As in [`crate::Up::Hello`].
    pub secret: Bytes,
    pub public_key: Bytes,
    pub join_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnrolAnswer {
    Certified(Certified),
    Admitted(Box<ServerJoinConfig>),
    /// Only the leader can answer. This is its link address.
    Elsewhere {
        address: String,
    },
    Refused {
        reason: String,
    },
    /// It may work later.
    Unavailable {
        reason: String,
    },
}

/// Certificates are in PEM.
#[derive(Serialize, Deserialize)]
pub struct Certified {
    /// The CA that the node is to trust from now on.
    pub authority: String,
    pub chain: String,
    pub lasts: Nanos,
}

/// What the servers of one cluster must have in common.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerJoinConfig {
    /// `acl.enabled` is true.
    pub has_policies: bool,
    pub etcd_endpoints: Vec<String>,
    /// The other settings of the `etcd` block, by name.
    pub etcd_settings: BTreeMap<String, String>,
    /// The contents of the files that the `etcd` block names, by setting.
    pub etcd_files: BTreeMap<String, Bytes>,
    /// The content of `server.key_file`.
    pub key_file: Option<Bytes>,
}

/// The caller bounds the time.
pub async fn ask(socket: &mut Socket, request: &EnrolRequest) -> Result<EnrolAnswer, LinkError> {
    socket.write_u8(GREETING).await?;
    send(socket, request).await?;
    receive(socket, MAX_ANSWER_BYTES).await
}

/// The greeting must be the next byte. The caller bounds the time.
pub async fn read_request(socket: &mut Socket) -> Result<EnrolRequest, LinkError> {
    socket.read_u8().await?;
    receive(socket, MAX_REQUEST_BYTES).await
}

pub async fn answer(socket: &mut Socket, answer: &EnrolAnswer) -> Result<(), LinkError> {
    send(socket, answer).await?;
    Ok(socket.shutdown().await?)
}

async fn send(socket: &mut Socket, message: &impl Serialize) -> Result<(), LinkError> {
    let mut bytes = vec![0; 4];
    rmp_serde::encode::write_named(&mut bytes, message)?;
    socket.write_all(&seal(bytes)?).await?;
    Ok(socket.flush().await?)
}

async fn receive<T: DeserializeOwned>(socket: &mut Socket, most: usize) -> Result<T, LinkError> {
    let length = socket.read_u32().await? as usize;
    if length > most {
        return Err(LinkError::TooLarge(length));
    }
    let mut bytes = vec![0; length];
    socket.read_exact(&mut bytes).await?;
    let mut reader = rmp_serde::Deserializer::from_read_ref(&bytes);
    reader.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut reader)?)
}

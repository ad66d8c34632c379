//! A gRPC check: one call of `grpc.health.v1.Health/Check`.

use std::io;

use bytes::{BufMut, Bytes};
use http::{HeaderMap, Request};
use prost::Message;
use tarpan_model::job::Check;
use tarpan_model::service::CheckStatus;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Outcome;

/// The first byte of a frame. The message's length follows in four.
const UNCOMPRESSED: u8 = 0;
const SERVING: i32 = 1;
const MAX_HEADER_BYTES: u32 = 64 << 10;

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) async fn run_check(
    io: impl AsyncRead + AsyncWrite + Unpin,
    check: &Check,
    authority: &str,
) -> io::Result<Outcome> {
    let scheme = if check.grpc_use_tls { "https" } else { "http" };
    let request = Request::post(format!("{scheme}://{authority}/grpc.health.v1.Health/Check"));
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(());
    let request = request.map_err(io::Error::other)?;
    let (sender, connection) = h2::client::Builder::new()
        .max_header_list_size(MAX_HEADER_BYTES)
        .enable_push(false)
        .handshake(io)
        .await
        .map_err(io::Error::other)?;
    let checking = async {
        let (response, mut sending) = sender.ready().await?.send_request(request, false)?;
        sending.send_data(request_frame(&check.grpc_service), true)?;
        let (head, mut body) = response.await?.into_parts();
        let mut answer = Vec::new();
        // Flow-control capacity is never released, which bounds the size of the response.
        while let Some(data) = body.data().await {
            answer.extend(data?);
        }
        Ok::<_, h2::Error>(to_outcome(&body.trailers().await?.unwrap_or(head.headers), &answer))
    };
    let driving = async {
        // Its failure reaches the request too.
        let _ = connection.await;
        std::future::pending().await
    };
    // The connection is of no use after the answer.
    tokio::select! {
        outcome = checking => outcome.map_err(io::Error::other),
        never = driving => never,
    }
}

fn request_frame(service: &str) -> Bytes {
    let message = HealthCheckRequest { service: service.to_owned() }.encode_to_vec();
    let mut frame = vec![UNCOMPRESSED];
    frame.put_u32(message.len() as u32);
    [frame, message].concat().into()
}

fn is_serving(frame: &[u8]) -> bool {
    let [UNCOMPRESSED, _, _, _, _, message @ ..] = frame else { return false };
    HealthCheckResponse::decode(message).is_ok_and(|response| response.status == SERVING)
}

fn to_outcome(trailers: &HeaderMap, answer: &[u8]) -> Outcome {
    let text = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    match text("grpc-status") {
        Some("0") if is_serving(answer) => Outcome::new(CheckStatus::Passing, "serving"),
        Some("0") => Outcome::new(CheckStatus::Critical, "not serving"),
        Some(code) => {
            Outcome::new(CheckStatus::Critical, format!("status {code} {}", text("grpc-message").unwrap_or_default()))
        }
        None => Outcome::new(CheckStatus::Critical, "the answer is not gRPC"),
    }
}

//! An HTTP check. A redirect counts as an answer, and is not followed: it may lead anywhere.

use std::io;

use bytes::Bytes;
use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tarpan_model::job::Check;
use tarpan_model::service::CheckStatus;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Outcome;

/// The body is read so that the service does not log a broken connection, but only up to this size.
const READ_BYTES: usize = 256 * 1024;
const SHOWN_BYTES: usize = 512;

pub(super) async fn run_check(
    io: impl AsyncRead + AsyncWrite + Unpin,
    check: &Check,
    authority: &str,
) -> io::Result<Outcome> {
    let request = request(check, authority).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(io)).await.map_err(io::Error::other)?;
    let checking = async {
        let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
        let mut body = Vec::new();
        while body.len() < READ_BYTES
            && let Some(Ok(frame)) = response.frame().await
        {
            body.extend(frame.into_data().unwrap_or_default());
        }
        Ok(to_outcome(response.status(), &body))
    };
    let driving = async {
        // Its failure reaches the request too.
        let _ = connection.await;
        std::future::pending().await
    };
    // The connection is of no use after the answer.
    tokio::select! {
        outcome = checking => outcome,
        never = driving => never,
    }
}

fn request(check: &Check, authority: &str) -> http::Result<Request<Full<Bytes>>> {
    let method = if check.method.is_empty() { "GET".to_owned() } else { check.method.to_uppercase() };
    let path = format!("/{}", check.path.strip_prefix('/').unwrap_or(&check.path)).replace(' ', "%20");
    let mut request = Request::builder().method(method.as_str()).uri(path);
    for (name, values) in &check.header {
        request = values.iter().fold(request, |request, value| request.header(name, value));
    }
    let mut request = request.body(Full::from(check.body.clone()))?;
    for (name, value) in
        [(HOST, authority), (USER_AGENT, "Tarpan health check"), (ACCEPT, "*/*"), (CONNECTION, "close")]
    {
        request.headers_mut().entry(name).or_insert(HeaderValue::from_str(value)?);
    }
    Ok(request)
}

fn to_outcome(code: StatusCode, body: &[u8]) -> Outcome {
    let status = match code {
        StatusCode::TOO_MANY_REQUESTS => CheckStatus::Warning,
        _ if code.is_success() || code.is_redirection() => CheckStatus::Passing,
        _ => CheckStatus::Critical,
    };
    let shown = if status == CheckStatus::Passing { &[] } else { body.get(..SHOWN_BYTES).unwrap_or(body) };
    let output = format!("{code} {}", String::from_utf8_lossy(shown)).trim_end().to_owned();
    Outcome { status, output, code: Some(code.as_u16()) }
}

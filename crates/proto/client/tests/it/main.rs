//! Tests the client with what a real agent does not do: misconfigured TLS, and responses that break off.

mod tls;
mod watch;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

/// Reads a request, answers it with `headers` and the JSON `1`, and gives its first line.
async fn answer(connection: impl AsyncRead + AsyncWrite + Unpin, headers: &str) -> std::io::Result<String> {
    let (mut connection, mut request) = (BufReader::new(connection), String::new());
    while !request.ends_with("\r\n\r\n") && connection.read_line(&mut request).await? > 0 {}
    let response = format!("HTTP/1.1 200 OK\r\n{headers}Connection: close\r\nContent-Length: 1\r\n\r\n1");
    connection.write_all(response.as_bytes()).await?;
    connection.shutdown().await?;
    Ok(request.lines().next().unwrap_or_default().to_owned())
}

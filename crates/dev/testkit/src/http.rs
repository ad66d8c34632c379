//! A blocking HTTP client for servers on loopback: one request a connection.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use crate::WAIT_TIMEOUT;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

/// `address` is `host:port`, or `unix://` and a path.
pub fn get(address: &str, path: &str) -> io::Result<Response> {
    request("GET", address, path, "")
}

pub fn request(method: &str, address: &str, path: &str, body: &str) -> io::Result<Response> {
    request_with(method, address, path, &[], body)
}

pub fn request_with(
    method: &str,
    address: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<Response> {
    if let Some(socket) = address.strip_prefix("unix://") {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
        return exchange(stream, method, "localhost", path, headers, body);
    }
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT))?;
    exchange(stream, method, address, path, headers, body)
}

fn exchange(
    mut stream: impl Read + Write,
    method: &str,
    address: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<Response> {
    let headers: String = headers.iter().flat_map(|(name, value)| [name, ": ", value, "\r\n"]).collect();
    // HTTP/1.0, so that the answer is never chunked and ends with the connection.
    let request =
        format!("{method} {path} HTTP/1.0\r\nHost: {address}\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(request.as_bytes())?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer)?;
    let answer = String::from_utf8_lossy(&answer);
    let parsed = answer.split_once("\r\n\r\n").and_then(|(head, body)| {
        Some(Response { status: head.split(' ').nth(1)?.parse().ok()?, head: head.into(), body: body.into() })
    });
    parsed.ok_or_else(|| io::Error::other(format!("not an HTTP answer: {answer:?}")))
}

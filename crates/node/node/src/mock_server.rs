//! An HTTP server on loopback for tests, which keeps the requests that it gets.

use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_model::Labels;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    headers: Labels,
    pub body: String,
}

impl Request {
    /// Empty if there is none. The name is in lower case.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// A status, which lines of headers may follow, and a body.
pub(crate) type Answer = (&'static str, Vec<u8>);

pub(crate) fn ok(body: impl Into<Vec<u8>>) -> Answer {
    ("200 OK", body.into())
}

pub(crate) fn not_found() -> Answer {
    ("404 Not Found", Vec::new())
}

pub(crate) struct MockServer {
    /// `http://host:port`
    pub base: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _task: AbortOnDropHandle<()>,
}

impl MockServer {
    /// A request for a path that ends in `/stall` is never answered, nor is any after it.
    pub async fn start(answer: impl Fn(&Request) -> Answer + Send + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (base, requests) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let kept = requests.clone();
        let task = tokio::spawn(async move {
            loop {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let (mut head, mut body) = (String::new(), String::new());
                while socket.read_line(&mut head).await.unwrap_or(0) > 2 {}
                let pairs = head.lines().skip(1).filter_map(|line| line.split_once(": "));
                let headers: Labels = pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
                let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
                (&mut socket).take(length).read_to_string(&mut body).await.unwrap();
                let [method, target] = [0, 1].map(|at| head.split(' ').nth(at).unwrap_or_default().to_owned());
                if target.split('?').next().is_some_and(|path| path.ends_with("/stall")) {
                    std::future::pending::<()>().await;
                }
                let request = Request { method, target, headers, body };
                let (status, body) = answer(&request);
                kept.lock().push(request);
                let head = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
                let _ = socket.write_all(&[head.into_bytes(), body].concat()).await;
            }
        });
        Self { base, requests, _task: AbortOnDropHandle::new(task) }
    }

    /// Those since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }
}

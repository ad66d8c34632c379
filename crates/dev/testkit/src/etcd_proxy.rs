//! Makes an older etcd refuse calls as newer ones do for a user without the root role.

use std::error::Error;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use ::http::{Request, Response};
use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::{JoinHandle, JoinSet};

use crate::Etcd;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Tests with and without a runtime of their own use it.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

#[derive(Debug)]
pub struct EtcdProxy {
    pub url: String,
    rules: Arc<Rules>,
    serving: JoinHandle<()>,
}

#[derive(Debug)]
struct Rules {
    upstream: String,
    methods: &'static [&'static str],
    is_lifted: AtomicBool,
    refused_compactions: AtomicUsize,
}

impl EtcdProxy {
    /// Refuses these methods, such as `Compact`, and passes everything else on.
    pub fn refusing(etcd: &Etcd, methods: &'static [&'static str]) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (is_lifted, refused_compactions) = Default::default();
        let rules = Arc::new(Rules { upstream: etcd.address.clone(), methods, is_lifted, refused_compactions });
        let shared = rules.clone();
        let serving = RUNTIME.spawn(async move {
            let (listener, mut connections) = (TcpListener::from_std(listener).unwrap(), JoinSet::new());
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, shared.clone()));
            }
        });
        Self { url, rules, serving }
    }

    pub fn refused_compactions(&self) -> usize {
        self.rules.refused_compactions.load(Ordering::SeqCst)
    }

    /// As if the user had been given the root role.
    pub fn allow_all(&self) {
        self.rules.is_lifted.store(true, Ordering::SeqCst);
    }
}

impl Drop for EtcdProxy {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn serve(mut client: TcpStream, rules: Arc<Rules>) -> Outcome {
    let mut etcd = TcpStream::connect(&rules.upstream).await?;
    client.set_nodelay(true)?;
    etcd.set_nodelay(true)?;
    let mut first = [0];
    client.peek(&mut first).await?;
    // gRPC begins with `PRI`, and a request for the metrics with `GET`.
    if first != *b"P" {
        return Ok(tokio::io::copy_bidirectional(&mut client, &mut etcd).await.map(drop)?);
    }
    let (sender, connection) = h2::client::handshake(etcd).await?;
    let (mut requests, mut calls) = (h2::server::handshake(client).await?, JoinSet::new());
    calls.spawn(async { Ok(connection.await?) });
    while let Some((request, respond)) = requests.accept().await.transpose()? {
        while calls.try_join_next().is_some() {}
        calls.spawn(answer(request, respond, sender.clone(), rules.clone()));
    }
    Ok(())
}

async fn answer(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    etcd: SendRequest<Bytes>,
    rules: Arc<Rules>,
) -> Outcome {
    let (head, body) = request.into_parts();
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    if rules.methods.contains(&method) && !rules.is_lifted.load(Ordering::SeqCst) {
        rules.refused_compactions.fetch_add(usize::from(method == "Compact"), Ordering::SeqCst);
        let refusal = Response::builder().header("content-type", "application/grpc").header("grpc-status", "7");
        respond.send_response(refusal.header("grpc-message", "etcdserver: permission denied").body(())?, true)?;
        return Ok(());
    }
    let (response, upload) = etcd.ready().await?.send_request(Request::from_parts(head, ()), false)?;
    let download = async {
        let (head, body) = response.await?.into_parts();
        // An error is a head with no body.
        let is_whole = head.headers.contains_key("grpc-status");
        let download = respond.send_response(Response::from_parts(head, ()), is_whole)?;
        if is_whole { Ok(()) } else { copy(body, download).await }
    };
    let (_, outcome) = tokio::join!(copy(body, upload), download);
    outcome
}

async fn copy(mut from: RecvStream, mut to: SendStream<Bytes>) -> Outcome {
    while let Some(data) = from.data().await.transpose()? {
        from.flow_control().release_capacity(data.len())?;
        to.send_data(data, false)?;
    }
    match from.trailers().await? {
        Some(trailers) => Ok(to.send_trailers(trailers)?),
        None => Ok(to.send_data(Bytes::new(), true)?),
    }
}

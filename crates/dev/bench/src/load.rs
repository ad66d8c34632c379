//! The load generator: many clients on one thread, each with a connection that it keeps.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::{Response, body::Incoming};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::agent::check_interrupt;

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// A registration, encoded before the clock starts.
pub struct Submission {
    body: Bytes,
    namespace: String,
}

impl Submission {
    pub fn of(job: &Value) -> Submission {
        let namespace = job["Namespace"].as_str().unwrap_or("default").to_owned();
        Submission { body: json!({ "Job": job }).to_string().into(), namespace }
    }
}

pub struct Client {
    host: String,
    sender: SendRequest<Full<Bytes>>,
}

impl Client {
    pub async fn connect(address: &str) -> Result<Client> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        // It ends with the sender, which is also where its errors show.
        tokio::spawn(connection);
        Ok(Client { host: address.to_owned(), sender })
    }

    pub async fn many(address: &str, count: usize) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        for _ in 0..count {
            clients.push(Client::connect(address).await?);
        }
        Ok(clients)
    }

    async fn send(&mut self, method: &str, path: &str, body: Bytes) -> Result<Response<Incoming>> {
        check_interrupt()?;
        let request = hyper::Request::builder().method(method).uri(path).header("Host", &self.host);
        self.sender.ready().await?;
        Ok(self.sender.send_request(request.body(Full::new(body))?).await?)
    }

    /// Reads a long answer to its end and keeps none of it, since finding memory for it would be timed too.
    pub async fn drain(&mut self, path: &str) -> Result<()> {
        let mut response = self.send("GET", path, Bytes::new()).await?;
        ensure!(response.status() == 200, "GET {path} gave {}", response.status());
        while response.frame().await.transpose()?.is_some() {}
        Ok(())
    }

    /// Returns the whole body and the answer's index.
    pub async fn call(&mut self, method: &str, path: &str, body: Bytes) -> Result<(Bytes, u64)> {
        let (head, body) = self.send(method, path, body).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status == 200, "{method} {path} gave {}: {}", head.status, String::from_utf8_lossy(&body));
        Ok((body, head.headers.get("X-Nomad-Index").and_then(|index| index.to_str().ok()?.parse().ok()).unwrap_or(0)))
    }

    pub async fn get(&mut self, path: &str) -> Result<(Bytes, u64)> {
        self.call("GET", path, Bytes::new()).await
    }

    /// Returns the path of its evaluation.
    pub async fn register(&mut self, job: &Submission) -> Result<String> {
        #[derive(Deserialize)]
        struct Registered {
            #[serde(rename = "EvalID")]
            eval: String,
        }
        let (body, _) = self.call("PUT", "/v1/jobs", job.body.clone()).await?;
        let Registered { eval } = serde_json::from_slice(&body).context("a registration's answer")?;
        Ok(format!("/v1/evaluation/{eval}?namespace={}", job.namespace))
    }

    /// Waits until the evaluation is complete, which it is once its placements are committed.
    pub async fn await_evaluation(&mut self, path: &str) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Evaluation {
            status: String,
        }
        let mut index = 0;
        loop {
            let body;
            (body, index) = self.get(&format!("{path}&index={index}&wait=5s")).await?;
            match serde_json::from_slice::<Evaluation>(&body)?.status.as_str() {
                "complete" => return Ok(()),
                status => ensure!(status == "pending", "{path} is {status}"),
            }
        }
    }

    /// From submitting a job to its placements being committed.
    pub async fn time_to_place(&mut self, job: &Submission) -> Result<Duration> {
        let start = Instant::now();
        let evaluation = self.register(job).await?;
        self.await_evaluation(&evaluation).await?;
        Ok(start.elapsed())
    }
}

/// Registers the jobs through `clients` connections. Returns the time until the last is acknowledged, and their
/// evaluations in the order of acknowledgement.
pub async fn register_all(address: &str, clients: usize, jobs: &[Submission]) -> Result<(Duration, Vec<String>)> {
    let mut clients = Client::many(address, clients).await?;
    let (next, acknowledged, start) = (Cell::new(0), Cell::new(0), Instant::now());
    let take = |counter: &Cell<usize>| counter.replace(counter.get() + 1);
    let shares = try_join_all(clients.iter_mut().map(async |client| {
        let mut evaluations = Vec::new();
        while let Some(job) = jobs.get(take(&next)) {
            let evaluation = client.register(job).await?;
            evaluations.push((take(&acknowledged), evaluation));
        }
        anyhow::Ok(evaluations)
    }));
    let mut evaluations = shares.await?.concat();
    let time = start.elapsed();
    evaluations.sort();
    Ok((time, evaluations.into_iter().map(|(_, path)| path).collect()))
}

/// The time from the first submit until every job's placements are committed.
pub async fn place_all(address: &str, jobs: &[Submission]) -> Result<Duration> {
    let (mut follower, start) = (Client::connect(address).await?, Instant::now());
    for evaluation in register_all(address, 8, jobs).await?.1 {
        follower.await_evaluation(&evaluation).await?;
    }
    Ok(start.elapsed())
}

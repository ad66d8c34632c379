//! What no orchestrator can beat on this machine, and the most that the load generator can ask for.

use std::convert::Infallible;
use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tarpan_testkit::Scratch;
use tokio::net::TcpListener;

use super::{Sizes, median, register};
use crate::agent::Subject;
use crate::load::{block_on, register_all};
use crate::report::Figure;

pub fn run(_: &Subject, _: &Sizes) -> Result<Vec<Figure>> {
    let scratch = Scratch::new();
    let mut file = std::fs::File::create(scratch.join("log"))?;
    let sync = median_time(|| Ok(file.write_all(&[1; 1024]).and_then(|()| file.sync_data())?))?;
    let start = median_time(|| Ok(Command::new("/bin/sh").args(["-c", ":"]).status().map(drop)?))?;
    Ok(vec![
        Figure::time("Floor: append 1 KiB and sync", sync),
        Figure::time("Floor: run a shell that does nothing", start),
        Figure::rate(
            "Ceiling: registrations with a server that does nothing",
            register::JOBS,
            block_on(time_against_noop_server())?,
        ),
    ])
}

fn median_time(mut work: impl FnMut() -> Result<()>) -> Result<Duration> {
    let time = |_| {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    };
    Ok(median((0..201).map(time).collect::<Result<_>>()?))
}

/// The server shares the generator's thread, so the generator alone is faster still.
async fn time_against_noop_server() -> Result<Duration> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(acknowledge)));
        }
    });
    Ok(register_all(&address, register::CLIENTS, &register::jobs()).await?.0)
}

async fn acknowledge(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    drop(request.collect().await);
    Ok(Response::new(r#"{"EvalID":""}"#.into()))
}

//! Follows one thing with blocking queries.
//!
//! Invariant: it never asks again without an index to wait on, so it cannot spin. It sleeps only during an outage.

use std::marker::PhantomData;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tarpan_kit::Backoff;
use tarpan_model::Index;
use tokio::time::Instant;

use crate::request::Parts;
use crate::{Error, Reply, Result};

/// How long an agent that has answered before may be unreachable, as during a restart.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

pub struct Watch<T> {
    request: Parts,
    seen: Option<Index>,
    answer: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Watch<T> {
    pub(crate) fn new(request: Parts) -> Self {
        Self { request, seen: None, answer: PhantomData }
    }

    /// At first the present value; after that, the next one. Cancel-safe: a change is not marked as seen until it is
    /// returned.
    pub async fn next(&mut self) -> Result<T> {
        next_reply(&self.request, &mut self.seen).await?.json()
    }
}

async fn next_reply(request: &Parts, seen: &mut Option<Index>) -> Result<Reply> {
    let mut outage: Option<(Instant, Backoff)> = None;
    loop {
        let reply = match *seen {
            None => request.clone().send().await?,
            Some(index) => match request.after(index).send().await {
                Err(error) if error.is_transient() => {
                    let backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
                    let (since, backoff) = outage.get_or_insert((Instant::now(), backoff));
                    if since.elapsed() > MAX_OUTAGE {
                        return Err(error);
                    }
                    tokio::time::sleep(backoff.next_delay()).await;
                    continue;
                }
                reply => reply?,
            },
        };
        outage = None;
        let Some(index) = reply.index else {
            return Err(Error::Answer { path: reply.path, source: "it has no X-Nomad-Index to wait on".into() });
        };
        // An index of 0 asks not to wait.
        if seen.replace(index.max(1)) != *seen {
            return Ok(reply);
        }
    }
}

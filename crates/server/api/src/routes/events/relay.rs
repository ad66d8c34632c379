//! Passes the event stream through a client agent, and takes it up with another server when one is lost.
//!
//! Invariant: the subscriber gets each line once. Where that cannot be kept, the stream ends with an error.

use std::{io, time::Duration};

use axum::{
    body::{Body, BodyDataStream},
    response::Response,
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{HeaderMap, StatusCode, Uri, header::HeaderValue};
use tokio::time::{Instant, sleep, timeout};

use super::{
    EMPTY_LINE, HEARTBEAT, error_line,
    frame::{self, Cursor, FrameHead},
};
use crate::{
    Context,
    dispatch::ListenerTasks,
    error::{Error, Result},
    transport::forward,
};

/// A server that has sent no heartbeat for this long is paused or cut off.
const LONGEST_SILENCE: Duration = HEARTBEAT.saturating_mul(3);
const REDIAL: Duration = Duration::from_millis(500);

/// The subscriber's request, which can be sent again.
struct Subscriber {
    uri: Uri,
    headers: HeaderMap,
    servers: tarpan_link::ServerList,
    context: Context,
    tasks: ListenerTasks,
}

impl Subscriber {
    async fn subscribe(&self, from: Option<Cursor>) -> Result<Response> {
        let mut request = hyper::Request::new(Body::empty());
        (*request.uri_mut(), *request.headers_mut()) = (self.uri.clone(), self.headers.clone());
        let from = HeaderValue::try_from(from.map(|cursor| cursor.to_string()).unwrap_or_default());
        request.headers_mut().remove(hyper::header::CONTENT_LENGTH);
        request.headers_mut().insert(frame::HEADER, from.map_err(|error| Error::internal(&error))?);
        forward::send(request, &self.servers, self.context.settings(), &self.tasks).await
    }
}

pub(crate) async fn relay(
    head: hyper::http::request::Parts,
    servers: &tarpan_link::ServerList,
    context: &Context,
    tasks: &ListenerTasks,
) -> Result<Response> {
    let (servers, context) = (servers.clone(), context.clone());
    let subscriber = Subscriber { uri: head.uri, headers: head.headers, servers, context, tasks: tasks.clone() };
    let mut response = subscriber.subscribe(None).await?;
    // A refusal has no frames, and nor has the stream of an older server.
    if response.headers_mut().remove(frame::HEADER).is_none() {
        return Ok(response);
    }
    Ok(response.map(|body| {
        let relay = Relay { subscriber, frames: Some(Frames::of(body)), cursor: None, unfinished: None };
        let pieces = stream::unfold(Some(relay), |relay| async { relay?.next().await });
        Body::from_stream(pieces.take_until(tasks.cancel.clone().cancelled_owned()))
    }))
}

/// One server's stream. Its reads give `None` once it has ended, failed or fallen silent.
struct Frames {
    data: BodyDataStream,
    unread: Bytes,
}

impl Frames {
    fn of(body: Body) -> Self {
        Self { data: body.into_data_stream(), unread: Bytes::new() }
    }

    async fn read(&mut self, most: usize) -> Option<Bytes> {
        while self.unread.is_empty() {
            self.unread = timeout(LONGEST_SILENCE, self.data.next()).await.ok()??.ok()?;
        }
        Some(self.unread.split_to(most.min(self.unread.len())))
    }

    /// The next frame's head, and the start of its bytes.
    async fn begin(&mut self) -> Option<(FrameHead, Bytes)> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") && line.len() < FrameHead::MAX_BYTES {
            line.extend(self.read(1).await?);
        }
        let head = FrameHead::parse(&line)?;
        Some((head, self.read(head.bytes).await?))
    }
}

struct Relay {
    subscriber: Subscriber,
    /// `None` between two servers.
    frames: Option<Frames>,
    /// What the last whole frame reached.
    cursor: Option<Cursor>,
    /// The rest of a frame of which the subscriber has got a part.
    unfinished: Option<FrameHead>,
}

impl Relay {
    /// The next piece, and the relay if the stream goes on.
    async fn next(mut self) -> Option<(io::Result<Bytes>, Option<Self>)> {
        let heartbeat = Instant::now() + HEARTBEAT;
        loop {
            let Some(frames) = &mut self.frames else {
                if Instant::now() >= heartbeat {
                    return Some((Ok(Bytes::from_static(EMPTY_LINE)), Some(self)));
                }
                if let Err(problem) = self.redial().await {
                    return Some((Ok(error_line(&problem.message)), None));
                }
                continue;
            };
            let read = match self.unfinished.take() {
                None => frames.begin().await,
                Some(rest) => match frames.read(rest.bytes).await {
                    Some(piece) => Some((rest, piece)),
                    None => return Some((Err(io::Error::other("the server was lost in the middle of a line")), None)),
                },
            };
            let Some((head, piece)) = read else {
                self.frames = None;
                continue;
            };
            match (head.bytes - piece.len(), head.reaches) {
                (0, None) => return Some((Ok(piece), None)),
                (0, reached) => self.cursor = reached,
                (bytes, _) => self.unfinished = Some(FrameHead { bytes, ..head }),
            }
            return Some((Ok(piece), Some(self)));
        }
    }

    /// Tries once. It fails only if trying again would not help.
    async fn redial(&mut self) -> Result<()> {
        sleep(REDIAL).await;
        let Ok(response) = self.subscriber.subscribe(self.cursor).await else { return Ok(()) };
        match response.status() {
            StatusCode::OK if response.headers().contains_key(frame::HEADER) => {
                self.frames = Some(Frames::of(response.into_body()));
                Ok(())
            }
            StatusCode::OK => {
                Err(Error::unavailable("the server was lost, and the next is too old to go on from there"))
            }
            status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => Ok(()),
            _ => Err(forward::refusal(response).await),
        }
    }
}

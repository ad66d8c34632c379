//! The event stream.
//!
//! Invariant: a subscriber holds only its place in the store's bounded backlog, and lines that count as unread answers.
//! One that falls out of the backlog, or finds no room for its lines, gets an error and is cut off, so a stream never
//! has a silent gap. Every server streams from its own backlog, so a change of leader ends no stream, and a server
//! that has lost etcd ends its own.

mod feed;
mod filter;
mod frame;
mod relay;

use std::{io, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};
use tarpan_model::Index;
use tarpan_state::Topic;
use tarpan_store::{Store, TopicWatch};
use tokio::time::{Instant, timeout_at};

pub(crate) use self::relay::relay;
use self::{
    filter::EventFilter,
    frame::{Cursor, FrameHead},
};
use crate::{
    error::{Error, Result},
    reply::{JSON, Reply},
    request::Request,
    share::{TenantAccount, WorkClass},
};

pub(crate) const PATH: &str = "/v1/event/stream";

const HEARTBEAT: Duration = Duration::from_secs(10);
const EMPTY_LINE: &[u8] = b"{}\n";
/// Bounds what is read at once for one subscriber.
const MAX_ENTRIES: usize = 256;

struct Subscription {
    store: Store,
    watch: TopicWatch,
    filter: EventFilter,
    cursor: Cursor,
    account: TenantAccount,
    /// The reader is a client agent, which can go on with another server.
    has_frames: bool,
}

pub async fn stream(request: Request) -> Result<Reply> {
    let filter = EventFilter::of(&request)?;
    let store = request.store()?.clone();
    let watch = store.watch([Topic::Any]);
    let cursor = start(&request, &store, &filter)?;
    let has_frames = request.head.headers.contains_key(frame::HEADER);
    let subscription = Subscription { store, watch, filter, cursor, account: request.account.clone(), has_frames };
    let pieces = stream::unfold(Some(subscription), |subscription| async {
        Some(match subscription?.next().await {
            Ok((lines, rest)) => (Ok((lines, rest.as_ref().map(|rest| rest.cursor))), rest),
            Err(error) => (Err(error), None),
        })
    });
    // The first heartbeat tells the subscriber that it is subscribed.
    let pieces = stream::iter([Ok((Bytes::from_static(EMPTY_LINE), Some(cursor)))]).chain(pieces);
    let pieces = pieces.take_until(request.tasks.cancel.clone().cancelled_owned());
    let chunks = pieces.flat_map(move |piece: Result<(Bytes, Option<Cursor>)>| {
        stream::iter(match piece {
            Ok((lines, reaches)) if has_frames => {
                vec![Ok(FrameHead { bytes: lines.len(), reaches }.line().into()), Ok(lines)]
            }
            Ok((lines, _)) => vec![Ok(lines)],
            Err(error) => vec![Err(io::Error::other(error.message))],
        })
    });
    let mut response = Response::new(Body::from_stream(chunks));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(JSON));
    if has_frames {
        response.headers_mut().insert(frame::HEADER, 1_u16.into());
    }
    Reply::raw(response)
}

fn start(request: &Request, store: &Store, filter: &EventFilter) -> Result<Cursor> {
    let newest = store.snapshot().index();
    if let Some(text) = request.head.headers.get(frame::HEADER).filter(|text| !text.is_empty()) {
        let cursor = String::from_utf8_lossy(text.as_bytes()).parse::<Cursor>();
        let cursor = cursor.map_err(|error| Error::invalid(error.to_string()))?;
        if cursor.seen > newest {
            let problem = format!("this stream had reached index {}, and the log now ends at {newest}", cursor.seen);
            return Err(Error::new(StatusCode::CONFLICT, problem));
        }
        return Ok(cursor);
    }
    let from = request.params.parsed::<Index>("index")?.filter(|index| *index > 0);
    let seen = from.map_or(newest, |index| index - 1);
    // A subscriber that asks for an index that is gone starts with the oldest that is kept.
    let kept = store.entries_of(seen, 0, &|owner| filter.follows(owner));
    Ok(Cursor { seen: if seen < newest { seen.max(kept.whole_after) } else { seen }, items: 0 })
}

impl Subscription {
    /// The others may have gone on without this server, so its heartbeats would pass for a quiet cluster.
    fn is_cut_off(&self) -> bool {
        self.store.cluster().is_some_and(|cluster| {
            let cluster = cluster.borrow();
            cluster.etcd_error.is_some() && cluster.lease_ends.is_none_or(|end| end <= Instant::now().into_std())
        })
    }

    /// The next lines, and the subscription if it goes on.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        let heartbeat = Instant::now() + HEARTBEAT;
        while Instant::now() < heartbeat {
            let (seen, filter) = (self.cursor.seen, &self.filter);
            let recent = self.store.entries_of(seen, MAX_ENTRIES, &|owner| filter.follows(owner));
            if recent.missed {
                let problem = format!("this stream fell behind, and the events after index {seen} are gone");
                return Ok((error_line(&problem), None));
            }
            if recent.until == seen {
                if self.is_cut_off() {
                    let problem =
                        format!("this server has lost etcd; ask another for the events from index {}", seen + 1);
                    return if self.has_frames {
                        Err(Error::unavailable(problem))
                    } else {
                        Ok((error_line(&problem), None))
                    };
                }
                let _ = timeout_at(heartbeat, self.watch.changed()).await;
                continue;
            }
            if recent.entries.is_empty() {
                self.cursor.seen = recent.until;
                continue;
            }
            let lines;
            let account = self.account.clone();
            let encode = move || {
                let lines = feed::lines(&self.filter, &recent, &self.store.snapshot(), &mut self.cursor);
                Ok((lines.and_then(|lines| self.account.charge_answer(lines)), self))
            };
            (lines, self) = account.run_in_turn(WorkClass::Short, encode).await?;
            match lines {
                Ok(lines) if lines.is_empty() => {}
                Ok(lines) => return Ok((lines, Some(self))),
                Err(error) => return Ok((error_line(&format!("{} from index {}", error.message, seen + 1)), None)),
            }
        }
        Ok((Bytes::from_static(EMPTY_LINE), Some(self)))
    }
}

fn error_line(problem: &str) -> Bytes {
    format!("{}\n", serde_json::json!({"Error": problem})).into()
}

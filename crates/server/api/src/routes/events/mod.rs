//! The event stream.
//!
//! Invariant: a subscriber holds only its place in the store's bounded backlog, and lines that count as unread answers.
//! One that falls out of the backlog, or finds no room for its lines, gets an error and is cut off, so a stream never
//! has a silent gap.

mod feed;
mod filter;
mod sent_instances;

use std::{io, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tarpan_model::Index;
use tarpan_state::Topic;
use tarpan_store::{Store, TopicWatch};
use tokio::time::{Instant, timeout_at};

use self::{
    feed::{Cursor, Feed},
    filter::EventFilter,
    sent_instances::SentInstances,
};
use crate::{
    error::Result,
    reply::{JSON, Reply},
    request::Request,
    share::{TenantAccount, WorkClass},
};

const HEARTBEAT: Duration = Duration::from_secs(10);
const EMPTY_LINE: &[u8] = b"{}\n";
/// Bounds what is read at once for one subscriber.
const MAX_ENTRIES: usize = 256;

struct Subscription {
    store: Store,
    watch: TopicWatch,
    feed: Feed,
    cursor: Cursor,
    account: TenantAccount,
}

pub async fn stream(request: Request) -> Result<Reply> {
    let filter = EventFilter::of(&request)?;
    let from = request.params.parsed::<Index>("index")?.filter(|index| *index > 0);
    let store = request.store()?.clone();
    let (watch, state) = (store.watch([Topic::Any]), store.snapshot());
    let seen = from.map_or(state.index(), |index| index - 1);
    // A subscriber that asks for an index that is gone starts with the oldest that is kept.
    let kept = store.entries_of(seen, 0, &|owner| filter.follows(owner));
    let cursor = Cursor { seen: if seen < state.index() { seen.max(kept.whole_after) } else { seen }, changes: 0 };
    let account = request.account.clone();
    let sent_instances = SentInstances::new(account.charge_for_instances());
    let feed = account.run_in_turn(WorkClass::Short, move || Feed::new(filter, &state, seen, sent_instances)).await?;
    let lines = stream::unfold(Some(Subscription { store, watch, feed, cursor, account }), |subscription| async {
        Some(match subscription?.next().await {
            Ok((lines, rest)) => (Ok(lines), rest),
            Err(error) => (Err(io::Error::other(error.message)), None),
        })
    });
    // The first heartbeat tells the subscriber that it is subscribed.
    let lines = stream::iter([Ok(Bytes::from_static(EMPTY_LINE))]).chain(lines);
    let lines = lines.take_until(crate::leader::term(&request).cancelled_owned());
    Reply::stream(JSON, Body::from_stream(lines.take_until(request.tasks.cancel.clone().cancelled_owned())))
}

impl Subscription {
    /// The next lines, and the subscription if it goes on.
    async fn next(mut self) -> Result<(Bytes, Option<Self>)> {
        let heartbeat = Instant::now() + HEARTBEAT;
        while Instant::now() < heartbeat {
            let (seen, filter) = (self.cursor.seen, &self.feed.filter);
            let recent = self.store.entries_of(seen, MAX_ENTRIES, &|owner| filter.follows(owner));
            if recent.missed {
                let problem = format!("this stream fell behind, and the events after index {seen} are gone");
                return Ok((error_line(&problem), None));
            }
            if recent.until == seen {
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
                let lines = self.feed.lines(&recent, &self.store.snapshot(), &mut self.cursor);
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

//! Follows the objects of one watch binding, and turns their changes into events.
//!
//! Invariant: the list and the changes after it meet at one index, so nothing is missed or told twice. If the log has
//! moved on too far, or the changes are too large to take in, the difference to a new list stands in for them.
//! Knows nothing of queues.

pub mod selector;
mod source;

use std::{
    cell::Cell,
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
pub use source::{Lens, Source, SourceError, job_json};
use tarpan_control::{Control, ScopedStore};
use tarpan_files::run_blocking;
use tarpan_model::Index;
use tarpan_text::error_chain;

use self::source::Sighting;
use crate::{
    Panicked,
    hook::{Context, Contexts, config::WatchBinding},
    jq::{self, JqError},
};

const REMEMBERED_FAILURES: usize = 1024;
/// Of what the watches of one environment keep together.
const MOST_BYTES: usize = 256 << 20;
/// Of an item, beside its JSON.
const ITEM_BYTES: usize = 192;

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("the watches of one environment may hold {} MiB of objects; select fewer", MOST_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Read(#[from] SourceError),
    #[error(transparent)]
    Jq(#[from] JqError),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Added,
    Modified,
    Deleted,
}

/// An object as a hook gets it. It is JSON already, and shared by the snapshot and the events.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_result: Option<Arc<RawValue>>,
    /// Of the whole object, which need not be kept.
    #[serde(skip)]
    digest: u64,
}

impl Item {
    pub fn size(&self) -> usize {
        self.object.iter().chain(&self.filter_result).map(|json| json.get().len()).sum()
    }

    fn weight(&self) -> usize {
        ITEM_BYTES + self.size()
    }

    fn looks_like(&self, other: &Self) -> bool {
        match (&self.filter_result, &other.filter_result) {
            (Some(own), Some(other)) => own.get() == other.get(),
            _ => self.digest == other.digest,
        }
    }
}

pub struct Watch {
    pub binding: WatchBinding,
    pub source: Source,
    /// Its position among the hook's watches.
    position: usize,
    /// The index up to which it has looked. Held for the length of a look.
    cursor: tokio::sync::Mutex<Option<Index>>,
    seen: Mutex<Seen>,
    /// The bytes that this and the other watches of its environment keep.
    held: Arc<AtomicUsize>,
    /// In bytes, of what one look finds among the changes, and of what it finds in a list.
    most_found: usize,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.held.fetch_sub(self.seen.get_mut().items.values().map(Item::weight).sum(), Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Seen {
    items: BTreeMap<String, Item>,
    /// The number of the last event.
    sequence: u64,
    /// Events up to this one are part of a list that the hook has been given.
    listed: u64,
    /// Events that wait for the first synchronization to succeed.
    held: Option<Contexts>,
    error: Option<String>,
    /// The digests of objects that the filter has failed on. Each new list brings them again, and a try can take seconds.
    passed_over: HashSet<u64>,
}

impl Seen {
    fn pass_over(&mut self, digest: u64) {
        if self.passed_over.len() == REMEMBERED_FAILURES {
            self.passed_over.clear();
        }
        self.passed_over.insert(digest);
    }
}

/// A key, its item if it is selected, and the index of the write.
type Found = (String, Option<Item>, Index);

impl Watch {
    pub fn new(binding: WatchBinding, source: Source, position: usize, held: Arc<AtomicUsize>) -> Self {
        let seen = Seen { held: binding.synchronizes.then(Contexts::default), ..Seen::default() };
        Self { binding, source, position, cursor: Default::default(), seen: seen.into(), held, most_found: MOST_BYTES }
    }

    /// Sorted by name.
    pub fn items(&self) -> Vec<Item> {
        self.seen.lock().items.values().cloned().collect()
    }

    /// Like [`Self::items`], for a list that takes the place of all events so far.
    pub fn list_for_hook(&self) -> Vec<Item> {
        let mut seen = self.seen.lock();
        seen.listed = seen.sequence;
        seen.items.values().cloned().collect()
    }

    pub fn is_news(&self, sequence: u64) -> bool {
        sequence > self.seen.lock().listed
    }

    pub fn is_synchronized(&self) -> bool {
        self.seen.lock().held.is_none()
    }

    /// Hands over the events that were held back. None can overtake them.
    pub fn release(&self, deliver: impl FnOnce(Contexts)) {
        let mut seen = self.seen.lock();
        if let Some(held) = seen.held.take().filter(|held| !held.is_empty()) {
            deliver(held);
        }
    }

    pub fn error(&self) -> Option<String> {
        self.seen.lock().error.clone()
    }

    /// Catches up with the state. The first look gives no events. After an error, the next look goes by a new list.
    pub async fn look(
        self: &Arc<Self>,
        scope: &Arc<ScopedStore>,
        control: &Control,
        complain: impl Fn(&str),
        deliver: impl FnOnce(Contexts),
    ) -> Result<(), WatchError> {
        let mut cursor = self.cursor.lock().await;
        let (own, scope, control, since) = (self.clone(), scope.clone(), control.clone(), *cursor);
        let looked = async {
            let (found, until) = run_blocking(move || own.find(&scope, &control, since)).await.map_err(Panicked)??;
            Ok::<_, WatchError>((self.filter(found, complain).await?, until))
        };
        let looked = looked.await;
        let mut seen = self.seen.lock();
        let looked = looked.and_then(|(found, until)| self.make_room(&seen, &found).map(|()| (found, until)));
        seen.error = looked.as_ref().err().map(|error| error_chain(error));
        let (found, until) = looked?;
        let mut events = Contexts::default();
        for (key, item, index) in found {
            let old = match item.clone() {
                Some(item) => seen.items.insert(key, item),
                None => seen.items.remove(&key),
            };
            let (event, item) = match (old, item) {
                (None, Some(new)) => (Event::Added, new),
                (Some(old), Some(new)) if !old.looks_like(&new) => (Event::Modified, new),
                (Some(old), None) => (Event::Deleted, old),
                _ => continue,
            };
            if since.is_some() && self.binding.events.contains(&event) {
                seen.sequence += 1;
                let context = Context::Event { watch: self.position, sequence: seen.sequence, index, event, item };
                seen.held.as_mut().unwrap_or(&mut events).push(context);
            }
        }
        *cursor = Some(until);
        if !events.is_empty() {
            deliver(events);
        }
        Ok(())
    }

    /// Counts what will be kept once `found` has been taken in.
    fn make_room(&self, seen: &Seen, found: &[Found]) -> Result<(), WatchError> {
        let last: BTreeMap<_, _> = found.iter().map(|(key, item, _)| (key, item)).collect();
        let was: usize = last.keys().filter_map(|key| seen.items.get(*key)).map(Item::weight).sum();
        let is: usize = last.into_values().flatten().map(Item::weight).sum();
        let after = |held: usize| Some(held + is - was).filter(|after| *after <= MOST_BYTES);
        self.held.try_update(Ordering::Relaxed, Ordering::Relaxed, after).map(drop).map_err(|_| WatchError::TooLarge)
    }

    /// What has been written since an index, in order, and the index up to which that is complete.
    fn find(
        &self,
        scope: &ScopedStore,
        control: &Control,
        since: Option<Index>,
    ) -> Result<(Vec<Found>, Index), WatchError> {
        // In this order, since the state is published before its entries.
        let recent = since.map(|index| scope.entries_after(index, self.source == Source::Nodes)).unwrap_or_default();
        let view = scope.snapshot();
        let lens = Lens { view: &view, namespace: scope.environment(), control };
        let selection = &self.binding.selection;
        let is_on = view.environment(scope.environment()).is_some_and(|environment| selection.covers(environment));
        let bytes = Cell::new(0);
        // One at a time, since each allocation comes with a copy of its job.
        let keep = |Sighting { key, object, index }| -> Result<Found, WatchError> {
            let object = object.filter(|object| is_on && selection.admits(&self.source, object));
            let item = object.map(|object| self.item(&key, &object)).transpose()?;
            bytes.set(bytes.get() + item.as_ref().map_or(0, Item::size));
            if bytes.get() > self.most_found { Err(WatchError::TooLarge) } else { Ok((key, item, index)) }
        };
        let replay = || {
            let mut found = Vec::new();
            for entry in &recent.entries {
                for change in &entry.changes {
                    found.extend(lens.sight(&self.source, change, entry.index)?.map(keep).transpose()?);
                }
            }
            Ok::<_, WatchError>(found)
        };
        // Changes that a look has failed on would fail every later one too.
        let has_failed = self.seen.lock().error.is_some();
        let replayed = if has_failed { None } else { replay().ok() };
        let needs_list = replayed.is_none() || since.is_none() || recent.missed || self.source.is_derived();
        let (mut found, mut until) = (replayed.unwrap_or_default(), recent.until);
        if needs_list {
            bytes.set(0);
            let listed = lens.list(&self.source, keep)?;
            let present: HashSet<_> = listed.iter().map(|(key, ..)| key.as_str()).collect();
            let known: Vec<_> =
                self.seen.lock().items.keys().chain(found.iter().map(|(key, ..)| key)).cloned().collect();
            found.extend(known.into_iter().filter(|key| !present.contains(key.as_str())).map(|key| (key, None, 0)));
            found.extend(listed);
            until = view.index();
        }
        let mut touched = HashSet::new();
        found.retain(|(key, item, _)| {
            // What is as it was needs no run of the filter.
            let is_same = self.seen.lock().items.get(key).map(|old| old.digest) == item.as_ref().map(|new| new.digest);
            let is_news = !is_same || touched.contains(key);
            if is_news {
                touched.insert(key.clone());
            }
            is_news
        });
        Ok((found, until))
    }

    /// One that is as it was shares the JSON that is kept.
    fn item(&self, key: &str, object: &serde_json::Value) -> Result<Item, WatchError> {
        let (json, mut hasher) = (to_raw_value(object).map_err(SourceError::Encode)?, DefaultHasher::new());
        json.get().hash(&mut hasher);
        let digest = hasher.finish();
        let kept =
            self.seen.lock().items.get(key).filter(|old| old.digest == digest).and_then(|old| old.object.clone());
        Ok(Item { digest, object: kept.or_else(|| Some(json.into())), filter_result: None })
    }

    /// An object that the filter fails on is reported and left as it was.
    async fn filter(&self, mut found: Vec<Found>, complain: impl Fn(&str)) -> Result<Vec<Found>, WatchError> {
        if let Some(filter) = &self.binding.jq_filter {
            found.retain(|(_, item, _)| {
                item.as_ref().is_none_or(|it| !self.seen.lock().passed_over.contains(&it.digest))
            });
            let objects: Vec<_> = found.iter().filter_map(|(_, item, _)| item.as_ref()?.object.as_deref()).collect();
            let mut results = jq::apply(filter, &objects).await?.into_iter();
            found.retain_mut(|(key, item, _)| {
                let Some(item) = item else { return true };
                match results.next() {
                    Some(Ok(result)) => item.filter_result = Some(result.into()),
                    Some(Err(why)) => {
                        complain(&format!("jqFilter fails on {key}, which is passed over: {why}"));
                        self.seen.lock().pass_over(item.digest);
                    }
                    None => {}
                }
                item.filter_result.is_some()
            });
        }
        if !self.binding.keeps_objects {
            found.iter_mut().filter_map(|(_, item, _)| item.as_mut()).for_each(|item| item.object = None);
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests;

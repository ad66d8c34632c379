//! Follows the objects of one watch binding, and turns their changes into events.
//!
//! Invariant: the list and the changes after it meet at one index, so nothing is missed or delivered twice. If the log
//! has moved on too far, or the changes are too large, the watch lists again and delivers the difference. Knows nothing
//! of queues.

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
pub use source::{ObjectReader, ObjectSource, SourceError, job_json};
use tarpan_control::{Control, ScopedStore};
use tarpan_files::run_blocking;
use tarpan_model::Index;
use tarpan_text::error_chain;

use self::source::ObservedObject;
use crate::{
    Panicked,
    hook::{BindingContext, BindingContexts, config::WatchBinding},
    jq::{self, JqError},
};

const REMEMBERED_FAILURES: usize = 1024;
/// The total size of the objects that one environment's watches hold.
const MAX_BYTES: usize = 256 << 20;
/// The overhead of an object beyond its JSON.
const ITEM_BYTES: usize = 192;

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("the watches of one environment may hold {} MiB of objects; select fewer", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Read(#[from] SourceError),
    #[error(transparent)]
    Jq(#[from] JqError),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WatchEvent {
    Added,
    Modified,
    Deleted,
}

/// An object as a hook gets it. It is JSON already, and shared by the snapshot and the events.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WatchedObject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter_result: Option<Arc<RawValue>>,
    /// A hash of the whole object, which need not be kept.
    #[serde(skip)]
    digest: u64,
}

impl WatchedObject {
    pub fn size(&self) -> usize {
        self.object.iter().chain(&self.filter_result).map(|json| json.get().len()).sum()
    }

    fn weight(&self) -> usize {
        ITEM_BYTES + self.size()
    }

    fn is_equivalent(&self, other: &Self) -> bool {
        match (&self.filter_result, &other.filter_result) {
            (Some(own), Some(other)) => own.get() == other.get(),
            _ => self.digest == other.digest,
        }
    }
}

pub struct ObjectWatch {
    pub binding: WatchBinding,
    pub source: ObjectSource,
    /// Its position among the hook's watches.
    position: usize,
    /// The index up to which it has caught up. Locked for the whole of [`Self::catch_up`].
    cursor: tokio::sync::Mutex<Option<Index>>,
    state: Mutex<WatchState>,
    /// The bytes that this and the other watches of its environment keep.
    watched_bytes: Arc<AtomicUsize>,
    /// The limit on what one catch-up finds among the changes, and separately on what it finds in a list.
    max_found_bytes: usize,
}

impl Drop for ObjectWatch {
    fn drop(&mut self) {
        self.watched_bytes
            .fetch_sub(self.state.get_mut().items.values().map(WatchedObject::weight).sum(), Ordering::Relaxed);
    }
}

#[derive(Default)]
struct WatchState {
    items: BTreeMap<String, WatchedObject>,
    /// The number of the last event.
    sequence: u64,
    /// Events up to this one are part of a list that the hook has been given.
    listed: u64,
    /// Events that wait for the first synchronization to succeed.
    held_events: Option<BindingContexts>,
    error: Option<String>,
    /// The digests of objects that the filter has failed on. Each new list brings them again, and a try can take
    /// seconds.
    failed_digests: HashSet<u64>,
}

impl WatchState {
    fn remember_failure(&mut self, digest: u64) {
        if self.failed_digests.len() == REMEMBERED_FAILURES {
            self.failed_digests.clear();
        }
        self.failed_digests.insert(digest);
    }
}

/// A key, its item if it is selected, and the index of the write.
type FoundObject = (String, Option<WatchedObject>, Index);

impl ObjectWatch {
    pub fn new(binding: WatchBinding, source: ObjectSource, position: usize, watched_bytes: Arc<AtomicUsize>) -> Self {
        let state =
            WatchState { held_events: binding.synchronizes.then(BindingContexts::default), ..WatchState::default() };
        Self {
            binding,
            source,
            position,
            cursor: Default::default(),
            state: state.into(),
            watched_bytes,
            max_found_bytes: MAX_BYTES,
        }
    }

    /// Sorted by name.
    pub fn items(&self) -> Vec<WatchedObject> {
        self.state.lock().items.values().cloned().collect()
    }

    /// Like [`Self::items`], for a list that takes the place of all events so far.
    pub fn list_for_hook(&self) -> Vec<WatchedObject> {
        let mut state = self.state.lock();
        state.listed = state.sequence;
        state.items.values().cloned().collect()
    }

    pub fn is_after_last_list(&self, sequence: u64) -> bool {
        sequence > self.state.lock().listed
    }

    pub fn is_synchronized(&self) -> bool {
        self.state.lock().held_events.is_none()
    }

    /// Delivers the events that were held back. None can overtake them.
    pub fn release_events(&self, deliver: impl FnOnce(BindingContexts)) {
        let mut state = self.state.lock();
        if let Some(events) = state.held_events.take().filter(|events| !events.is_empty()) {
            deliver(events);
        }
    }

    pub fn error(&self) -> Option<String> {
        self.state.lock().error.clone()
    }

    /// Catches up with the state. The first call delivers no events. After an error, the next call lists again.
    pub async fn catch_up(
        self: &Arc<Self>,
        scope: &Arc<ScopedStore>,
        control: &Control,
        warn: impl Fn(&str),
        deliver: impl FnOnce(BindingContexts),
    ) -> Result<(), WatchError> {
        let mut cursor = self.cursor.lock().await;
        let (own, scope, control, since) = (self.clone(), scope.clone(), control.clone(), *cursor);
        let changes = async {
            let (found, until) =
                run_blocking(move || own.find_changes(&scope, &control, since)).await.map_err(Panicked)??;
            Ok::<_, WatchError>((self.filter(found, warn).await?, until))
        };
        let changes = changes.await;
        let mut state = self.state.lock();
        let changes = changes.and_then(|(found, until)| self.reserve_bytes(&state, &found).map(|()| (found, until)));
        state.error = changes.as_ref().err().map(|error| error_chain(error));
        let (found, until) = changes?;
        let mut events = BindingContexts::default();
        for (key, item, index) in found {
            let old = match item.clone() {
                Some(item) => state.items.insert(key, item),
                None => state.items.remove(&key),
            };
            let (event, item) = match (old, item) {
                (None, Some(new)) => (WatchEvent::Added, new),
                (Some(old), Some(new)) if !old.is_equivalent(&new) => (WatchEvent::Modified, new),
                (Some(old), None) => (WatchEvent::Deleted, old),
                _ => continue,
            };
            if since.is_some() && self.binding.events.contains(&event) {
                state.sequence += 1;
                let context =
                    BindingContext::Event { watch: self.position, sequence: state.sequence, index, event, item };
                state.held_events.as_mut().unwrap_or(&mut events).push(context);
            }
        }
        *cursor = Some(until);
        if !events.is_empty() {
            deliver(events);
        }
        Ok(())
    }

    /// Reserves the bytes that will be held once `found` has been applied.
    fn reserve_bytes(&self, state: &WatchState, found: &[FoundObject]) -> Result<(), WatchError> {
        let last: BTreeMap<_, _> = found.iter().map(|(key, item, _)| (key, item)).collect();
        let was: usize = last.keys().filter_map(|key| state.items.get(*key)).map(WatchedObject::weight).sum();
        let is: usize = last.into_values().flatten().map(WatchedObject::weight).sum();
        let after = |watched_bytes: usize| Some(watched_bytes + is - was).filter(|after| *after <= MAX_BYTES);
        self.watched_bytes
            .try_update(Ordering::Relaxed, Ordering::Relaxed, after)
            .map(drop)
            .map_err(|_| WatchError::TooLarge)
    }

    /// What has been written since an index, in order, and the index up to which that is complete.
    fn find_changes(
        &self,
        scope: &ScopedStore,
        control: &Control,
        since: Option<Index>,
    ) -> Result<(Vec<FoundObject>, Index), WatchError> {
        // In this order, since the state is published before its entries.
        let recent =
            since.map(|index| scope.entries_after(index, self.source == ObjectSource::Nodes)).unwrap_or_default();
        let view = scope.snapshot();
        let reader = ObjectReader { view: &view, namespace: scope.environment(), control };
        let selection = &self.binding.selection;
        let is_on = view.environment(scope.environment()).is_some_and(|environment| selection.covers(environment));
        let bytes = Cell::new(0);
        // One at a time, since each allocation comes with a copy of its job.
        let keep = |ObservedObject { key, object, index }| -> Result<FoundObject, WatchError> {
            let object = object.filter(|object| is_on && selection.admits(&self.source, object));
            let item = object.map(|object| self.item(&key, &object)).transpose()?;
            bytes.set(bytes.get() + item.as_ref().map_or(0, WatchedObject::size));
            if bytes.get() > self.max_found_bytes { Err(WatchError::TooLarge) } else { Ok((key, item, index)) }
        };
        let replay = || {
            let mut found = Vec::new();
            for entry in &recent.entries {
                for change in &entry.changes {
                    found.extend(reader.observe(&self.source, change, entry.index)?.map(keep).transpose()?);
                }
            }
            Ok::<_, WatchError>(found)
        };
        // Changes that failed one catch-up would fail every later one too.
        let has_failed = self.state.lock().error.is_some();
        let replayed = if has_failed { None } else { replay().ok() };
        let needs_list = replayed.is_none() || since.is_none() || recent.missed || self.source.is_derived();
        let (mut found, mut until) = (replayed.unwrap_or_default(), recent.until);
        if needs_list {
            bytes.set(0);
            let listed = reader.list(&self.source, keep)?;
            let present: HashSet<_> = listed.iter().map(|(key, ..)| key.as_str()).collect();
            let known: Vec<_> =
                self.state.lock().items.keys().chain(found.iter().map(|(key, ..)| key)).cloned().collect();
            found.extend(known.into_iter().filter(|key| !present.contains(key.as_str())).map(|key| (key, None, 0)));
            found.extend(listed);
            until = view.index();
        }
        let mut touched = HashSet::new();
        found.retain(|(key, item, _)| {
            // An unchanged object needs no run of the filter.
            let is_same = self.state.lock().items.get(key).map(|old| old.digest) == item.as_ref().map(|new| new.digest);
            let is_changed = !is_same || touched.contains(key);
            if is_changed {
                touched.insert(key.clone());
            }
            is_changed
        });
        Ok((found, until))
    }

    /// An unchanged object shares the JSON that is kept.
    fn item(&self, key: &str, object: &serde_json::Value) -> Result<WatchedObject, WatchError> {
        let (json, mut hasher) = (to_raw_value(object).map_err(SourceError::Encode)?, DefaultHasher::new());
        json.get().hash(&mut hasher);
        let digest = hasher.finish();
        let kept =
            self.state.lock().items.get(key).filter(|old| old.digest == digest).and_then(|old| old.object.clone());
        Ok(WatchedObject { digest, object: kept.or_else(|| Some(json.into())), filter_result: None })
    }

    /// An object that the filter fails on is reported, and keeps its previous state.
    async fn filter(&self, mut found: Vec<FoundObject>, warn: impl Fn(&str)) -> Result<Vec<FoundObject>, WatchError> {
        if let Some(filter) = &self.binding.jq_filter {
            found.retain(|(_, item, _)| {
                item.as_ref().is_none_or(|it| !self.state.lock().failed_digests.contains(&it.digest))
            });
            let objects: Vec<_> = found.iter().filter_map(|(_, item, _)| item.as_ref()?.object.as_deref()).collect();
            let mut results = jq::apply(filter, &objects).await?.into_iter();
            found.retain_mut(|(key, item, _)| {
                let Some(item) = item else { return true };
                match results.next() {
                    Some(Ok(result)) => item.filter_result = Some(result.into()),
                    Some(Err(reason)) => {
                        warn(&format!("jqFilter fails on {key}, which is passed over: {reason}"));
                        self.state.lock().remember_failure(item.digest);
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

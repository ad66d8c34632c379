//! Waiting for parts of the state to change.
//!
//! Invariant: a write wakes only those who watch a topic that it touched, and a watcher that is idle costs nothing.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tarpan_state::{Topic, Touched};
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Watchers {
    /// Within a topic, by the address of the signal.
    by_topic: Mutex<HashMap<Topic, HashMap<usize, Arc<Notify>>>>,
}

impl Watchers {
    pub(crate) fn wake(&self, touched: &Touched) {
        let by_topic = self.by_topic.lock();
        for signal in touched.iter().filter_map(|topic| by_topic.get(topic)).flat_map(HashMap::values) {
            signal.notify_one();
        }
    }

    pub(crate) fn wake_topic(&self, topic: &Topic) {
        self.by_topic.lock().get(topic).into_iter().flat_map(HashMap::values).for_each(|signal| signal.notify_one());
    }

    pub(crate) fn wake_all(&self) {
        self.by_topic.lock().values().flat_map(HashMap::values).for_each(|signal| signal.notify_one());
    }
}

/// An interest in some topics. Make it first and read the snapshot second, and no change is missed.
pub struct TopicWatch {
    watchers: Arc<Watchers>,
    signal: Arc<Notify>,
    /// In order.
    topics: Box<[Topic]>,
}

impl TopicWatch {
    pub(crate) fn new(watchers: Arc<Watchers>) -> Self {
        Self { watchers, signal: Arc::default(), topics: Box::default() }
    }

    /// Completes once a watched topic has changed since the last time it completed. Cancel-safe.
    pub async fn changed(&self) {
        self.signal.notified().await;
    }

    /// Watches exactly these topics from now on. Returns whether any is new, in which case a snapshot that was read
    /// before this call may already be out of date.
    pub fn set(&mut self, topics: impl IntoIterator<Item = Topic>) -> bool {
        let mut topics: Vec<Topic> = topics.into_iter().collect();
        topics.sort_unstable();
        topics.dedup();
        if *topics == *self.topics {
            return false;
        }
        let id = Arc::as_ptr(&self.signal).addr();
        let mut by_topic = self.watchers.by_topic.lock();
        for topic in self.topics.iter().filter(|topic| topics.binary_search(topic).is_err()) {
            let Some(signals) = by_topic.get_mut(topic) else { continue };
            signals.remove(&id);
            if signals.is_empty() {
                by_topic.remove(topic);
            }
        }
        let mut any_new = false;
        for topic in topics.iter().filter(|topic| self.topics.binary_search(topic).is_err()) {
            by_topic.entry(topic.clone()).or_default().insert(id, self.signal.clone());
            any_new = true;
        }
        self.topics = topics.into();
        any_new
    }
}

impl Drop for TopicWatch {
    fn drop(&mut self) {
        self.set([]);
    }
}

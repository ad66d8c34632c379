//! The live data that one task's templates read, pushed by the server or by Consul.
//!
//! Invariant: a feed keeps its last value while its source is away, so an outage changes no file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Add;
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_link::{Answer, Charge, OverCap, Query};
use tarpan_template::Dependency;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::consul;
use super::world::Setting;
use crate::uplink::Watch;

/// What a key of Consul's takes in memory beside its bytes.
const KEY_WEIGHT: usize = 96;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Server(Query),
    /// One key, or with `recurse` all that start with it.
    Consul {
        key: String,
        recurse: bool,
    },
}

#[derive(PartialEq)]
pub(super) enum Value {
    Server(Answer),
    Keys(BTreeMap<String, Vec<u8>>),
    /// Why there has been no first answer yet.
    Trouble(String),
}

impl Value {
    fn weight(&self) -> usize {
        match self {
            Self::Server(answer) => answer.weight(),
            Self::Keys(keys) => keys.iter().map(|(key, value)| KEY_WEIGHT + key.len() + value.len()).sum(),
            Self::Trouble(_) => 0,
        }
    }
}

/// How many things some templates read.
#[derive(Clone, Copy, Default)]
pub(super) struct Lookups {
    all: usize,
    in_consul: usize,
}

impl Lookups {
    pub fn of(used: &BTreeSet<Dependency>, setting: &Setting) -> Self {
        let keys = used.iter().filter(|one| matches!(one, Dependency::Key { .. } | Dependency::Keys { .. }));
        Self { all: used.len(), in_consul: if setting.has_consul() { keys.count() } else { 0 } }
    }
}

impl Add for Lookups {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { all: self.all + other.all, in_consul: self.in_consul + other.in_consul }
    }
}

#[derive(Default)]
pub(crate) struct Feeds {
    feeds: HashMap<Source, Feed>,
    /// For all lookups, and for those in Consul. Declared after the feeds, so that those end first.
    charges: Option<Box<[Charge; 2]>>,
    changed: Arc<Notify>,
}

struct Feed {
    slot: Arc<Slot>,
    _watch: Option<Watch>,
    _poll: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Slot {
    held: Mutex<Held>,
    changed: Arc<Notify>,
}

struct Held {
    value: Option<Arc<Value>>,
    charge: Charge,
}

impl Slot {
    /// A value that is too large for its allocation becomes a refusal.
    pub fn set(&self, mut value: Value) {
        let mut held = self.held.lock();
        let has_data = held.value.as_deref().is_some_and(|current| !matches!(current, Value::Trouble(_)));
        if held.value.as_deref() == Some(&value) || (has_data && matches!(value, Value::Trouble(_))) {
            return;
        }
        if let Err(over) = held.charge.set(value.weight()) {
            held.charge.release();
            value = Value::Server(Answer::Refused(over.to_string()));
        }
        held.value = Some(Arc::new(value));
        self.changed.notify_one();
    }
}

impl Feeds {
    /// Makes sure that the task may have this many lookups.
    pub(super) fn reserve(&mut self, setting: &Setting, lookups: Lookups) -> Result<(), OverCap> {
        let renderer = &setting.renderer;
        let [all, in_consul] = &mut **self.charges.get_or_insert_with(|| {
            let ledgers = [&renderer.lookups, &renderer.consul_lookups];
            Box::new(ledgers.map(|ledger| ledger.open(setting.cx.cell.id, &setting.namespace)))
        });
        all.set(all.amount().max(lookups.all))?;
        in_consul.set(in_consul.amount().max(lookups.in_consul))
    }

    /// Follows exactly the `wanted` sources from now on. Of what was reserved, only `lookups` stay so.
    pub(super) fn keep(&mut self, setting: &Setting, wanted: HashSet<Source>, lookups: Lookups) {
        self.feeds.retain(|source, _| wanted.contains(source));
        if let Some([all, in_consul]) = self.charges.as_deref_mut() {
            all.lower_to(lookups.all);
            in_consul.lower_to(lookups.in_consul);
        }
        let Setting { cx, renderer, task, namespace, .. } = setting;
        for source in wanted {
            self.feeds.entry(source).or_insert_with_key(|source| {
                let open_charge = || renderer.data.open(cx.cell.id, namespace);
                let held = Mutex::new(Held { value: None, charge: open_charge() });
                let slot = Arc::new(Slot { held, changed: self.changed.clone() });
                let fed = slot.clone();
                let (_watch, _poll) = match source.clone() {
                    Source::Server(query) => {
                        let deliver = move |answer| fed.set(Value::Server(answer));
                        (Some(cx.watch(task.clone(), query, deliver)), None)
                    }
                    Source::Consul { key, recurse } => {
                        let follow = |config| consul::follow(config, key, recurse, fed, open_charge());
                        let following = cx.config().consul.clone().map(follow);
                        (None, following.map(|following| AbortOnDropHandle::new(tokio::spawn(following))))
                    }
                };
                Feed { slot, _watch, _poll }
            });
        }
    }

    /// The values that have arrived, each with its weight.
    pub(super) fn values(&self) -> HashMap<Source, (Arc<Value>, usize)> {
        let arrived = |(source, feed): (&Source, &Feed)| {
            let held = feed.slot.held.lock();
            Some((source.clone(), (held.value.clone()?, held.charge.amount())))
        };
        self.feeds.iter().filter_map(arrived).collect()
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }
}

//! The live data that one task's templates read, pushed by the server or by Consul.
//!
//! Invariant: a subscription keeps its last value while its source is unreachable, so an outage changes no file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Add;
use std::sync::Arc;

use parking_lot::Mutex;
use tarpan_link::{Answer, Charge, OverCap, Query};
use tarpan_template::Dependency;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::consul;
use super::snapshot::RenderContext;
use crate::uplink::QueryWatch;

/// The memory that a Consul key takes in addition to its bytes.
const KEY_OVERHEAD_BYTES: usize = 96;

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
    Unavailable(String),
}

impl Value {
    fn weight(&self) -> usize {
        match self {
            Self::Server(answer) => answer.weight(),
            Self::Keys(keys) => keys.iter().map(|(key, value)| KEY_OVERHEAD_BYTES + key.len() + value.len()).sum(),
            Self::Unavailable(_) => 0,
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
    pub fn of(used: &BTreeSet<Dependency>, context: &RenderContext) -> Self {
        let keys = used.iter().filter(|one| matches!(one, Dependency::Key { .. } | Dependency::Keys { .. }));
        Self { all: used.len(), in_consul: if context.has_consul() { keys.count() } else { 0 } }
    }
}

impl Add for Lookups {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { all: self.all + other.all, in_consul: self.in_consul + other.in_consul }
    }
}

#[derive(Default)]
pub(crate) struct DataSubscriptions {
    subscriptions: HashMap<Source, DataSubscription>,
    /// For all lookups, and for those in Consul. Declared after the subscriptions, so that those end first.
    charges: Option<Box<[Charge; 2]>>,
    changed: Arc<Notify>,
}

struct DataSubscription {
    latest: Arc<Latest>,
    _watch: Option<QueryWatch>,
    _poll: Option<AbortOnDropHandle<()>>,
}

pub(super) struct Latest {
    state: Mutex<LatestState>,
    changed: Arc<Notify>,
}

struct LatestState {
    value: Option<Arc<Value>>,
    charge: Charge,
}

impl Latest {
    /// A value that is too large for its allocation becomes a refusal.
    pub fn set(&self, mut value: Value) {
        let mut state = self.state.lock();
        let has_data = state.value.as_deref().is_some_and(|current| !matches!(current, Value::Unavailable(_)));
        if state.value.as_deref() == Some(&value) || (has_data && matches!(value, Value::Unavailable(_))) {
            return;
        }
        if let Err(over) = state.charge.set(value.weight()) {
            state.charge.release();
            value = Value::Server(Answer::Refused(over.to_string()));
        }
        state.value = Some(Arc::new(value));
        self.changed.notify_one();
    }
}

impl DataSubscriptions {
    /// Makes sure that the task may have this many lookups.
    pub(super) fn reserve(&mut self, context: &RenderContext, lookups: Lookups) -> Result<(), OverCap> {
        let renderer = &context.renderer;
        let [all, in_consul] = &mut **self.charges.get_or_insert_with(|| {
            let ledgers = [&renderer.lookups, &renderer.consul_lookups];
            Box::new(ledgers.map(|ledger| ledger.open(context.cx.cell.id, &context.namespace)))
        });
        all.set(all.amount().max(lookups.all))?;
        in_consul.set(in_consul.amount().max(lookups.in_consul))
    }

    /// Subscribes to exactly the `wanted` sources, and lowers the reservation to `lookups`.
    pub(super) fn keep(&mut self, context: &RenderContext, wanted: HashSet<Source>, lookups: Lookups) {
        self.subscriptions.retain(|source, _| wanted.contains(source));
        if let Some([all, in_consul]) = self.charges.as_deref_mut() {
            all.lower_to(lookups.all);
            in_consul.lower_to(lookups.in_consul);
        }
        let RenderContext { cx, renderer, task, namespace, .. } = context;
        for source in wanted {
            self.subscriptions.entry(source).or_insert_with_key(|source| {
                let open_charge = || renderer.data.open(cx.cell.id, namespace);
                let state = Mutex::new(LatestState { value: None, charge: open_charge() });
                let latest = Arc::new(Latest { state, changed: self.changed.clone() });
                let target = latest.clone();
                let (_watch, _poll) = match source.clone() {
                    Source::Server(query) => {
                        let deliver = move |answer| target.set(Value::Server(answer));
                        (Some(cx.watch(task.clone(), query, deliver)), None)
                    }
                    Source::Consul { key, recurse } => {
                        let follow = |config| consul::follow(config, key, recurse, target, open_charge());
                        let following = cx.config().consul.clone().map(follow);
                        (None, following.map(|following| AbortOnDropHandle::new(tokio::spawn(following))))
                    }
                };
                DataSubscription { latest, _watch, _poll }
            });
        }
    }

    /// The values that have arrived, each with its size in bytes.
    pub(super) fn values(&self) -> HashMap<Source, (Arc<Value>, usize)> {
        let arrived = |(source, subscription): (&Source, &DataSubscription)| {
            let state = subscription.latest.state.lock();
            Some((source.clone(), (state.value.clone()?, state.charge.amount())))
        };
        self.subscriptions.iter().filter_map(arrived).collect()
    }

    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }
}

//! Binding contexts: why a hook runs.
//!
//! Invariant: contexts keep their order and are bounded. When there are too many events, a fresh synchronization of
//! their watch takes their place, so the hook still learns the current state.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use tarpan_model::Index;

use super::{
    Hook,
    config::{Binding, Phase},
};
use crate::watch::{WatchEvent, WatchedObject};

const MAX_CONTEXTS: usize = 20_000;
const MAX_BYTES: usize = 32 << 20;
/// The size of the file of contexts, in which many bindings may repeat the same objects.
const MAX_FILE_BYTES: usize = 256 << 20;
const MAX_CAUSES: usize = 256;
/// The cause of a context that is not an event. No write has this index.
const NO_WRITE: Index = Index::MAX;

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error("its objects and snapshots may have {} MiB together", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Encode(serde_json::Error),
}

/// Schedules and watches are named by their position in the hook.
#[derive(Debug, Clone)]
pub enum BindingContext {
    Phase(Phase),
    Schedule(usize),
    Synchronization(usize),
    Event { watch: usize, sequence: u64, index: Index, event: WatchEvent, item: WatchedObject },
}

#[derive(Debug, Clone, Default)]
pub struct BindingContexts {
    all: Vec<BindingContext>,
    bytes: usize,
    causes: BTreeSet<Index>,
}

impl From<BindingContext> for BindingContexts {
    fn from(context: BindingContext) -> Self {
        let mut contexts = Self::default();
        contexts.push(context);
        contexts
    }
}

impl BindingContexts {
    pub fn as_slice(&self) -> &[BindingContext] {
        &self.all
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The latest writes that are known to have led to these contexts, or to those that a group has collapsed.
    pub fn causes(&self) -> &BTreeSet<Index> {
        &self.causes
    }

    fn note_cause(&mut self, index: Index) {
        if index != 0 && self.causes.insert(index) && self.causes.len() > MAX_CAUSES {
            self.causes.pop_first();
        }
    }

    pub fn push(&mut self, context: BindingContext) {
        if let BindingContext::Event { item, index, .. } = &context {
            self.bytes += item.size();
            self.note_cause(*index);
        } else {
            self.note_cause(NO_WRITE);
        }
        self.all.push(context);
        if self.all.len() > MAX_CONTEXTS || self.bytes > MAX_BYTES {
            *self = self.summary();
        }
    }

    /// One tick of each schedule, and one synchronization of each watch.
    fn summary(&self) -> Self {
        let (mut schedules, mut watches) = (BTreeSet::new(), BTreeSet::new());
        let all = self.all.iter().filter_map(|context| match *context {
            BindingContext::Phase(phase) => Some(BindingContext::Phase(phase)),
            BindingContext::Schedule(at) => schedules.insert(at).then_some(BindingContext::Schedule(at)),
            BindingContext::Synchronization(watch) | BindingContext::Event { watch, .. } => {
                watches.insert(watch).then_some(BindingContext::Synchronization(watch))
            }
        });
        Self { all: all.collect(), bytes: 0, causes: BTreeSet::from([NO_WRITE]) }
    }

    pub fn extend(&mut self, later: Self) {
        later.causes.into_iter().for_each(|index| self.note_cause(index));
        later.all.into_iter().for_each(|context| self.push(context));
    }

    /// Keeps only the last context of each group, since they carry no details.
    pub fn collapse_groups(&mut self, hook: &Hook) {
        let mut groups = HashSet::new();
        let is_kept = |context: &BindingContext| hook.group(context).is_none_or(|group| groups.insert(group));
        let kept: Vec<_> = std::mem::take(&mut self.all).into_iter().rev().filter(is_kept).collect();
        self.bytes = 0;
        kept.into_iter().rev().for_each(|context| self.push(context));
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ContextJson<'a> {
    binding: &'a str,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    watch_event: Option<WatchEvent>,
    #[serde(flatten)]
    item: Option<&'a WatchedObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<&'a [WatchedObject]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshots: Option<BTreeMap<&'a str, &'a [WatchedObject]>>,
}

impl Hook {
    pub fn binding(&self, context: &BindingContext) -> Option<&Binding> {
        match context {
            BindingContext::Phase(_) => None,
            BindingContext::Schedule(at) => Some(&self.schedules[*at].common),
            BindingContext::Synchronization(watch) | BindingContext::Event { watch, .. } => {
                Some(&self.watches[*watch].binding.common)
            }
        }
    }

    fn group(&self, context: &BindingContext) -> Option<&str> {
        self.binding(context)?.group.as_deref()
    }

    /// The content of `BINDING_CONTEXT_PATH`, with objects as they are now; `None` if no context is left.
    pub fn write_contexts(&self, contexts: &BindingContexts) -> Result<Option<Vec<u8>>, ContextError> {
        let mut lists = BTreeMap::new();
        for context in &contexts.all {
            if let BindingContext::Synchronization(at) = context {
                lists.entry(*at).or_insert_with(|| self.watches[*at].list_for_hook());
            }
        }
        let wants_all =
            |context: &BindingContext| matches!(context, BindingContext::Phase(phase) if *phase != Phase::OnStartup);
        let wanted: HashSet<_> =
            contexts.all.iter().filter_map(|it| self.binding(it)).flat_map(|it| &it.snapshots).collect();
        let mut snapshots = BTreeMap::<&str, Vec<WatchedObject>>::new();
        for watch in &self.watches {
            let name = &watch.binding.common.name;
            if wanted.contains(name) || contexts.all.iter().any(wants_all) {
                snapshots.entry(name).or_default().extend(watch.items());
            }
        }
        let pick = |is_wanted: &dyn Fn(&str) -> bool| -> BTreeMap<&str, &[WatchedObject]> {
            snapshots.iter().filter(|(name, _)| is_wanted(name)).map(|(name, items)| (*name, &items[..])).collect()
        };
        let mut written = Vec::new();
        for context in &contexts.all {
            let mut one = ContextJson::default();
            match context {
                BindingContext::Phase(phase) => {
                    (one.binding, one.snapshots) = (phase.key(), wants_all(context).then(|| pick(&|_| true)))
                }
                BindingContext::Schedule(_) => one.kind = Some("Schedule"),
                BindingContext::Synchronization(at) => {
                    (one.kind, one.objects) = (Some("Synchronization"), Some(&lists[at][..]))
                }
                BindingContext::Event { watch, sequence, .. }
                    if self.group(context).is_none() && !self.watches[*watch].is_after_last_list(*sequence) =>
                {
                    continue;
                }
                BindingContext::Event { event, item, .. } => {
                    (one.kind, one.watch_event, one.item) = (Some("Event"), Some(*event), Some(item))
                }
            }
            if let Some(binding) = self.binding(context) {
                if let Some(group) = &binding.group {
                    one = ContextJson { kind: Some("Group"), group_name: Some(group), ..ContextJson::default() };
                }
                one.binding = &binding.name;
                let is_wanted = |name: &str| binding.snapshots.iter().any(|wanted| wanted == name);
                one.snapshots = (!binding.snapshots.is_empty()).then(|| pick(&is_wanted));
            }
            written.push(one);
        }
        // Each context repeats its snapshots. If that is too much, one synchronization per watch carries the same
        // information.
        let sizes: BTreeMap<_, usize> =
            snapshots.iter().map(|(name, items)| (*name, items.iter().map(WatchedObject::size).sum())).collect();
        let repeated: usize =
            written.iter().flat_map(|one| one.snapshots.iter().flat_map(BTreeMap::keys)).map(|name| sizes[name]).sum();
        if repeated > MAX_BYTES && written.len() > 1 && contexts.summary().all.len() < contexts.all.len() {
            return self.write_contexts(&contexts.summary());
        }
        let listed: usize = written.iter().flat_map(|one| one.objects).flatten().map(WatchedObject::size).sum();
        if repeated + listed > MAX_FILE_BYTES {
            return Err(ContextError::TooLarge);
        }
        (!written.is_empty()).then(|| serde_json::to_vec(&written).map_err(ContextError::Encode)).transpose()
    }
}

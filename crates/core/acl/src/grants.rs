//! Capabilities by name or pattern, and the choice of the rule that applies.
//!
//! Invariant: the answer does not depend on the order in which rules were added.

use std::collections::{BTreeMap, BTreeSet};

use tarpan_text::wildcard;

use crate::capability::Capability;

/// What all rules for one pattern grant together.
#[derive(Clone, Debug)]
pub(crate) struct Granted<C>(pub BTreeSet<C>);

impl<C> Default for Granted<C> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<C: Capability> Granted<C> {
    pub(crate) fn is_denied(&self) -> bool {
        self.0.contains(&C::DENY)
    }

    pub(crate) fn allows(&self, wanted: C) -> bool {
        let holds = |wanted| self.0.iter().any(|held| held.includes(wanted));
        !self.is_denied() && (holds(wanted) || wanted.follows_from().is_some_and(|parts| parts.into_iter().all(holds)))
    }

    pub(crate) fn allows_any(&self) -> bool {
        !self.is_denied() && !self.0.is_empty()
    }
}

/// Rules for things that `N` names identify: one for a namespace, two for a variable in one.
#[derive(Clone, Debug)]
pub(crate) struct Grants<C, const N: usize>(BTreeMap<[String; N], Granted<C>>);

impl<C, const N: usize> Default for Grants<C, N> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C: Capability, const N: usize> Grants<C, N> {
    pub(crate) fn add(&mut self, patterns: [&str; N], capabilities: &[C]) {
        self.0.entry(patterns.map(str::to_owned)).or_default().0.extend(capabilities);
    }

    /// The rule without `*`, or else the one with the most other characters. Of equally close ones a denial wins.
    pub(crate) fn closest(&self, names: [&str; N]) -> Option<&Granted<C>> {
        let matching = self
            .0
            .iter()
            .filter(|(patterns, _)| patterns.iter().zip(names).all(|(p, name)| wildcard::matches(p, name)));
        let rank = |(patterns, granted): &(&[String; N], &Granted<C>)| {
            let literal = patterns.iter().flat_map(|pattern| pattern.bytes()).filter(|byte| *byte != b'*').count();
            (literal, !patterns.iter().any(|pattern| pattern.contains('*')), granted.is_denied())
        };
        matching.max_by_key(rank).map(|(_, granted)| granted)
    }

    pub(crate) fn allows(&self, names: [&str; N], wanted: C) -> bool {
        self.closest(names).is_some_and(|granted| granted.allows(wanted))
    }

    /// The rules that grant anything, with their patterns.
    pub(crate) fn granting(&self) -> impl Iterator<Item = (&[String; N], &Granted<C>)> {
        self.0.iter().filter(|(_, granted)| granted.allows_any())
    }
}

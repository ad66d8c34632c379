//! Where a job's allocations are, as its spreads and its `distinct_*` constraints count them.
//!
//! Invariant: adding an allocation never raises a node's spread score.

use std::{collections::HashMap, fmt};

use tarpan_model::{id::NodeId, node::NodeInfo};

use crate::{
    requirements::{Requirements, shortened},
    rules::RuleScope,
};

/// Below anything that weights and counts can add up to, with room left to add several.
const LAST_RESORT: i64 = i64::MIN >> 16;

/// The allocations on the nodes that share one value of one rule's attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CounterId(usize);

#[derive(Debug)]
struct Counter {
    count: i64,
    target: Target,
}

#[derive(Debug, Clone, Copy)]
enum Target {
    /// `share` is in hundredths of an allocation. An even spread aims at nothing, so the emptiest value leads.
    Share {
        weight: i64,
        share: i64,
    },
    /// The nodes lack a spread's attribute.
    LastResort,
    AtMost(u32),
}

/// Why a feasible node cannot take one more allocation of the group. It prints as Nomad's tools expect.
#[derive(Debug)]
pub(crate) enum DistinctViolation<'a> {
    Host,
    Property { attribute: &'a str, value: String, count: i64 },
}

impl fmt::Display for DistinctViolation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("distinct_hosts"),
            Self::Property { attribute, value, count } => {
                write!(f, "distinct_property: {}={value} used by {count} allocs", shortened(attribute))
            }
        }
    }
}

/// How an allocation relates to the group that is being placed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relation {
    Sibling,
    /// A sibling that a canary will displace. Spreads look past it, to how things will be after the promotion.
    Outgoing,
    OtherGroup,
}

#[derive(Debug, Clone, Copy, Default)]
struct AllocCounts {
    of_group: i64,
    of_job: i64,
}

/// The counters of one spread or one `distinct_property`.
#[derive(Debug, Default)]
struct Values {
    named: HashMap<String, CounterId>,
    missing: Option<CounterId>,
}

#[derive(Debug)]
pub(crate) struct Distribution<'a> {
    requirements: &'a Requirements<'a>,
    on_node: HashMap<NodeId, AllocCounts>,
    /// First the spreads, then the `distinct_property` rules.
    rules: Vec<Values>,
    counters: Vec<Counter>,
}

impl<'a> Distribution<'a> {
    pub fn new(requirements: &'a Requirements<'a>) -> Self {
        let rules: Vec<_> = (0..requirements.spreads.len() + requirements.distinct_properties.len())
            .map(|_| Values::default())
            .collect();
        requirements.meter.spend(rules.len());
        Self { requirements, on_node: HashMap::new(), rules, counters: Vec::new() }
    }

    /// Counts `change` more allocations on `node`.
    pub fn count(&mut self, node: &NodeInfo, relation: Relation, change: i64) {
        if !self.requirements.meter.spend(2 + self.rules.len()) {
            return;
        }
        let counts = self.on_node.entry(node.id).or_default();
        counts.of_job += change;
        if relation != Relation::OtherGroup {
            counts.of_group += change;
        }
        for rule in 0..self.rules.len() {
            let distinct =
                rule.checked_sub(self.requirements.spreads.len()).map(|at| &self.requirements.distinct_properties[at]);
            if relation == Relation::Sibling
                || distinct.is_some_and(|rule| relation == Relation::Outgoing || rule.scope == RuleScope::Job)
            {
                let CounterId(counter) = self.counter(rule, node);
                self.counters[counter].count += change;
            }
        }
    }

    /// Nodes with the same counters are alike to every rule, `distinct_hosts` aside.
    pub fn counters_of(&mut self, node: &NodeInfo) -> Vec<CounterId> {
        let meter = self.requirements.meter;
        (0..self.rules.len()).take_while(|_| meter.spend(6)).map(|rule| self.counter(rule, node)).collect()
    }

    fn counter(&mut self, rule: usize, node: &NodeInfo) -> CounterId {
        let requirements = self.requirements;
        let (value, target) = match requirements.spreads.get(rule) {
            Some(spread) => match spread.attribute.on(node) {
                Some(value) => {
                    let (pooled, percent) = spread.target_of(&value);
                    requirements.meter.spend(value.len() / 64);
                    let (weight, share) = (spread.weight, percent * i64::from(requirements.group.count));
                    (Some(if pooled { "*".into() } else { value }), Target::Share { weight, share })
                }
                None => (None, Target::LastResort),
            },
            None => {
                let distinct = &requirements.distinct_properties[rule - requirements.spreads.len()];
                (distinct.attribute.on(node), Target::AtMost(distinct.limit))
            }
        };
        let (values, counters) = (&mut self.rules[rule], &mut self.counters);
        let length = value.as_ref().map_or(0, |value| value.len());
        let attribute = requirements.spreads.get(rule).map_or_else(
            || requirements.distinct_properties[rule - requirements.spreads.len()].attribute,
            |spread| spread.attribute,
        );
        requirements.meter.spend(2 + (attribute.0.len() + length) / 64);
        let mut add = || {
            requirements.meter.spend(20 + length / 4);
            counters.push(Counter { count: 0, target });
            CounterId(counters.len() - 1)
        };
        match value {
            None => *values.missing.get_or_insert_with(add),
            Some(value) => match values.named.get(&*value) {
                Some(known) => *known,
                None => *values.named.entry(value.into_owned()).or_insert_with(&mut add),
            },
        }
    }

    /// The spread score of one more allocation on these counters, in hundredths of a point of weight. `None` if a
    /// `distinct_property` forbids it.
    pub fn spread_score(&self, counters: &[CounterId]) -> Option<i64> {
        self.requirements.meter.spend(1 + counters.len() / 8).then_some(())?;
        counters.iter().try_fold(0i64, |sum, CounterId(counter)| {
            let Counter { count, target } = self.counters[*counter];
            match target {
                Target::Share { weight, share } => Some(sum.saturating_add(weight * (share - 100 * count))),
                Target::LastResort => Some(sum.saturating_add(LAST_RESORT)),
                Target::AtMost(limit) => (count < limit.into()).then_some(sum),
            }
        })
    }

    /// How many allocations of the group the node has, or `None` if `distinct_hosts` allows it no more.
    pub fn siblings_on(&self, node: NodeId) -> Option<i64> {
        let AllocCounts { of_group, of_job } = self.on_node.get(&node).copied().unwrap_or_default();
        match self.requirements.distinct_hosts {
            Some(RuleScope::Job) if of_job > 0 => None,
            Some(RuleScope::Group) if of_group > 0 => None,
            _ => Some(of_group),
        }
    }

    pub fn violation(&mut self, node: &NodeInfo) -> Option<DistinctViolation<'a>> {
        if self.siblings_on(node.id).is_none() {
            return Some(DistinctViolation::Host);
        }
        let requirements = self.requirements;
        let rules = requirements.distinct_properties.iter().zip(requirements.spreads.len()..);
        rules.take_while(|_| !requirements.meter.is_aborted()).find_map(|(distinct, rule)| {
            let CounterId(counter) = self.counter(rule, node);
            let count = self.counters[counter].count;
            (count >= distinct.limit.into()).then(|| {
                let value = shortened(&distinct.attribute.on(node).unwrap_or_default()).into_owned();
                DistinctViolation::Property { attribute: distinct.attribute.0, value, count }
            })
        })
    }
}

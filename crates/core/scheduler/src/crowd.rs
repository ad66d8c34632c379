//! Where a job's allocations are, as its spreads and its `distinct_*` constraints count them.
//!
//! Invariant: adding an allocation never raises a node's spread score.

use std::{collections::HashMap, fmt};

use tarpan_model::{id::NodeId, node::NodeInfo};

use crate::{
    needs::{Needs, shortened},
    rules::Scope,
};

/// Below anything that weights and counts can add up to, with room left to add several.
const LAST_RESORT: i64 = i64::MIN >> 16;

/// The allocations on the nodes that share one value of one rule's attribute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CounterId(usize);

#[derive(Debug)]
struct Counter {
    count: i64,
    aim: Aim,
}

#[derive(Debug, Clone, Copy)]
enum Aim {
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
pub(crate) enum Crowded<'a> {
    Host,
    Property { attribute: &'a str, value: String, count: i64 },
}

impl fmt::Display for Crowded<'_> {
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
pub(crate) enum Kin {
    Sibling,
    /// A sibling that a canary will displace. Spreads look past it, to how things will be after the promotion.
    Outgoing,
    OtherGroup,
}

#[derive(Debug, Clone, Copy, Default)]
struct Neighbours {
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
pub(crate) struct Crowd<'a> {
    needs: &'a Needs<'a>,
    on_node: HashMap<NodeId, Neighbours>,
    /// First the spreads, then the `distinct_property` rules.
    rules: Vec<Values>,
    counters: Vec<Counter>,
}

impl<'a> Crowd<'a> {
    pub fn new(needs: &'a Needs<'a>) -> Self {
        let rules: Vec<_> =
            (0..needs.spreads.len() + needs.distinct_properties.len()).map(|_| Values::default()).collect();
        needs.meter.spend(rules.len());
        Self { needs, on_node: HashMap::new(), rules, counters: Vec::new() }
    }

    /// Counts `change` more allocations on `node`.
    pub fn count(&mut self, node: &NodeInfo, kin: Kin, change: i64) {
        if !self.needs.meter.spend(2 + self.rules.len()) {
            return;
        }
        let neighbours = self.on_node.entry(node.id).or_default();
        neighbours.of_job += change;
        if kin != Kin::OtherGroup {
            neighbours.of_group += change;
        }
        for rule in 0..self.rules.len() {
            let distinct = rule.checked_sub(self.needs.spreads.len()).map(|at| &self.needs.distinct_properties[at]);
            if kin == Kin::Sibling || distinct.is_some_and(|rule| kin == Kin::Outgoing || rule.scope == Scope::Job) {
                let CounterId(counter) = self.counter(rule, node);
                self.counters[counter].count += change;
            }
        }
    }

    /// Nodes with the same counters are alike to every rule, `distinct_hosts` aside.
    pub fn counters_of(&mut self, node: &NodeInfo) -> Vec<CounterId> {
        let meter = self.needs.meter;
        (0..self.rules.len()).take_while(|_| meter.spend(6)).map(|rule| self.counter(rule, node)).collect()
    }

    fn counter(&mut self, rule: usize, node: &NodeInfo) -> CounterId {
        let needs = self.needs;
        let (value, aim) = match needs.spreads.get(rule) {
            Some(spread) => match spread.attribute.on(node) {
                Some(value) => {
                    let (pooled, percent) = spread.target_of(&value);
                    needs.meter.spend(value.len() / 64);
                    let (weight, share) = (spread.weight, percent * i64::from(needs.group.count));
                    (Some(if pooled { "*".into() } else { value }), Aim::Share { weight, share })
                }
                None => (None, Aim::LastResort),
            },
            None => {
                let distinct = &needs.distinct_properties[rule - needs.spreads.len()];
                (distinct.attribute.on(node), Aim::AtMost(distinct.limit))
            }
        };
        let (values, counters) = (&mut self.rules[rule], &mut self.counters);
        let length = value.as_ref().map_or(0, |value| value.len());
        let attribute = needs
            .spreads
            .get(rule)
            .map_or_else(|| needs.distinct_properties[rule - needs.spreads.len()].attribute, |spread| spread.attribute);
        needs.meter.spend(2 + (attribute.0.len() + length) / 64);
        let mut add = || {
            needs.meter.spend(20 + length / 4);
            counters.push(Counter { count: 0, aim });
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
    pub fn welcome(&self, counters: &[CounterId]) -> Option<i64> {
        self.needs.meter.spend(1 + counters.len() / 8).then_some(())?;
        counters.iter().try_fold(0i64, |sum, CounterId(counter)| {
            let Counter { count, aim } = self.counters[*counter];
            match aim {
                Aim::Share { weight, share } => Some(sum.saturating_add(weight * (share - 100 * count))),
                Aim::LastResort => Some(sum.saturating_add(LAST_RESORT)),
                Aim::AtMost(limit) => (count < limit.into()).then_some(sum),
            }
        })
    }

    /// How many allocations of the group the node has, or `None` if `distinct_hosts` allows it no more.
    pub fn siblings_on(&self, node: NodeId) -> Option<i64> {
        let Neighbours { of_group, of_job } = self.on_node.get(&node).copied().unwrap_or_default();
        match self.needs.distinct_hosts {
            Some(Scope::Job) if of_job > 0 => None,
            Some(Scope::Group) if of_group > 0 => None,
            _ => Some(of_group),
        }
    }

    pub fn objection(&mut self, node: &NodeInfo) -> Option<Crowded<'a>> {
        if self.siblings_on(node.id).is_none() {
            return Some(Crowded::Host);
        }
        let needs = self.needs;
        let rules = needs.distinct_properties.iter().zip(needs.spreads.len()..);
        rules.take_while(|_| !needs.meter.has_halted()).find_map(|(distinct, rule)| {
            let CounterId(counter) = self.counter(rule, node);
            let count = self.counters[counter].count;
            (count >= distinct.limit.into()).then(|| {
                let value = shortened(&distinct.attribute.on(node).unwrap_or_default()).into_owned();
                Crowded::Property { attribute: distinct.attribute.0, value, count }
            })
        })
    }
}

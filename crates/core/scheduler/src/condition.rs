//! The comparison inside a constraint or an affinity, made ready to be tried on nodes.
//!
//! Invariant: the outcome for a node depends only on the properties that [`Condition::properties`] names, and costs no
//! more than reading both sides once. A list, range or pattern that the job spells out is read once in a pass.

use std::{borrow::Cow, cmp::Ordering, collections::HashSet, rc::Rc};

use tarpan_model::{
    env,
    job::Operator,
    node::NodeInfo,
    version::{Dialect, VersionRange},
};

use crate::{
    meter::Meter,
    pattern::{self, Matcher},
};

/// Text from a job: the name of a node's property if all of it is `${…}`, and otherwise itself.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Operand<'a>(pub &'a str);

impl<'a> Operand<'a> {
    pub fn property(self) -> Option<&'a str> {
        env::whole_reference(self.0)
    }

    pub fn on(self, node: &'a NodeInfo) -> Option<Cow<'a, str>> {
        self.property().map_or(Some(self.0.into()), |name| node.property(name))
    }
}

/// The side of a comparison that is the same on all nodes, read.
#[derive(Debug)]
enum Prepared<'a> {
    Nothing,
    LeftItems(HashSet<&'a str>),
    RightItems(HashSet<&'a str>),
    Range(Option<VersionRange>),
    Pattern(Option<Rc<Matcher>>),
    /// Both sides are the same on all nodes.
    Outcome(bool),
}

#[derive(Debug)]
pub(crate) struct Condition<'a> {
    left: Operand<'a>,
    operator: Operator,
    right: Operand<'a>,
    prepared: Prepared<'a>,
}

impl<'a> Condition<'a> {
    /// `matcher` gives nothing for a pattern that matches nothing.
    pub fn new(
        (left, operator, right): (&'a str, Operator, &'a str),
        matcher: impl FnOnce(&'a str) -> Option<Rc<Matcher>>,
        meter: &Meter<'_>,
    ) -> Self {
        let [is_left_fixed, is_right_fixed] = [left, right].map(|side| Operand(side).property().is_none());
        let is_about_sets =
            matches!(operator, Operator::SetContains | Operator::SetContainsAll | Operator::SetContainsAny);
        let prepared = match operator {
            _ if !meter.spend(30 + (left.len() + right.len()) / 16) => Prepared::Outcome(false),
            Operator::Regexp if is_right_fixed => Prepared::Pattern(matcher(right)),
            Operator::Version | Operator::Semver if is_right_fixed => Prepared::Range(range(right, operator, meter)),
            _ if is_about_sets && is_right_fixed => Prepared::RightItems(item_set(right, meter)),
            _ if is_about_sets && is_left_fixed => Prepared::LeftItems(item_set(left, meter)),
            _ => Prepared::Nothing,
        };
        let mut condition = Self { left: Operand(left), operator, right: Operand(right), prepared };
        if is_left_fixed && is_right_fixed {
            condition.prepared = Prepared::Outcome(condition.holds_on(&NodeInfo::default(), meter));
        }
        condition
    }

    pub fn properties(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        [self.left, self.right].into_iter().filter_map(Operand::property)
    }

    pub fn holds_on(&self, node: &NodeInfo, meter: &Meter<'_>) -> bool {
        if let Prepared::Outcome(holds) = self.prepared {
            return meter.spend(1) && holds;
        }
        let (left, right) = (self.left.on(node), self.right.on(node));
        let names: usize = self.properties().map(str::len).sum();
        if !meter.spend(2 + names / 64) {
            return false;
        }
        let both = |test: &dyn Fn(&str, &str) -> bool| match (&left, &right) {
            (Some(left), Some(right)) => test(left, right),
            _ => false,
        };
        let equal = || both(&|left, right| meter.spend(left.len().min(right.len()) / 256) && left == right);
        let ordered = |test: fn(Ordering) -> bool| {
            both(&|left, right| meter.spend((left.len() + right.len()) / 16) && test(compare(left, right)))
        };
        match self.operator {
            Operator::Equal | Operator::DoubleEqual | Operator::Is => equal(),
            Operator::NotEqual | Operator::Not => (left.is_some() || right.is_some()) && !equal(),
            Operator::Less => ordered(Ordering::is_lt),
            Operator::LessOrEqual => ordered(Ordering::is_le),
            Operator::Greater => ordered(Ordering::is_gt),
            Operator::GreaterOrEqual => ordered(Ordering::is_ge),
            Operator::IsSet => left.is_some(),
            Operator::IsNotSet => left.is_none(),
            Operator::Regexp => both(&|left, right| match &self.prepared {
                Prepared::Pattern(matcher) => matcher.as_ref().is_some_and(|matcher| matcher.is_match(left, meter)),
                _ => Matcher::new(pattern::compile(right, meter)).is_match(left, meter),
            }),
            Operator::Version | Operator::Semver => both(&|left, right| self.is_in_range(left, right, meter)),
            Operator::SetContains | Operator::SetContainsAll | Operator::SetContainsAny => {
                both(&|left, right| self.contains(left, right, meter))
            }
            // These are about a job's other allocations, which a node alone says nothing of.
            Operator::DistinctHosts | Operator::DistinctProperty => true,
        }
    }

    fn is_in_range(&self, version: &str, bounds: &str, meter: &Meter<'_>) -> bool {
        let holds = |range: &VersionRange| {
            meter.spend(version.len() + bounds.len() / 8) && version.parse().is_ok_and(|it| range.contains(&it))
        };
        match &self.prepared {
            Prepared::Range(range) => range.as_ref().is_some_and(holds),
            _ => range(bounds, self.operator, meter).as_ref().is_some_and(holds),
        }
    }

    fn contains(&self, list: &str, wanted: &str, meter: &Meter<'_>) -> bool {
        let is_any = self.operator == Operator::SetContainsAny;
        let look_up_in = |list: &HashSet<&str>| {
            let has = |item| list.contains(item);
            meter.spend(wanted.len() / 2) && if is_any { items(wanted).any(has) } else { items(wanted).all(has) }
        };
        match &self.prepared {
            Prepared::RightItems(_) if !meter.spend(list.len()) => false,
            Prepared::RightItems(wanted) => {
                let mut found = items(list).filter(|item| wanted.contains(item));
                if is_any { found.next().is_some() } else { found.collect::<HashSet<_>>().len() == wanted.len() }
            }
            Prepared::LeftItems(list) => look_up_in(list),
            _ => look_up_in(&item_set(list, meter)),
        }
    }
}

/// As numbers if both are, and otherwise as text.
fn compare(left: &str, right: &str) -> Ordering {
    let whole = || Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    let fractional = || left.parse::<f64>().ok()?.partial_cmp(&right.parse().ok()?);
    whole().or_else(fractional).unwrap_or_else(|| left.cmp(right))
}

fn range(text: &str, operator: Operator, meter: &Meter<'_>) -> Option<VersionRange> {
    let dialect = if operator == Operator::Semver { Dialect::Semver } else { Dialect::Version };
    meter.spend(text.len() * 8).then(|| VersionRange::parse(text, dialect).ok())?
}

fn item_set<'a>(list: &'a str, meter: &Meter<'_>) -> HashSet<&'a str> {
    if meter.spend(list.len()) { items(list).collect() } else { HashSet::new() }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::{Effort, MOST_STEPS};

    #[test]
    fn every_operator_compares_as_nomad_does() {
        let meta = [("n", "10"), ("f", "1.5"), ("set", "a, b,c"), ("v", "1.3.0-beta"), ("pattern", "^we")];
        let node = NodeInfo {
            name: "web-7".into(),
            meta: meta.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
            ..NodeInfo::default()
        };
        for (left, operator, right, holds) in [
            ("${meta.n}", "=", "10", true),
            ("10", "is", "${meta.n}", true),
            ("a${meta.n}", "==", "a10", false),
            ("${meta.absent}", "=", "${meta.absent}", false),
            ("${meta.absent}", "!=", "a", true),
            ("${meta.absent}", "not", "${meta.missing}", false),
            ("${meta.n}", ">", "9", true),
            ("${meta.n}", ">=", "10.0", true),
            ("${meta.f}", "<", "1.25", false),
            ("${meta.f}", "<=", "10", true),
            ("${node.unique.name}", ">", "web-10", true),
            ("${meta.absent}", "<", "a", false),
            ("${meta.n}", "is_set", "", true),
            ("${meta.n}", "is_not_set", "", false),
            ("${attr.n}", "is_not_set", "", true),
            ("${node.unique.name}", "regexp", r"b-\d$", true),
            ("${node.unique.name}", "regexp", "${meta.pattern}", true),
            ("${node.unique.name}", "regexp", "(", false),
            ("${meta.v}", "version", ">= 1.0", false),
            ("${meta.v}", "semver", ">= 1.0", true),
            ("${meta.set}", "semver", ">= 1.0", false),
            ("${meta.set}", "set_contains", "c ,b", true),
            ("${meta.set}", "set_contains_all", "a,d", false),
            ("${meta.set}", "set_contains_any", "a,d", true),
            ("${meta.set}", "set_contains_any", "d", false),
            ("${meta.set}", "set_contains", "a,a", true),
            ("a,a", "set_contains", "a,b", false),
            ("d,c,b,a", "set_contains", "${meta.set}", true),
            ("d,c", "set_contains", "${meta.set}", false),
            ("d,c", "set_contains_any", "${meta.set}", true),
            ("${meta.set}", "set_contains", "${meta.set}", true),
            ("${meta.set}", "set_contains_any", "${meta.n}", false),
            ("10.0", "version", "${meta.n}", true),
        ] {
            let meter = Meter::new(Effort::Turn, MOST_STEPS);
            let matcher = |text| Some(Rc::new(Matcher::new(tarpan_constraint::Pattern::new(text).into())));
            let condition = Condition::new((left, operator.parse().unwrap(), right), matcher, &meter);
            assert_eq!(condition.holds_on(&node, &meter), holds, "{left} {operator} {right}");
        }
    }
}

//! `constraint`, `affinity` and `spread`.

use tarpan_constraint::PatternError;
use tarpan_model::env::{NodeName, dotted, whole_reference};
use tarpan_model::job::{Affinity, Constraint, JobType, Operator, Spread, SpreadTarget};
use tarpan_model::version::{Dialect, VersionRange};

use super::interpolation::absence;
use super::only_for;
use crate::reader::{Reader, hint};

/// Of either side of a constraint or an affinity.
const MAX_OPERAND_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Job,
    Group,
    Task,
}

pub fn constraints(r: &mut Reader, level: Level) -> Vec<Constraint> {
    let all = r.blocks("Constraints", |r| {
        let (left, right, operator) = (r.text("LTarget"), r.text("RTarget"), operator(r)?);
        if left == "${attr.consul.version}" {
            r.warn("the constraint on Consul's version has no effect: the service catalogue is built in");
            return None;
        }
        let distinct = matches!(operator, Operator::DistinctHosts | Operator::DistinctProperty);
        r.require(!distinct || level != Level::Task, format_args!("{operator} belongs in a job or a group"));
        check_rule(r, &left, operator, &right);
        Some(Constraint { left, right, operator })
    });
    all.into_iter().flatten().collect()
}

pub fn affinities(r: &mut Reader, kind: JobType) -> Vec<Affinity> {
    let all = r.blocks("Affinities", |r| {
        let weight = r.number("Weight", -100..=100).unwrap_or(50);
        let (left, right, operator) = (r.text("LTarget"), r.text("RTarget"), operator(r)?);
        r.require(weight != 0, "weight cannot be 0");
        match operator {
            Operator::DistinctHosts | Operator::DistinctProperty | Operator::IsSet | Operator::IsNotSet => {
                r.invalid(format_args!("{operator} is an operator for constraints only"));
            }
            _ => check_rule(r, &left, operator, &right),
        }
        Some(Affinity { left, right, operator, weight })
    });
    only_for(r, "an affinity", kind, all.is_empty() || kind != JobType::System);
    all.into_iter().flatten().collect()
}

pub fn spreads(r: &mut Reader, kind: JobType) -> Vec<Spread> {
    let all = r.blocks("Spreads", |r| {
        let attribute = r.required("Attribute");
        check_target(r, &attribute, true);
        let spread_target = r.blocks("SpreadTarget", |r| SpreadTarget {
            value: r.text("Value"),
            percent: r.number("Percent", 0..=100).unwrap_or(0),
        });
        r.unique("target", spread_target.iter().map(|target| &target.value));
        let total: u32 = spread_target.iter().map(|target| u32::from(target.percent)).sum();
        r.require(total <= 100, format_args!("the targets add up to {total} percent"));
        Spread { attribute, weight: r.number("Weight", 1..=100).unwrap_or(50), spread_target }
    });
    only_for(r, "a spread", kind, all.is_empty() || kind != JobType::System);
    all
}

/// `None` if it is misspelt.
fn operator(r: &mut Reader) -> Option<Operator> {
    if r.peek("Operand") == "" { Some(Operator::Equal) } else { r.word("Operand") }
}

fn check_rule(r: &Reader, left: &str, operator: Operator, right: &str) {
    if left.len().max(right.len()) > MAX_OPERAND_BYTES {
        return r.invalid(format_args!("its attribute or its value is longer than {} KiB", MAX_OPERAND_BYTES >> 10));
    }
    if operator == Operator::DistinctHosts {
        return;
    }
    r.require(!left.is_empty(), "attribute is missing");
    check_target(r, left, !right.starts_with("${"));
    check_target(r, right, false);
    let version = |dialect| VersionRange::parse(right, dialect).err().map(|why| why.to_string());
    let problem = match operator {
        Operator::IsSet | Operator::IsNotSet => (!right.is_empty()).then(|| format!("{operator} takes no value")),
        Operator::DistinctProperty => (!right.is_empty() && !right.parse().is_ok_and(|limit: u32| limit > 0))
            .then(|| format!("the value of distinct_property is a count of 1 or more, not {right:?}")),
        _ if right.is_empty() => {
            Some(format!("value is missing; to ask whether {left} is there, use operator = \"is_set\""))
        }
        Operator::Regexp if !(right.starts_with("${") && right.ends_with('}')) => match r.check_pattern(right) {
            Ok(()) => None,
            Err(PatternError::Invalid(why)) => Some(format!("{right:?} is not a regular expression: {why}")),
            Err(limit @ PatternError::TooMany) => return r.invalid_job(limit),
            Err(limit) => Some(limit.to_string()),
        },
        _ if right.starts_with("${") => None,
        Operator::Version => version(Dialect::Version),
        Operator::Semver => version(Dialect::Semver),
        _ => None,
    };
    problem.into_iter().for_each(|problem| r.invalid(problem));
}

/// A target is wholly one `${…}` name of a node, or plain text.
pub fn check_target(r: &Reader, target: &str, should_be_name: bool) {
    let name = whole_reference(target).map(|inside| dotted(inside).unwrap_or(inside.trim().into()));
    match name.as_deref().map(|name| (name, NodeName::parse(name))) {
        Some((_, Some(NodeName::Region))) => {
            r.invalid(format_args!("{target} cannot choose among nodes: all nodes of a cluster are in its region"));
        }
        Some((_, Some(known))) => absence(known).into_iter().for_each(|absence| r.warn(absence)),
        Some((name, None)) => {
            let fixed = NodeName::FIXED.into_iter().filter(|(_, known)| *known != NodeName::Region);
            let fixed: Vec<_> = fixed.map(|(name, _)| name).collect();
            let hint = hint(name, fixed.iter().copied());
            r.invalid(format_args!("no node has {target}; a node has attr.*, meta.* and {}{hint}", fixed.join(", ")));
        }
        None if should_be_name && !target.is_empty() => {
            r.warn(format_args!(
                "{target:?} is plain text, the same on every node; a node's value is written ${{attr.name}}"
            ));
        }
        None if target.contains("${") => {
            r.warn(format_args!("{target:?} is plain text: a node's value replaces only a ${{…}} that stands alone"));
        }
        None => {}
    }
}

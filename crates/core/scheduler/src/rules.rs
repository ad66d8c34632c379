//! Reads the constraints, affinities and spreads of a job's versions, each once in a pass.
//!
//! Invariant: the groups of a version share what its job block says, and one budget for patterns.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use tarpan_constraint::{PatternBudget, PatternError};
use tarpan_model::job::{Affinity, Constraint, Job, Operator, Spread, TaskGroup};

use crate::{
    condition::{Condition, Operand},
    meter::{Limit, Meter},
    pattern::{Matcher, Patterns},
    requirements::Requirements,
};

/// Whose allocations a rule counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RuleScope {
    Job,
    Group,
}

/// At most `limit` allocations on the nodes that share a value of `attribute`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DistinctProperty<'a> {
    pub attribute: Operand<'a>,
    pub limit: u32,
    pub scope: RuleScope,
}

#[derive(Debug)]
pub(crate) struct SpreadRule<'a> {
    pub attribute: Operand<'a>,
    pub weight: i64,
    percents: HashMap<&'a str, i64>,
    /// For all values that have no target of their own, together.
    rest: i64,
}

impl<'a> SpreadRule<'a> {
    fn new(spread: &'a Spread, meter: &Meter<'_>) -> Self {
        let targets = spread.spread_target.iter().rev().take_while(|it| meter.spend(10 + it.value.len() / 64));
        let percents: HashMap<_, _> = targets.map(|it| (it.value.as_str(), i64::from(it.percent))).collect();
        let rest = percents.get("*").copied().unwrap_or_else(|| (100 - percents.values().sum::<i64>()).max(0));
        Self { attribute: Operand(&spread.attribute), weight: spread.weight.max(1).into(), percents, rest }
    }

    /// The percentage that `value` is to get, and whether it shares it with all values that have no target of their
    /// own.
    pub fn target_of(&self, value: &str) -> (bool, i64) {
        match self.percents.get(value) {
            Some(percent) => (false, *percent),
            None if self.percents.is_empty() => (false, 0),
            None => (true, self.rest),
        }
    }
}

/// What a job block says, or a group with its tasks.
#[derive(Debug, Default)]
pub(crate) struct Rules<'a> {
    pub constraints: Vec<(&'a Constraint, Condition<'a>)>,
    pub affinities: Vec<(i8, Condition<'a>)>,
    pub spreads: Vec<Rc<SpreadRule<'a>>>,
    pub distinct_hosts: Option<RuleScope>,
    pub distinct_properties: Vec<DistinctProperty<'a>>,
}

#[derive(Default)]
struct VersionRules<'a> {
    budget: PatternBudget,
    matchers: BTreeMap<&'a str, Option<Rc<Matcher>>>,
    of_job: Option<Rc<Rules<'a>>>,
    groups: BTreeMap<&'a str, Rc<Requirements<'a>>>,
}

pub(crate) struct RuleCache<'a> {
    /// The version that is being planned.
    current: &'a Job,
    patterns: &'a mut Patterns,
    meter: &'a Meter<'a>,
    versions: BTreeMap<tarpan_model::Index, VersionRules<'a>>,
}

impl<'a> RuleCache<'a> {
    pub fn new(current: &'a Job, patterns: &'a mut Patterns, meter: &'a Meter<'a>) -> Self {
        Self { current, patterns, meter, versions: BTreeMap::new() }
    }

    pub fn requirements(&mut self, job: &'a Job, group: &'a TaskGroup) -> Rc<Requirements<'a>> {
        if let Some(known) = self.version(job).groups.get(group.name.as_str()) {
            return known.clone();
        }
        let of_job = match self.version(job).of_job.clone() {
            Some(known) => known,
            None => Rc::new(self.read(job, RuleScope::Job, &job.constraints, &job.affinities, &job.spreads)),
        };
        let constraints = group.constraints.iter().chain(group.tasks.iter().flat_map(|task| &task.constraints));
        let affinities = group.affinities.iter().chain(group.tasks.iter().flat_map(|task| &task.affinities));
        let own = self.read(job, RuleScope::Group, constraints, affinities, &group.spreads);
        let requirements = Rc::new(Requirements::new(job, group, of_job.clone(), own, self.meter));
        let version = self.version(job);
        version.of_job = Some(of_job);
        version.groups.insert(&group.name, requirements.clone());
        requirements
    }

    fn version(&mut self, job: &Job) -> &mut VersionRules<'a> {
        self.versions.entry(job.job_modify_index).or_default()
    }

    fn read(
        &mut self,
        job: &'a Job,
        scope: RuleScope,
        constraints: impl IntoIterator<Item = &'a Constraint>,
        affinities: impl IntoIterator<Item = &'a Affinity>,
        spreads: &'a [Spread],
    ) -> Rules<'a> {
        let (meter, mut rules) = (self.meter, Rules::default());
        for constraint in constraints.into_iter().take_while(|it| meter.spend(1 + it.right.len() / 64)) {
            let Constraint { left, operator, right } = constraint;
            match operator {
                Operator::DistinctHosts if ["false", "f", "0"].iter().any(|no| right.eq_ignore_ascii_case(no)) => {}
                Operator::DistinctHosts => rules.distinct_hosts = Some(scope),
                Operator::DistinctProperty => {
                    let limit = right.trim().parse().unwrap_or(1);
                    rules.distinct_properties.push(DistinctProperty { attribute: Operand(left), limit, scope });
                }
                _ => {
                    let condition = Condition::new((left, *operator, right), |text| self.matcher(job, text), meter);
                    rules.constraints.push((constraint, condition));
                }
            }
        }
        for it in affinities.into_iter().take_while(|_| !meter.is_aborted()) {
            let condition = Condition::new((&it.left, it.operator, &it.right), |text| self.matcher(job, text), meter);
            rules.affinities.push((it.weight, condition));
        }
        let spreads = spreads.iter().take_while(|_| meter.spend(30));
        rules.spreads = spreads.map(|spread| Rc::new(SpreadRule::new(spread, meter))).collect();
        rules
    }

    /// A pattern of an older version that is past a limit only matches nothing, so that the version can be replaced.
    fn matcher(&mut self, job: &Job, text: &'a str) -> Option<Rc<Matcher>> {
        let Self { current, patterns, meter, versions } = self;
        let VersionRules { budget, matchers, .. } = versions.entry(job.job_modify_index).or_default();
        let compile = || match budget.take(text, || patterns.compiled(text, &job.namespace, meter)) {
            Ok(pattern) => meter.spend(100).then(|| Rc::new(Matcher::new(pattern))),
            Err(PatternError::Invalid(_)) => None,
            Err(_) if job.job_modify_index != current.job_modify_index => None,
            Err(limit) => {
                meter.refuse(Limit::Pattern(limit));
                None
            }
        };
        matchers.entry(text).or_insert_with(compile).clone()
    }
}

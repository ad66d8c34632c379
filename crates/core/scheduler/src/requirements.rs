//! What one group of one job version requires of a node and prefers in one, apart from free capacity.
//!
//! Invariant: it reads of a node only what a class of nodes has in common: the traits that every class is split by, and
//! the properties that [`Requirements::properties`] names.

use std::{borrow::Cow, collections::BTreeSet, fmt, rc::Rc};

use tarpan_model::{
    id::PoolName,
    job::{Constraint, Job, Network, NetworkMode, Port, TaskGroup},
    node::{HostNetwork, NodeInfo},
};
use tarpan_text::wildcard;

use crate::{
    condition::{Condition, Operand},
    meter::Meter,
    rules::{DistinctProperty, RuleScope, Rules, SpreadRule},
};

/// The start of a text that may be of any length, for a reason that is stored with each allocation.
pub(crate) fn shortened(text: &str) -> Cow<'_, str> {
    const LONGEST: usize = 120;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Why a node can never run the group. It prints as Nomad's tools expect.
#[derive(Debug)]
pub(crate) enum Exclusion<'a> {
    Constraint(&'a Constraint),
    Property(Operand<'a>),
    Driver,
    Volume,
    Bridge,
    HostNetwork(&'a Port),
}

impl fmt::Display for Exclusion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constraint(Constraint { left, operator, right }) => {
                Constraint { left: shortened(left).into(), operator: *operator, right: shortened(right).into() }.fmt(f)
            }
            Self::Property(attribute) => write!(f, "missing property {:?}", shortened(attribute.0)),
            Self::Driver => f.write_str("missing drivers"),
            Self::Volume => f.write_str("missing compatible host volumes"),
            Self::Bridge => f.write_str("missing network"),
            Self::HostNetwork(port) => {
                write!(
                    f,
                    "missing host network {:?} for port {:?}",
                    shortened(network_name(port).0),
                    shortened(&port.label)
                )
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Requirements<'a> {
    pub job: &'a Job,
    pub group: &'a TaskGroup,
    pub meter: &'a Meter<'a>,
    of_job: Rc<Rules<'a>>,
    own: Rules<'a>,
    pub spreads: Vec<Rc<SpreadRule<'a>>>,
    pub distinct_hosts: Option<RuleScope>,
    pub distinct_properties: Vec<DistinctProperty<'a>>,
    /// What it costs to go through the job's datacenters.
    datacenter_steps: usize,
    /// What it costs to go through the group's tasks, volumes, ports and distinct properties.
    pub group_steps: usize,
}

impl<'a> Requirements<'a> {
    pub fn new(
        job: &'a Job,
        group: &'a TaskGroup,
        of_job: Rc<Rules<'a>>,
        own: Rules<'a>,
        meter: &'a Meter<'a>,
    ) -> Self {
        let mut requirements = Self {
            job,
            group,
            meter,
            spreads: own.spreads.clone(),
            // The job's covers the group's.
            distinct_hosts: of_job.distinct_hosts.or(own.distinct_hosts),
            distinct_properties: Vec::new(),
            datacenter_steps: 0,
            group_steps: 0,
            of_job,
            own,
        };
        let inherited =
            requirements.of_job.spreads.iter().map(|spread| 4 + spread.attribute.0.len() / 64).sum::<usize>()
                + requirements.of_job.distinct_properties.len() * 6;
        if !meter.spend(100 + inherited + job.datacenters.len()) {
            return requirements;
        }
        // A group's spread takes the place of the job's over the same attribute.
        let replaced: BTreeSet<_> = requirements.own.spreads.iter().map(|spread| spread.attribute.0).collect();
        requirements
            .spreads
            .extend(requirements.of_job.spreads.iter().filter(|it| !replaced.contains(it.attribute.0)).cloned());
        requirements.distinct_properties =
            [&*requirements.of_job.distinct_properties, &requirements.own.distinct_properties].concat();

        requirements.datacenter_steps = job.datacenters.iter().map(|pattern| 1 + pattern.len() / 4).sum();
        let texts = (group.volumes.values().map(|volume| volume.source.len()))
            .chain(requirements.ports().map(|port| port.label.len() + port.host_network.len()))
            .chain(requirements.distinct_properties.iter().map(|rule| rule.attribute.0.len()));
        requirements.group_steps = 1 + group.tasks.len() + texts.map(|length| 2 + length / 64).sum::<usize>();
        meter.spend(requirements.group_steps);
        requirements
    }

    fn constraints(&self) -> impl Iterator<Item = &(&'a Constraint, Condition<'a>)> {
        self.of_job.constraints.iter().chain(&self.own.constraints)
    }

    fn affinities(&self) -> impl Iterator<Item = &(i8, Condition<'a>)> {
        self.of_job.affinities.iter().chain(&self.own.affinities)
    }

    /// The names of the node properties that the group's rules read, sorted.
    pub fn properties(&self) -> Vec<&'a str> {
        let conditions = self.constraints().map(|it| &it.1).chain(self.affinities().map(|it| &it.1));
        let conditions = conditions.take_while(|_| self.meter.spend(1));
        let operands = (self.spreads.iter().map(|spread| spread.attribute))
            .chain(self.distinct_properties.iter().map(|rule| rule.attribute))
            .chain(self.ports().map(network_name));
        let names = conditions.flat_map(Condition::properties).chain(operands.filter_map(Operand::property));
        let mut names: Vec<_> = names.take_while(|name| self.meter.spend(4 + name.len() / 16)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Static ports come first.
    pub fn ports(&self) -> impl Iterator<Item = &'a Port> + use<'a> {
        self.group.network().into_iter().flat_map(Network::ports)
    }

    /// Some rule counts the allocations of the job's other groups.
    pub fn count_other_groups(&self) -> bool {
        self.distinct_hosts == Some(RuleScope::Job) || !self.of_job.distinct_properties.is_empty()
    }

    /// What [`Self::exclusion`] says depends on an allocation's index.
    pub fn differ_by_index(&self) -> bool {
        self.group.volumes.values().any(|volume| volume.per_alloc)
    }

    /// The node is in the job's pool and in one of its datacenters.
    pub fn covers(&self, node: &NodeInfo) -> bool {
        (self.job.node_pool == node.pool || self.job.node_pool == PoolName::ALL)
            && self.meter.spend(self.datacenter_steps)
            && self.job.datacenters.iter().any(|pattern| wildcard::matches(pattern, &node.datacenter))
    }

    /// The first thing that keeps the allocation numbered `index` off a node of the job's pool and datacenters.
    pub fn exclusion(&self, node: &NodeInfo, index: u32) -> Option<Exclusion<'a>> {
        if !self.meter.spend(self.group_steps) {
            return None;
        }
        let works = |driver| node.drivers.get(&driver).is_some_and(|info| info.detected && info.healthy);
        let has_drivers = self.group.tasks.iter().all(|task| works(task.driver));
        let has_volumes = self.group.volumes.values().all(|wanted| {
            let found = node.host_volumes.get(&wanted.source_for(index));
            found.is_some_and(|volume| wanted.read_only || !volume.read_only)
        });
        let bridged = self.group.network().is_some_and(|network| network.mode == NetworkMode::Bridge);
        let absent = || self.distinct_properties.iter().map(|rule| rule.attribute).find(|it| it.on(node).is_none());
        (self.broken_constraint(node).map(Exclusion::Constraint))
            .or((!has_drivers).then_some(Exclusion::Driver))
            .or((!has_volumes).then_some(Exclusion::Volume))
            .or((bridged && !node.bridge).then_some(Exclusion::Bridge))
            .or_else(|| {
                self.ports()
                    .find(|port| node.networks_for(port, NetworkMode::Host).next().is_none())
                    .map(Exclusion::HostNetwork)
            })
            .or_else(|| absent().map(Exclusion::Property))
    }

    /// A new allocation may go to the node, if there is room.
    pub fn allow(&self, node: &NodeInfo, index: u32) -> bool {
        self.covers(node) && self.exclusion(node, index).is_none()
    }

    /// An allocation that is on the node already may stay. A driver that is unhealthy for now is no reason to move it.
    pub fn allow_existing(&self, node: &NodeInfo) -> bool {
        self.covers(node) && self.broken_constraint(node).is_none()
    }

    fn broken_constraint(&self, node: &NodeInfo) -> Option<&'a Constraint> {
        self.constraints()
            .find(|(_, condition)| !condition.holds_on(node, self.meter))
            .map(|(constraint, _)| *constraint)
    }

    /// The sum of the weights of the affinities that the node meets.
    pub fn affinity(&self, node: &NodeInfo) -> i64 {
        let tried = self.affinities().take_while(|_| !self.meter.is_aborted());
        tried.filter(|(_, it)| it.holds_on(node, self.meter)).map(|(weight, _)| i64::from(*weight)).sum()
    }
}

fn network_name(port: &Port) -> Operand<'_> {
    Operand(if port.host_network.is_empty() { HostNetwork::DEFAULT } else { &port.host_network })
}

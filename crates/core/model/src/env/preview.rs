//! Builds a group's or a task's environment before there is a node, with the code that the node will run.
//!
//! Invariant: it has each variable that every allocation of the group will have, and no other. What depends on the node
//! is missing, empty or short.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use super::{AllocFacts, Env, Size, TaskFacts, TooLarge};
use crate::Labels;
use crate::id::AllocId;
use crate::job::{Job, NetworkMode, Port, Task, TaskGroup};
use crate::node::NodeInfo;
use crate::resources::ReservedPort;

const MAX_UNRESOLVED: usize = 200;
const ANY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
static ANY_NODE: LazyLock<Arc<NodeInfo>> = LazyLock::new(Arc::default);

/// Names that stood for nothing, in their dotted spelling, each with its block or argument.
#[derive(Debug, Clone, Default)]
pub struct Unresolved(BTreeSet<(&'static str, String)>);

impl Unresolved {
    pub const CONFIG: &str = "config";

    /// There is room for the config, where they do the most harm, however many came before.
    pub(super) fn add(&mut self, field: &'static str, name: &str) {
        if self.0.len() < MAX_UNRESOLVED * (1 + usize::from(field == Self::CONFIG)) {
            self.0.insert((field, name.to_owned()));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.iter().map(|(field, name)| (*field, name.as_str()))
    }
}

pub struct Preview<'a> {
    job: &'a Job,
    group: &'a TaskGroup,
    ports: Vec<ReservedPort>,
}

pub struct Previewed {
    pub env: Env,
    pub size: Size,
    pub unresolved: Unresolved,
}

impl<'a> Preview<'a> {
    pub fn new(job: &'a Job, group: &'a TaskGroup) -> Self {
        let reserve = |port: &Port| ReservedPort {
            label: port.label.as_str().into(),
            host_ip: ANY_ADDRESS,
            value: port.value,
            to: None,
            shared: false,
        };
        Self { job, group, ports: group.networks.iter().flat_map(|network| network.ports()).map(reserve).collect() }
    }

    /// For the group's own services and its network.
    pub fn of_group(&self) -> Result<Previewed, TooLarge> {
        let mut unresolved = Unresolved::default();
        let env = Env::build_for_group(&self.facts(), &mut unresolved)?;
        let size = env.survey_group(self.group, &mut unresolved)?;
        Ok(Previewed { env, size, unresolved })
    }

    /// It has nothing of the agent's environment, nor of the task's templates.
    pub fn of_task(&self, task: &Task) -> Result<Previewed, TooLarge> {
        let (root, host_env) = (Path::new("/"), &Labels::new());
        let facts = TaskFacts {
            alloc_dir: root,
            task_dir: root,
            cpu_mhz: 0,
            cores: &[],
            ignores_memory_max: false,
            host_env,
            token: Some(""),
        };
        let mut unresolved = Unresolved::default();
        let env = Env::build_for_task(&self.facts(), task, &facts, &mut unresolved)?;
        let size = env.survey_task(self.group, task, &mut unresolved)?;
        Ok(Previewed { env, size, unresolved })
    }

    fn facts(&self) -> AllocFacts<'_> {
        let is_bridged = self.group.network().is_some_and(|network| network.mode == NetworkMode::Bridge);
        AllocFacts {
            job: self.job,
            group: self.group,
            id: AllocId::default(),
            index: 0,
            node: &ANY_NODE,
            region: &self.job.region,
            datacenter: "",
            ports: &self.ports,
            address: is_bridged.then_some(ANY_ADDRESS),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::env::PORT_VARIABLES;
    use crate::job::Network;

    #[test]
    fn the_list_of_port_variables_is_what_a_bridged_port_sets() {
        let dynamic_ports = vec![Port { label: "p".into(), ..Port::default() }];
        let networks = vec![Network { mode: NetworkMode::Bridge, dynamic_ports, ..Network::default() }];
        let (job, group) = (Job::default(), TaskGroup { networks, ..TaskGroup::default() });
        let vars = Preview::new(&job, &group).of_group().unwrap().env.vars;
        let kinds = vars.keys().filter_map(|name| name.strip_prefix("NOMAD_")?.strip_suffix("_p"));
        assert_eq!(BTreeSet::from_iter(kinds), PORT_VARIABLES.into());
    }
}

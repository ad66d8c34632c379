//! The environment that a task is given, and the names that `${…}` stands for.
//!
//! Invariant: admission and the node build and measure it with this code, so they agree on which names exist, and a job
//! that is accepted passes a limit on a node only through what that node, or a template, puts into it. Knows nothing of
//! machines or files.

mod budget;
mod expand;
mod measure;
mod name;
mod preview;

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use budget::{Budget, PER_VARIABLE};
pub use budget::{Limit, TooLarge};
pub use expand::ExpandError;
use expand::Expander;
pub use measure::Size;
pub use name::{NodeName, dotted, whole_reference};
pub use preview::{Preview, Previewed, Unresolved};

use crate::Labels;
use crate::id::AllocId;
use crate::job::{Job, Resources, Task, TaskGroup};
use crate::node::NodeInfo;
use crate::resources::ReservedPort;
use tarpan_driver_spec::{AgentEnv, DefaultUser};

/// Variables that describe the agent's user and would mislead a task that runs as another.
const PERSONAL: [&str; 4] = ["HOME", "USER", "LOGNAME", "TMPDIR"];

/// Each is a variable for every port, between `NOMAD_` and the label. The last two are set in bridge mode only.
pub const PORT_VARIABLES: [&str; 9] =
    ["IP", "ADDR", "HOST_IP", "HOST_ADDR", "HOST_PORT", "PORT", "ALLOC_PORT", "ALLOC_IP", "ALLOC_ADDR"];

/// Whether the task may get this variable from the agent's own environment.
pub fn inherits(task: &Task, name: &str) -> bool {
    let driver = task.driver.spec();
    let as_agent = driver.default_user == DefaultUser::Agent && task.user.is_empty();
    driver.agent_env != AgentEnv::None && (as_agent || !PERSONAL.contains(&name))
}

/// An allocation, and where it runs.
#[derive(Debug, Clone, Copy)]
pub struct AllocFacts<'a> {
    pub job: &'a Job,
    pub group: &'a TaskGroup,
    pub id: AllocId,
    pub index: u32,
    pub node: &'a Arc<NodeInfo>,
    pub region: &'a str,
    pub datacenter: &'a str,
    pub ports: &'a [ReservedPort],
    /// In a network of its own.
    pub address: Option<IpAddr>,
}

/// What a node adds for one task.
#[derive(Debug, Clone, Copy)]
pub struct TaskFacts<'a> {
    /// The allocation's directory and the task's, as the task sees them.
    pub alloc_dir: &'a Path,
    pub task_dir: &'a Path,
    pub cpu_mhz: u64,
    pub cores: &'a [u16],
    pub ignores_memory_max: bool,
    pub host_env: &'a Labels,
    /// The task's identity, once the node has it.
    pub token: Option<&'a str>,
}

/// The default one knows no name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Env {
    pub vars: Labels,
    node: Arc<NodeInfo>,
    region: String,
    /// With the variables charged to it.
    budget: Budget,
}

impl Env {
    /// What a group's services and network may name.
    pub fn of_group(alloc: &AllocFacts<'_>) -> Result<Self, TooLarge> {
        Self::build_for_group(alloc, &mut Unresolved::default())
    }

    /// All of a task's environment but what its templates add.
    pub fn of_task(alloc: &AllocFacts<'_>, task: &Task, facts: &TaskFacts<'_>) -> Result<Self, TooLarge> {
        Self::build_for_task(alloc, task, facts, &mut Unresolved::default())
    }

    fn build_for_group(alloc: &AllocFacts<'_>, unresolved: &mut Unresolved) -> Result<Self, TooLarge> {
        let mut env = Self::of_alloc(alloc, Budget::of_group(alloc.group))?;
        env.set_meta(alloc, &Labels::new(), unresolved)?;
        Ok(env)
    }

    fn build_for_task(
        alloc: &AllocFacts<'_>,
        task: &Task,
        facts: &TaskFacts<'_>,
        unresolved: &mut Unresolved,
    ) -> Result<Self, TooLarge> {
        let mut env = Self::of_alloc(alloc, Budget::of_task(task))?;
        env.set("ALLOC_DIR", facts.alloc_dir.join("alloc").display());
        env.set("TASK_DIR", facts.task_dir.join("local").display());
        env.set("SECRETS_DIR", facts.task_dir.join("secrets").display());
        env.set("UNIX_ADDR", format_args!("unix://{}", facts.task_dir.join("secrets/api.sock").display()));
        env.set("TASK_NAME", &task.name);
        env.set("CPU_LIMIT", facts.cpu_mhz);
        env.set("CPU_CORES", facts.cores.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
        env.set("MEMORY_LIMIT", task.resources.memory_mb);
        if task.resources.memory_max_mb > 0 {
            let Resources { memory_mb, memory_max_mb, .. } = task.resources;
            env.set("MEMORY_MAX_LIMIT", if facts.ignores_memory_max { memory_mb.into() } else { memory_max_mb });
        }
        if task.config.contains_key("port_map")
            && let Some(container) = task.container_network()
        {
            for (label, port) in &container.port_map {
                env.set_labelled("PORT", label, port).map_err(|limit| limit.at("port_map"))?;
            }
        }
        if let Some(token) = facts.token.filter(|_| task.identity.as_ref().is_some_and(|identity| identity.env)) {
            env.set("TOKEN", token);
        }
        for (name, value) in facts.host_env.iter().filter(|(name, _)| inherits(task, name)) {
            env.vars.entry(name.clone()).or_insert_with(|| value.clone());
        }
        env.set_meta(alloc, &task.meta, unresolved)?;

        // These cannot name each other, so all are expanded before any is set.
        let mut expander = Expander::noting(&env, "env", unresolved);
        let mut own = Vec::new();
        for (name, value) in &task.env {
            let value = expander.budget.charge(PER_VARIABLE + name.len()).and_then(|()| expander.text(value));
            own.push((name.clone(), value.map_err(|limit| limit.at_key("env", name))?));
        }
        env.budget = expander.budget;
        env.vars.extend(own);
        Ok(env)
    }

    /// Adds what the templates with `env = true` set. The task's fields must then be measured again.
    pub fn add_from_templates(&mut self, variables: Labels) -> Result<(), TooLarge> {
        for (name, value) in variables {
            let charged = self.budget.charge(PER_VARIABLE + name.len() + value.len());
            charged.map_err(|limit| limit.at_key("the template's variable", &name))?;
            self.vars.insert(name, value);
        }
        Ok(())
    }

    /// The same with the node's present addresses, for the services of a task that goes on running.
    pub fn readdressed(&self, node: Arc<NodeInfo>, ports: &[ReservedPort]) -> Result<Self, TooLarge> {
        // These variables replace others, which have been charged.
        let mut env = Self { node, budget: Budget::default(), ..self.clone() };
        ports.iter().try_for_each(|port| env.set_host_address(port)).map_err(|limit| limit.at("port"))?;
        Ok(Self { budget: self.budget, ..env })
    }

    fn of_alloc(alloc: &AllocFacts<'_>, budget: Budget) -> Result<Self, TooLarge> {
        let AllocFacts { job, group, id, index, .. } = *alloc;
        let mut env = Self { vars: Labels::new(), node: alloc.node.clone(), region: alloc.region.to_owned(), budget };
        env.set("ALLOC_ID", id);
        env.set("SHORT_ALLOC_ID", id.short());
        env.set("ALLOC_NAME", format_args!("{}.{}[{index}]", job.id, group.name));
        env.set("ALLOC_INDEX", index);
        env.set("JOB_ID", &job.id);
        env.set("JOB_NAME", &job.name);
        // A periodic or parameterized job has no allocations of its own: it is here as a preview of its children.
        if !job.parent_id.is_empty() || job.periodic.is_some() || job.parameterized_job.is_some() {
            env.set("JOB_PARENT_ID", &job.parent_id);
        }
        env.set("GROUP_NAME", &group.name);
        env.set("NAMESPACE", &job.namespace);
        env.set("REGION", alloc.region);
        env.set("DC", alloc.datacenter);
        for port in alloc.ports {
            env.set_port(port, alloc.address).map_err(|limit| limit.at_key("port", &port.label))?;
        }
        Ok(env)
    }

    fn set_host_address(&mut self, port: &ReservedPort) -> Result<(), Limit> {
        for (ip, address) in [("IP", "ADDR"), ("HOST_IP", "HOST_ADDR")] {
            self.set_labelled(ip, &port.label, port.host_ip)?;
            self.set_labelled(address, &port.label, SocketAddr::new(port.host_ip, port.value))?;
        }
        Ok(())
    }

    fn set_port(&mut self, port: &ReservedPort, own_address: Option<IpAddr>) -> Result<(), Limit> {
        let (label, inner) = (&port.label, port.to.unwrap_or(port.value));
        self.set_host_address(port)?;
        self.set_labelled("HOST_PORT", label, port.value)?;
        self.set_labelled("PORT", label, inner)?;
        self.set_labelled("ALLOC_PORT", label, inner)?;
        if let Some(ip) = own_address {
            self.set_labelled("ALLOC_IP", label, ip)?;
            self.set_labelled("ALLOC_ADDR", label, SocketAddr::new(ip, inner))?;
        }
        Ok(())
    }

    /// A key that a dispatch may give is empty unless something sets it. An entry may name those before it.
    fn set_meta(&mut self, alloc: &AllocFacts<'_>, own: &Labels, unresolved: &mut Unresolved) -> Result<(), TooLarge> {
        let AllocFacts { job, group, .. } = *alloc;
        let declared = job.parameterized_job.iter().flat_map(|it| it.meta_required.iter().chain(&it.meta_optional));
        let left_out = declared.filter(|key| !job.meta.contains_key(*key)).map(|key| (key, ""));
        let given = job.meta.iter().chain(&group.meta).chain(own).map(|(key, value)| (key, value.as_str()));
        for (key, value) in left_out.chain(given) {
            self.set_one_meta(key, value, unresolved).map_err(|limit| limit.at_key("meta", key))?;
        }
        Ok(())
    }

    fn set_one_meta(&mut self, key: &str, value: &str, unresolved: &mut Unresolved) -> Result<(), Limit> {
        let mut expander = Expander::noting(self, "meta", unresolved);
        let key = if key.contains("${") { expander.text(key)? } else { key.to_owned() };
        let value = expander.text(value)?;
        // The copies are charged, and this one is dropped.
        self.budget.used = expander.budget.used - value.len();
        let upper = key.to_uppercase();
        if upper != key {
            self.set_labelled("META", &upper, &value)?;
        }
        self.set_labelled("META", &key, &value)
    }

    /// For the few variables that every task has. If they pass the budget, the next charge fails.
    fn set(&mut self, name: &str, value: impl ToString) {
        let (name, value) = (["NOMAD_", name].concat(), value.to_string());
        self.budget.used += PER_VARIABLE + name.len() + value.len();
        self.vars.insert(name, value);
    }

    /// Sets it under the label as written, and under one that a shell can read.
    fn set_labelled(&mut self, kind: &str, label: &str, value: impl ToString) -> Result<(), Limit> {
        let (name, value) = (["NOMAD_", kind, "_", label].concat(), value.to_string());
        for (kept, is_distinct) in [(".-", label.contains('-')), (".", label.contains('.')), ("", true)] {
            if is_distinct {
                self.budget.charge(PER_VARIABLE + name.len() + value.len())?;
                let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() || kept.contains(c) { c } else { '_' });
                self.vars.insert(plain.collect(), value.clone());
            }
        }
        Ok(())
    }

    /// A variable, or a fact about the node such as `attr.kernel.name`.
    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let variable = |name: &str| self.vars.get(name).map(|value| Cow::from(value.as_str()));
        match NodeName::parse(name) {
            Some(NodeName::Region) => Some(self.region.as_str().into()),
            _ => variable(name).or_else(|| self.node.property(name)).or_else(|| variable(name.strip_prefix("env.")?)),
        }
    }
}

impl TaskGroup {
    /// Whether it has fields of its own to expand.
    pub fn needs_env(&self) -> bool {
        let is_named = |network: &crate::job::Network| !network.hostname.is_empty() || network.dns.is_some();
        !self.services.is_empty() || self.network().is_some_and(is_named)
    }
}

//! The environment that a task is given, and the names that `${…}` stands for.

mod expand;

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use tarpan_model::Labels;
use tarpan_model::driver::{DriverConfig, DriverKind};
use tarpan_model::job::Task;
use tarpan_model::node::NodeInfo;

use crate::alloc::AllocState;
use crate::files::AllocDir;
use crate::machine::Machine;

/// Variables that describe the agent's user and would mislead a task that runs as another.
const PERSONAL: [&str; 4] = ["HOME", "USER", "LOGNAME", "TMPDIR"];

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Env {
    pub vars: Labels,
    node: Arc<NodeInfo>,
    region: String,
}

impl Env {
    /// What a group's services and network may name.
    pub fn of_group(machine: &Machine, state: &AllocState) -> Self {
        let mut env = Self::of_alloc(machine, state);
        env.set_meta(state.plan.job.meta.iter().chain(&state.plan.group().meta));
        env
    }

    /// All of a task's environment but what its templates add.
    pub fn of_task(machine: &Machine, state: &AllocState, task: &Task) -> Self {
        let mut env = Self::of_alloc(machine, state);
        let (dir, own_root) = (AllocDir::new(&machine.config.alloc_dir, state.plan.id), task.driver.isolates_files());
        let (top, own) = if own_root { (Path::new("/"), "/".into()) } else { (dir.path(), dir.task(&task.name)) };
        env.set("ALLOC_DIR", top.join("alloc").display());
        env.set("TASK_DIR", own.join("local").display());
        env.set("SECRETS_DIR", own.join("secrets").display());
        env.set("TASK_NAME", &task.name);

        let cores = state.plan.cores_of(&task.name);
        env.set("CPU_LIMIT", state.plan.cpu_mhz_of(task, env.node.core_mhz));
        env.set("CPU_CORES", cores.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
        env.set("MEMORY_LIMIT", task.resources.memory_mb);
        if task.resources.memory_max_mb > 0 {
            env.set("MEMORY_MAX_LIMIT", task.resources.memory_max_mb);
        }
        if task.config.contains_key("port_map")
            && let Ok(DriverConfig::Docker(docker)) = DriverConfig::check(task.driver, &task.config)
        {
            docker.port_map.iter().for_each(|(label, port)| env.set_labelled("PORT", label, port));
        }
        if task.driver != DriverKind::Docker {
            let as_agent = task.driver == DriverKind::RawExec && task.user.is_empty();
            for (name, value) in
                machine.host_env.iter().filter(|(name, _)| as_agent || !PERSONAL.contains(&name.as_str()))
            {
                env.vars.entry(name.clone()).or_insert_with(|| value.clone());
            }
        }
        env.set_meta(state.plan.job.meta.iter().chain(&state.plan.group().meta).chain(&task.meta));
        let own: Vec<_> = task.env.iter().map(|(name, value)| (name.clone(), env.expand(value))).collect();
        env.vars.extend(own);
        env
    }

    /// The same with the node's present addresses, for the services of a task that goes on running.
    pub fn readdressed(&self, machine: &Machine, state: &AllocState) -> Self {
        let mut env = Self { node: machine.info(), ..self.clone() };
        for port in &state.plan.reservation.ports {
            env.set_host_address(&port.label, SocketAddr::new(port.host_ip, port.value));
        }
        env
    }

    fn set_host_address(&mut self, label: &str, host: SocketAddr) {
        for side in ["", "HOST_"] {
            self.set_labelled(&format!("{side}IP"), label, host.ip());
            self.set_labelled(&format!("{side}ADDR"), label, host);
        }
    }

    fn of_alloc(machine: &Machine, state: &AllocState) -> Self {
        let (plan, job) = (&state.plan, &state.plan.job);
        let mut env = Self { vars: Labels::new(), node: machine.info(), region: machine.config.region.clone() };
        env.set("ALLOC_ID", plan.id);
        env.set("SHORT_ALLOC_ID", plan.id.short());
        env.set("ALLOC_NAME", plan.name());
        env.set("ALLOC_INDEX", plan.index);
        env.set("JOB_ID", &job.id);
        env.set("JOB_NAME", &job.name);
        if !job.parent_id.is_empty() {
            env.set("JOB_PARENT_ID", &job.parent_id);
        }
        env.set("GROUP_NAME", &plan.group().name);
        env.set("NAMESPACE", &job.namespace);
        env.set("REGION", &machine.config.region);
        env.set("DC", &machine.config.datacenter);
        for port in &plan.reservation.ports {
            env.set_port(&port.label, SocketAddr::new(port.host_ip, port.value), port.to, state.progress.address);
        }
        env
    }

    fn set_port(&mut self, label: &str, host: SocketAddr, to: Option<u16>, own_address: Option<IpAddr>) {
        let inner = to.unwrap_or(host.port());
        self.set_host_address(label, host);
        self.set_labelled("HOST_PORT", label, host.port());
        self.set_labelled("PORT", label, inner);
        self.set_labelled("ALLOC_PORT", label, inner);
        if let Some(ip) = own_address {
            self.set_labelled("ALLOC_IP", label, ip);
            self.set_labelled("ALLOC_ADDR", label, SocketAddr::new(ip, inner));
        }
    }

    fn set_meta<'a>(&mut self, meta: impl Iterator<Item = (&'a String, &'a String)>) {
        for (key, value) in meta {
            let value = self.expand(value);
            self.set_labelled("META", &key.to_uppercase(), &value);
            self.set_labelled("META", key, &value);
        }
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.vars.insert(format!("NOMAD_{name}"), value.to_string());
    }

    /// Sets it under the label as written, and under one that a shell can read.
    fn set_labelled(&mut self, kind: &str, label: &str, value: impl ToString) {
        let name = format!("{kind}_{label}");
        for kept in [&['.', '-'][..], &['.'], &[]] {
            let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !kept.contains(&c), "_");
            self.set(&plain, value.to_string());
        }
    }

    /// A variable, or a fact about the node such as `attr.kernel.name`.
    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let variable = |name: &str| self.vars.get(name).map(|value| Cow::from(value.as_str()));
        match name {
            "node.region" => Some(self.region.as_str().into()),
            _ => variable(name).or_else(|| self.node.property(name)).or_else(|| variable(name.strip_prefix("env.")?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::resources::ReservedPort;

    use super::*;
    use crate::alloc::fixture;

    #[test]
    fn a_task_is_told_where_and_what_it_is() {
        let (_dir, machine) = fixture::machine();
        let mut alloc = fixture::alloc(json!({
            "Meta": {"tier-name": "group"},
            "Tasks": [
                {"Name": "web", "Driver": "docker", "Meta": {"tier-name": "in ${NOMAD_DC}"},
                 "Config": {"image": "x", "port_map": [{"old": 81}]},
                 "Env": {"LISTEN": "${NOMAD_PORT_my-port} ${attr.kernel.name} ${UNKNOWN}"}},
                {"Name": "side", "Driver": "raw_exec"},
            ],
        }));
        let port = |label: &str, value, to| ReservedPort {
            label: label.into(),
            host_ip: "::1".parse().unwrap(),
            value,
            to,
            shared: false,
        };
        alloc.reservation.ports = vec![port("my-port", 20001, Some(80)), port("old", 20002, None)];
        let state = fixture::state_of(alloc);

        let web = Env::of_task(&machine, &state, state.plan.task(1)).vars;
        for (name, value) in [
            ("NOMAD_ALLOC_NAME", "job.group[0]"),
            ("NOMAD_TASK_DIR", "/local"),
            ("NOMAD_ALLOC_DIR", "/alloc"),
            ("NOMAD_PORT_my_port", "80"),
            ("NOMAD_HOST_PORT_my_port", "20001"),
            ("NOMAD_ADDR_my_port", "[::1]:20001"),
            ("NOMAD_PORT_old", "81"),
            ("NOMAD_META_TIER_NAME", "in dc1"),
            ("NOMAD_META_tier_name", "in dc1"),
            ("LISTEN", "80 linux ${UNKNOWN}"),
        ] {
            assert_eq!(web.get(name).map(String::as_str), Some(value), "{name}");
        }
        assert!(!web.contains_key("PATH"));

        let side = Env::of_task(&machine, &state, state.plan.task(0)).vars;
        assert!(side["NOMAD_SECRETS_DIR"].ends_with(&format!("/alloc/{}/side/secrets", state.plan.id)));
        assert_eq!((side["NOMAD_PORT_old"].as_str(), side["NOMAD_META_tier_name"].as_str()), ("20002", "group"));
        assert!(side.contains_key("PATH"));
    }
}

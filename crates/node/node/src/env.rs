//! Builds the variables of groups and tasks from the node's facts, and checks the size of the fields that will be
//! expanded with them.

use std::path::Path;
use std::sync::Arc;

use tarpan_driver_spec::AgentEnv;
use tarpan_model::Labels;
pub(crate) use tarpan_model::env::Env;
use tarpan_model::env::{AllocFacts, TaskFacts, TooLarge};
use tarpan_model::job::Task;
use tarpan_model::node::NodeInfo;

use crate::alloc::AllocState;
use crate::files::AllocDir;
use crate::machine::Machine;

/// The variables that a group's services and network may use.
pub(crate) fn of_group(machine: &Machine, state: &AllocState) -> Result<Env, TooLarge> {
    let group = state.assignment.group();
    if !group.needs_env() {
        return Ok(Env::default());
    }
    let env = Env::of_group(&facts(machine, state, &machine.info()))?;
    env.measure_group(group)?;
    Ok(env)
}

/// A task's environment, without its token and what its templates add.
pub(crate) fn of_task(machine: &Machine, state: &AllocState, task: &Task) -> Result<Env, TooLarge> {
    with_token(machine, state, task, None)
}

/// The same for a task whose token has come, which its `env` and `meta` may name.
pub(crate) fn with_token(
    machine: &Machine,
    state: &AllocState,
    task: &Task,
    token: Option<&str>,
) -> Result<Env, TooLarge> {
    let (info, dir) = (machine.info(), AllocDir::new(&machine.config.alloc_dir, state.assignment.id));
    let (alloc_dir, task_dir) = if task.driver.spec().has_own_root() {
        (Path::new("/"), "/".into())
    } else {
        (dir.path(), dir.task(&task.name))
    };
    let own = TaskFacts {
        alloc_dir,
        task_dir: &task_dir,
        cpu_mhz: state.assignment.cpu_mhz_of(task, info.core_mhz),
        cores: &state.assignment.cores_of(&task.name),
        ignores_memory_max: state.assignment.ignores_memory_max,
        host_env: match task.driver.spec().agent_env {
            AgentEnv::All => &machine.host_env,
            AgentEnv::Allowed => &machine.sandbox_env,
            AgentEnv::None => &Labels::new(),
        },
        token,
    };
    let env = Env::of_task(&facts(machine, state, &info), task, &own)?;
    env.measure_task(state.assignment.group(), task)?;
    Ok(env)
}

/// Adds the variables from the task's templates.
pub(crate) fn extended(mut env: Env, variables: Labels, state: &AllocState, task: &Task) -> Result<Env, TooLarge> {
    if !variables.is_empty() {
        env.add_from_templates(variables)?;
        env.measure_task(state.assignment.group(), task)?;
    }
    Ok(env)
}

/// Updates the node's addresses, for the services of a task that keeps running. The result is unchanged if the node's
/// values have grown past the task's expansion limit.
pub(crate) fn readdressed(env: &Env, machine: &Machine, state: &AllocState, task: &Task) -> Env {
    let moved = env.readdressed(machine.info(), &state.assignment.reservation.ports).ok();
    moved.filter(|moved| moved.measure_task(state.assignment.group(), task).is_ok()).unwrap_or_else(|| env.clone())
}

fn facts<'a>(machine: &'a Machine, state: &'a AllocState, node: &'a Arc<NodeInfo>) -> AllocFacts<'a> {
    let assignment = &state.assignment;
    AllocFacts {
        job: &assignment.job,
        group: assignment.group(),
        id: assignment.id,
        index: assignment.index,
        node,
        region: &machine.config.region,
        datacenter: &machine.config.datacenter,
        ports: &assignment.reservation.ports,
        address: state.progress.address,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tarpan_model::resources::ReservedPort;

    use super::*;
    use crate::alloc::fixture;

    #[test]
    fn a_task_gets_its_paths_ports_and_meta() {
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

        let web = of_task(&machine, &state, state.assignment.task(1)).unwrap().vars;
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

        let side = of_task(&machine, &state, state.assignment.task(0)).unwrap().vars;
        assert!(side["NOMAD_SECRETS_DIR"].ends_with(&format!("/alloc/{}/side/secrets", state.assignment.id)));
        assert_eq!((side["NOMAD_PORT_old"].as_str(), side["NOMAD_META_tier_name"].as_str()), ("20002", "group"));
        assert!(side.contains_key("PATH"));
    }

    #[test]
    fn a_job_that_has_not_passed_admission_is_held_to_the_same_limits() {
        let (_dir, machine) = fixture::machine();
        let link = |n: u32| (format!("k{n:02}"), format!("x${{NOMAD_META_k{:02}}}", n - 1).repeat(2));
        let meta: Labels = (1..40).map(link).collect();
        let state = fixture::state(json!({"Meta": meta, "Services": [{}], "Tasks": [{"Name": "main"}]}));
        assert!(of_task(&machine, &state, state.assignment.task(0)).unwrap_err().to_string().contains("640 KiB"));
        assert!(of_group(&machine, &state).is_err());
    }
}

//! Puts a task and its allocation's network in the drivers' terms.

use tarpan_drivers::{AllocNetwork, Dns, DriverError, LogSettings, Mount, NetworkSpec, Port, Resources, TaskSpec};
use tarpan_model::driver::DriverKind;
use tarpan_model::job::{NetworkMode, Propagation, VolumeMount};
use tarpan_model::node::NodeInfo;
use tarpan_model::task_state::TaskEventType;

use super::Failure;
use crate::agent::Node;
use crate::alloc::{AllocState, Plan, named_user};
use crate::env::{self, Env};
use crate::files::AllocDir;

/// The allocation's own network, made or found again; `None` if it uses the host's.
pub(crate) async fn network(node: &Node, state: &AllocState) -> Result<Option<AllocNetwork>, DriverError> {
    let plan = &state.plan;
    let Some(network) = plan.group().network().filter(|network| network.mode != NetworkMode::Host) else {
        return Ok(None);
    };
    let env = env::of_group(&node.machine, state).map_err(|error| DriverError::Refused(error.to_string()))?;
    let spec = NetworkSpec {
        alloc_id: plan.id.to_string(),
        environment: plan.job.namespace.to_string(),
        hostname: Some(env.expand(&network.hostname)).filter(|name| !name.is_empty()),
        ports: ports(plan),
        dns: dns(plan, &env),
        with_containers: plan.tasks().any(|task| task.driver == DriverKind::Docker),
        isolated: network.mode == NetworkMode::None,
    };
    node.drivers.networks().create(&spec).await.map(Some)
}

/// All but the network.
pub(super) fn task(
    info: &NodeInfo,
    state: &AllocState,
    number: usize,
    dir: &AllocDir,
    env: &Env,
) -> Result<TaskSpec, Failure> {
    let (plan, job, task) = (&state.plan, &state.plan.job, state.plan.task(number));
    let labels = [
        ("job_name", job.name.clone()),
        ("job_id", job.id.to_string()),
        ("parent_job_id", job.parent_id.to_string()),
        ("task_group_name", plan.group().name.to_string()),
        ("task_name", task.name.to_string()),
        ("namespace", job.namespace.to_string()),
        ("node_name", info.name.clone()),
        ("node_id", info.id.to_string()),
    ];
    let mounts = task.volume_mounts.iter().map(|wanted| mount(info, plan, wanted, env));
    let logs = &task.log_config;
    Ok(TaskSpec {
        config: env
            .expand_config(&task.config)
            .map_err(|error| Failure::lasting(TaskEventType::FailedValidation, error))?,
        environment: job.namespace.to_string(),
        env: env.vars.clone(),
        user: named_user(task, env),
        resources: Resources {
            cpu_mhz: plan.cpu_mhz_of(task, info.core_mhz),
            core_mhz: info.core_mhz,
            cores: plan.cores_of(&task.name),
            memory_mb: task.resources.memory_mb.into(),
            memory_max_mb: u64::try_from(task.resources.memory_max_mb).unwrap_or(u64::MAX),
        },
        ports: ports(plan),
        mounts: mounts.collect::<Result<_, _>>().map_err(|why| Failure::lasting(TaskEventType::SetupFailure, why))?,
        dns: dns(plan, env),
        logs: LogSettings {
            max_files: logs.max_files,
            max_file_bytes: u64::from(logs.max_file_size_mb) << 20,
            disabled: logs.disabled,
        },
        labels: labels
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
        ..TaskSpec::new(&plan.id.to_string(), &task.name, state.task(number).run, dir.path())
    })
}

pub(crate) fn ports(plan: &Plan) -> Vec<Port> {
    let ports = plan.reservation.ports.iter();
    ports
        .map(|port| Port { label: port.label.to_string(), host_ip: port.host_ip, host_port: port.value, to: port.to })
        .collect()
}

fn dns(plan: &Plan, env: &Env) -> Option<Dns> {
    let dns = plan.group().network()?.dns.as_ref()?;
    Some(Dns {
        servers: env.expand_all(&dns.servers),
        searches: env.expand_all(&dns.searches),
        options: env.expand_all(&dns.options),
    })
}

fn mount(info: &NodeInfo, plan: &Plan, wanted: &VolumeMount, env: &Env) -> Result<Mount, String> {
    let name = env.expand(&wanted.volume);
    let request = plan.group().volumes.get(&name).ok_or_else(|| format!("the group has no volume {name:?}"))?;
    let source = request.source_for(plan.index);
    let volume = info.host_volumes.get(&source).ok_or_else(|| format!("this node has no host volume {source:?}"))?;
    Ok(Mount {
        host_path: volume.path.clone().into(),
        task_path: env.expand(&wanted.destination).into(),
        read_only: volume.read_only || request.read_only || wanted.read_only,
        propagation: match wanted.propagation_mode {
            Propagation::Private => tarpan_drivers::Propagation::Private,
            Propagation::HostToTask => tarpan_drivers::Propagation::HostToTask,
            Propagation::Bidirectional => tarpan_drivers::Propagation::Bidirectional,
        },
        selinux_label: None,
    })
}

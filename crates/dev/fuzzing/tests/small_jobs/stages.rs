//! Takes one job through admission, two versions' planning and a node's preparation.

use std::error::Error;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;
use tarpan_admission::{AdmissionSettings, admit};
use tarpan_driver_spec::DriverKind;
use tarpan_model::alloc::{AllocReport, Allocation, ClientStatus, HealthVerdict, Observed};
use tarpan_model::cluster::Format;
use tarpan_model::env::{AllocFacts, Env, TaskFacts};
use tarpan_model::id::{JobKey, NodeId};
use tarpan_model::job::{Job, Task};
use tarpan_model::node::{DriverInfo, HostNetwork, NodeInfo};
use tarpan_model::resources::Amount;
use tarpan_model::time::Timestamp;
use tarpan_model::{Labels, cron};
use tarpan_scheduler::Scheduler;
use tarpan_state::ScratchState;
use tarpan_state::command::{DispatchJob, ForceLaunch, RegisterJob, RegisterNode, Registered, ReportAllocs};
use tarpan_template::{Answer, Delimiters, Dependency, Output, Sources, Template, parse_env_file};

use crate::{generate, within_budget};

/// How many jobs reached each stage.
#[derive(Debug, Clone, Copy, Default)]
pub struct Coverage {
    pub admitted: usize,
    pub placed: usize,
    /// The second version has allocations too.
    pub updated: usize,
    pub with_canaries: usize,
    pub prepared: usize,
    pub failed_on_node: usize,
}

pub fn run(written: Value, rng: &mut Rng, coverage: &mut Coverage) {
    let Ok(admitted) = within_budget("admission", || admit(written, &AdmissionSettings::default())) else { return };
    coverage.admitted += 1;
    let mut cluster = Cluster::new(rng);
    let Some(key) = cluster.submit(admitted.job.clone(), rng) else { return };
    let Some(alloc) = cluster.state.view.allocs_of(&key).next().cloned() else { return };
    coverage.placed += 1;

    let node = cluster.state.view.node(alloc.node_id).unwrap().info.clone();
    let task = &alloc.task_group().unwrap().tasks[0];
    match within_budget("preparation", || prepare(&node, &alloc, task)) {
        Ok(()) => coverage.prepared += 1,
        Err(_) => coverage.failed_on_node += 1,
    }

    cluster.report_healthy();
    let mut second = admitted.job;
    for task in second.task_groups.iter_mut().flat_map(|group| &mut group.tasks) {
        task.config["command"] = "y".into();
    }
    cluster.submit(second, rng);
    let new: Vec<_> = cluster.state.view.allocs_of(&key).filter(|alloc| alloc.job.version == 1).collect();
    coverage.updated += usize::from(!new.is_empty());
    coverage.with_canaries += usize::from(new.iter().any(|alloc| alloc.canary));
}

struct Cluster {
    state: ScratchState,
    scheduler: Scheduler,
}

impl Cluster {
    fn new(rng: &mut Rng) -> Self {
        let mut state = ScratchState::new(Timestamp::from_unix_seconds(1_800_000_000), rng.u64(..));
        for number in 1..=3 {
            state.run(RegisterNode { info: node(number).into(), secret_digest: Default::default() }).unwrap();
        }
        Self { state, scheduler: Scheduler::default() }
    }

    /// Returns the job that has been planned, which for a parent is its launch, unless that was refused.
    fn submit(&mut self, job: Job, rng: &mut Rng) -> Option<JobKey> {
        let Self { state, scheduler } = self;
        let Registered { job, eval } = within_budget("registration", || register(state, job, rng))?;
        let (key, eval) = (job.key(), eval.expect("only a parent has no evaluation"));
        within_budget("a dry run", || drop(Scheduler::default().dry_run(&state.view, &key, state.now, rng, &|| false)));
        within_budget("planning", || {
            for _ in 0..1000 {
                let eval = state.view.eval(eval).filter(|eval| eval.status == tarpan_model::eval::EvalStatus::Pending);
                let Some(eval) = eval else { return };
                let plan = scheduler.plan(&state.view, eval, state.now, rng);
                state.run(plan).unwrap();
            }
            panic!("the evaluation does not end");
        });
        Some(key)
    }

    fn report_healthy(&mut self) {
        for alloc in self.state.view.allocs().cloned().collect::<Vec<_>>() {
            let report = AllocReport {
                id: alloc.id,
                observed: Observed { status: ClientStatus::Running, ..Observed::default() },
                health: Some(HealthVerdict { healthy: true, time: self.state.now }),
                deployment_id: alloc.deployment_id,
            };
            self.state.run(ReportAllocs { node: alloc.node_id, reports: vec![report] }).unwrap();
        }
    }
}

fn register(state: &mut ScratchState, job: Job, rng: &mut Rng) -> Option<Registered> {
    let registered = state.run(RegisterJob::new(job)).unwrap();
    let key = registered.job.key();
    if let Some(periodic) = &registered.job.periodic {
        cron::next_launch(periodic, state.now).unwrap();
    }
    if registered.job.is_parameterized() {
        state
            .run(DispatchJob { key, meta: generate::dispatched_meta(rng).into(), ..DispatchJob::default() })
            .ok()
            .filter(|child| !child.job.is_parent())
    } else if registered.job.is_parent() {
        state.run(ForceLaunch(key)).ok()
    } else {
        Some(registered)
    }
}

/// With room for a few allocations, and long values for jobs to refer to.
fn node(number: u8) -> NodeInfo {
    let list: Vec<_> = (400..2000).map(|n| n.to_string()).collect();
    let network = HostNetwork {
        name: HostNetwork::DEFAULT.into(),
        device: "eth0".into(),
        address: Ipv4Addr::new(192, 0, 2, number).into(),
        reserved_ports: Vec::new(),
        is_fallback: false,
    };
    NodeInfo {
        format: Format::CURRENT,
        id: NodeId::from_u128(number.into()),
        name: format!("n{number}"),
        datacenter: "dc1".into(),
        pool: "default".into(),
        meta: [("big".into(), "x".repeat(30_000)), ("list".into(), list.join(","))].into(),
        drivers: [(DriverKind::RawExec, DriverInfo { detected: true, healthy: true, ..DriverInfo::default() })].into(),
        total: Amount { cpu: 64_000, memory_mb: 16_000, disk_mb: 1_000_000 },
        cores: (0..16).collect(),
        core_mhz: 4000,
        networks: vec![network],
        min_dynamic_port: 20_000,
        max_dynamic_port: 32_000,
        ..NodeInfo::default()
    }
}

/// What a node computes before it starts a task, in the same order, but with no files.
fn prepare(node: &Arc<NodeInfo>, alloc: &Allocation, task: &Task) -> Result<(), Box<dyn Error>> {
    let group = alloc.task_group().unwrap();
    let facts = AllocFacts {
        job: &alloc.job,
        group,
        id: alloc.id,
        index: alloc.index,
        node,
        region: "global",
        datacenter: &node.datacenter,
        ports: &alloc.reservation.ports,
        address: None,
    };
    let dir = Path::new("/data");
    let own = TaskFacts {
        alloc_dir: dir,
        task_dir: dir,
        cpu_mhz: 100,
        cores: &[],
        ignores_memory_max: false,
        host_env: &Labels::new(),
        token: Some(""),
    };
    let mut env = Env::of_task(&facts, task, &own)?;
    env.measure_task(group, task)?;
    let sources: Vec<_> = task.artifacts.iter().map(|artifact| env.expand(&artifact.getter_source)).collect();
    for spec in &task.templates {
        let rendering = Template::parse(&spec.embedded_tmpl, Delimiters::default())?.render(&NoCluster(&env))?;
        if let (Output::Ready(text), true) = (rendering.output, spec.envvars) {
            env.add_from_templates(parse_env_file(&text)?.into_iter().collect())?;
            env.measure_task(group, task)?;
        }
    }
    let tags: Vec<_> = task.services.iter().map(|service| env.expand_all(&service.tags)).collect();
    std::hint::black_box((sources, tags, env.expand(&task.user), env.expand_config(&task.config)?));
    Ok(())
}

struct NoCluster<'e>(&'e Env);

impl Sources for NoCluster<'_> {
    fn env(&self, name: &str) -> Option<String> {
        self.0.get(name).map(Into::into)
    }

    fn get(&self, _: &Dependency) -> Answer {
        Answer::Absent
    }
}
